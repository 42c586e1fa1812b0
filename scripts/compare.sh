#!/usr/bin/env bash
# Measures ringlane beside Apache Kafka, prints the table, and draws the plots. See docs/how-to/benchmark.md.
# Usage: scripts/compare.sh LAUNCHER [--kafka-bin DIR] [OPTION]...
set -euo pipefail

if (($# == 0)) || [[ ! -x $1 ]]; then
    echo "usage: $0 LAUNCHER [--kafka-bin DIR] [--dir DIR] [--scale FACTOR]" >&2
    echo "LAUNCHER is a program that becomes a Kafka node when run as: LAUNCHER DATA_DIR PORT [KEY=VALUE]..." >&2
    exit 2
fi
launcher=$(realpath "$1")
shift

# Cargo runs a benchmark in the repository's root, wherever this was called from.
options=()
while (($# > 0)); do
    case $1 in
    --kafka-bin | --dir) options+=("$1" "$(realpath -m "${2:?$1 needs a directory}")") && shift ;;
    *) options+=("$1") ;;
    esac
    shift
done

cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh
need_program cc build-essential
need_program fio fio
need_program kcat kcat
need_program openssl openssl

results=$target/compare
mkdir -p "$results"
cargo bench --locked --bench broker -- replay hop disturbance growth sessions queues \
    compare compare-cluster compare-coordinators compare-queues \
    --kafka "$launcher" --plots "$results" "${options[@]}" | tee "$results/table.md"
echo "the table and the plots are in $results" >&2
