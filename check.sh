#!/usr/bin/env bash
# Shows at-least-once delivery on a real broker: produces keyed events, kills a checkpointing consumer in
# mid-stream, starts it again, and checks that each key's events came in order and that none is missing.
# RINGLANE names the program to check; without it, this builds one.
set -euo pipefail

readonly keys=50 events_per_key=2000 partitions=4
# The consumer saves its position after this many records, so a crash may repeat no more.
readonly batch_records=500

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

if [[ -z ${RINGLANE:-} ]]; then
    cd "$(dirname "$0")"
    cargo build --locked --quiet
    RINGLANE=${CARGO_TARGET_DIR:-target}/debug/ringlane
fi

work=$(mktemp -d)
clean_up() {
    local running
    mapfile -t running < <(jobs -pr)
    if ((${#running[@]} > 0)); then kill -KILL "${running[@]}" || true; fi
    wait 2>/dev/null
    rm -rf "$work"
}
trap clean_up EXIT

touch "$work/broker.log"
"$RINGLANE" serve --data-dir "$work/data" --listen 127.0.0.1:0 --shards 2 --cpus none \
    --set num.partitions=$partitions 2>"$work/broker.log" &
broker=$! deadline=$((SECONDS + 60))
until address=$(grep -oP 'ready on \K127\.0\.0\.1:\d+(?=\D)' "$work/broker.log"); do
    if ! kill -0 $broker 2>/dev/null || ((SECONDS > deadline)); then
        fail "the broker did not start: $(cat "$work/broker.log")"
    fi
    sleep 0.02
done

awk -v keys=$keys -v events=$events_per_key \
    'BEGIN { for (n = 1; n <= events; n++) for (k = 1; k <= keys; k++) print "key" k, n }' >"$work/events"
"$RINGLANE" produce events --bootstrap "$address" --key-separator ' ' <"$work/events"
echo "produced $((keys * events_per_key)) events of $keys keys to $partitions partitions"

consume=("$RINGLANE" consume events --bootstrap "$address" --key-separator ' ' --until-end
    --offset-dir "$work/offsets" --batch-records "$batch_records")

# Nobody reads the pipe past the half, so the consumer cannot finish before it is killed.
mkfifo "$work/pipe"
"${consume[@]}" >"$work/pipe" &
consumer=$!
{
    head -c $(($(wc -c <"$work/events") / 2))
    kill -KILL $consumer || fail "the consumer ended before it could be killed"
    wait $consumer 2>/dev/null || true
    cat
} <"$work/pipe" >"$work/cut"
# The kill may have cut the last line.
head -n "$(wc -l <"$work/cut")" "$work/cut" >"$work/first"
echo "killed the consumer after $(wc -l <"$work/first") events"

"${consume[@]}" --stats >"$work/second" || fail "the consumer did not finish after its restart"

awk -v keys=$keys -v events=$events_per_key -v allowed=$batch_records '
    function fail(why) { print "FAILED: " why > "/dev/stderr"; failed = 1; exit 1 }
    FNR == 1 { runs++; split("", previous) }
    {
        if ($1 in previous && $2 != previous[$1] + 1) fail($1 " went from event " previous[$1] " to " $2)
        if ($2 > newest[$1] + 1) fail($1 " is missing event " newest[$1] + 1)
        if ($2 > newest[$1] + 0) newest[$1] = $2; else repeated++
        previous[$1] = $2
    }
    END {
        if (failed) exit 1
        if (runs != 2) fail("the consumer was not killed in mid-stream")
        for (k = 1; k <= keys; k++)
            if (newest["key" k] != events) fail("key" k " ends at event " newest["key" k] + 0 " of " events)
        if (repeated > allowed) fail("the consumer forgot its position: it repeated " repeated " events")
        print "OK: every key in order, none missing, " repeated + 0 " repeated (" allowed " allowed)"
    }' "$work/first" "$work/second"
