#!/usr/bin/env bash
# Runs every test: the Rust ones, then tests/e2e against real broker processes.
# Installs what they need on Debian and Ubuntu. Arguments go to pytest, such as `-k fetch`.
# Without arguments, the core tests run a second time on the epoll back end.
# IDLE_WORK names one more command that must pass. It gets the CPU time that the tests leave.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_test_tools

build_tests
cargo_for_tests test --test '*' --example key_value_store
cargo_for_tests test --doc

unit_tests=(cargo_for_tests test --lib --)
"${unit_tests[@]}" --skip log::tests --skip simulation
# They run on virtual time, so they can live on the CPU that the other tests leave.
{
    renice -n 19 $BASHPID
    "${unit_tests[@]}" log::tests simulation
    "${IDLE_WORK:-true}"
} >"$target/simulations.log" 2>&1 &
simulations=$! status=0
# Data directories go under target/, since /tmp is often a tmpfs, which hides the O_DIRECT path.
# Most tests wait for processes, so there can be more workers than cores.
# Without -c, pytest takes the binary for a path of tests, and then the wheel's pyproject.toml for its settings.
end_to_end() {
    "$venv/bin/pytest" -c tests/e2e/pytest.ini \
        --numprocesses 3 --dist loadfile --basetemp "$target/e2e" --binary "$target/debug/ringlane" "$@"
}
end_to_end tests/e2e "$@" || status=$?
if (($# == 0)); then
    end_to_end --io-backend epoll tests/e2e/protocol tests/e2e/storage/test_{restart,full_disk,many_partitions}.py \
        tests/e2e/operations/test_pressure.py tests/e2e/acceptance || status=$?
fi
wait $simulations || status=$?
cat "$target/simulations.log"
exit $status
