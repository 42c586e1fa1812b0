#!/usr/bin/env bash
# Runs every test: the Rust ones, then tests/e2e against real broker processes.
# Installs what they need on Debian and Ubuntu. Arguments go to pytest, such as `-k fetch`.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_program cc build-essential
need_program kcat kcat
need_program ip iproute2
need_program openssl openssl
need_program chromium chromium
need_program dpkg-shlibdeps dpkg-dev
need_promtool
need_python_packages
need_kafkajs
need_quix_streams

# This builds the binary and the examples too.
cargo test --locked
# Data directories go under target/, since /tmp is often a tmpfs, which hides the O_DIRECT path.
# Most tests wait for processes, so there can be more workers than cores.
"$venv/bin/pytest" tests/e2e --numprocesses 3 --dist loadfile \
    --basetemp "$target/e2e" --binary "$target/debug/ringlane" "$@"
