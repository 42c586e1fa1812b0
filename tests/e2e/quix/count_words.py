"""count_words.py ADDRESS GROUP WORDS COUNTS STATE_DIR: a Quix Streams application that counts each key."""

import sys

from quixstreams import Application


def count(_, state):
    total = state.get("total", 0) + 1
    state.set("total", total)
    return total


def main(address, group, words, counts, state_dir):
    app = Application(
        broker_address=address,
        consumer_group=group,
        processing_guarantee="exactly-once",
        auto_offset_reset="earliest",
        state_dir=state_dir,
        loglevel="WARNING",
        commit_interval=0.5,
        consumer_poll_timeout=0.05,
        # A killed run's member and transaction are left to time out, since the next run has new ids.
        consumer_extra_config={"session.timeout.ms": 2000, "heartbeat.interval.ms": 100},
        producer_extra_config={"transaction.timeout.ms": 4000},
    )
    frame = app.dataframe(app.topic(words, value_deserializer="bytes"))
    frame.apply(count, stateful=True).to_topic(app.topic(counts))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
