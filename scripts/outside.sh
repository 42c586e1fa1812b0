#!/usr/bin/env bash
# Holds ringlane to the test suites of librdkafka, kafka-python and rust-rdkafka. See docs/reference/compatibility.md.
# Usage: scripts/outside.sh [--quick] [PYTEST_OPTION]...
# They are fetched and built under target/outside. RINGLANE names the program to test; without it, this builds one.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh
# shellcheck source=tests/outside/prepare.sh
source tests/outside/prepare.sh

need_program ip iproute2
need_program openssl openssl
need_python_packages
need_kafka_python_suite
need_librdkafka_suite
if [[ " $* " != *" --quick "* ]]; then need_rust_rdkafka_suite; fi
if [[ -z ${RINGLANE:-} ]]; then
    cargo build --locked --quiet
    RINGLANE=$target/debug/ringlane
fi

# Some tests name addresses on other hosts, so they get a network with nothing but loopback.
# Nearly all of their time is spent waiting.
exec unshare -rn sh -c 'ip link set lo up && exec "$@"' - \
    "$venv/bin/pytest" -c tests/outside/pytest.ini tests/outside --numprocesses "${WORKERS:-8}" --maxschedchunk 1 \
    --basetemp "$suites/run" --suites "$suites" --binary "$RINGLANE" "$@"
