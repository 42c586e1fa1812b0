#!/usr/bin/env bash
# Upgrades three nodes under load, one by one, from a released commit to the working tree.
# See docs/internals/testing.md.
# Usage: scripts/upgrade.sh [COMMIT]
#   OLD_RINGLANE  the released program (default: a build of COMMIT, which defaults to c1d2241)
#   RINGLANE      the new program (default: a build of the working tree)
# The build of COMMIT, the nodes' logs and the history go under target/upgrade.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

need_program cc build-essential
need_program openssl openssl
need_python_packages

if [[ -z ${OLD_RINGLANE:-} ]]; then
    if ! commit=$(git rev-parse --quiet --verify "${1:-c1d2241}^{commit}"); then
        echo "error: this repository has no commit ${1:-c1d2241}; a shallow clone needs git fetch --unshallow" >&2
        exit 2
    fi
    old=$target/upgrade/$commit
    mkdir -p "$old"
    git archive "$commit" | tar -x -C "$old"
    cargo build --locked --manifest-path "$old/Cargo.toml" --target-dir "$old/target"
    OLD_RINGLANE=$old/target/debug/ringlane
fi
if [[ -z ${RINGLANE:-} ]]; then
    cargo build --locked
    RINGLANE=$target/debug/ringlane
fi

rm -rf "$target/upgrade/run"
PYTHONPATH=tests/e2e exec "$venv/bin/python" scripts/upgrade_trial.py "$OLD_RINGLANE" "$RINGLANE" "$target/upgrade/run"
