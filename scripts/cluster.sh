#!/usr/bin/env bash
# Runs three nodes on this machine until Ctrl-C. Arguments go to each `ringlane serve`.
#   DIR       where the data and the logs go (default ./ringlane-cluster)
#   PORT      node 1's port for clients (default 9092); the next five are used too
#   RINGLANE  the program (default: a release build of this repository)
set -euo pipefail
root=$(dirname "$0")/..
dir=${DIR:-ringlane-cluster}
port=${PORT:-9092}
if [[ -z ${RINGLANE:-} ]]; then
    cargo build --release --locked --manifest-path "$root/Cargo.toml"
    RINGLANE=${CARGO_TARGET_DIR:-$root/target}/release/ringlane
fi

pids=()
stop() {
    trap '' INT TERM
    kill "${pids[@]}" 2>/dev/null || true
    wait
}
trap stop EXIT
trap 'exit 0' INT TERM

mkdir -p "$dir"
voters=1@127.0.0.1:$((port + 3)),2@127.0.0.1:$((port + 4)),3@127.0.0.1:$((port + 5))
for node in 1 2 3; do
    : >"$dir/node-$node.log"
    "$RINGLANE" serve --node-id "$node" --data-dir "$dir/node-$node" --shards 1 --cpus none \
        --listen "127.0.0.1:$((port + node - 1))" --peer-listen "127.0.0.1:$((port + node + 2))" --voters "$voters" \
        "$@" 2>>"$dir/node-$node.log" &
    pids[node]=$!
done

until [[ $(grep -l 'ready on' "$dir"/node-[123].log | wc -l) == 3 ]]; do
    for node in 1 2 3; do
        if ! kill -0 "${pids[node]}" 2>/dev/null; then
            echo "error: node $node did not start:" >&2
            tail -n 5 "$dir/node-$node.log" >&2
            exit 1
        fi
    done
    sleep 0.1
done
for node in 1 2 3; do
    echo "node $node: 127.0.0.1:$((port + node - 1)), pid ${pids[node]}, log $dir/node-$node.log"
done
echo "ready; Ctrl-C stops the cluster"
wait
