"""What the admin port shows of share groups."""

import subprocess

from harness import until
from harness.admin import Admin
from harness.share import (
    ACCEPT,
    BACKOFF_MS,
    DEAD_LETTER_TOPIC,
    HOUR_MS,
    LOCK_MS,
    PROMPT_SHARES,
    REJECT,
    RELEASE,
    TAKES_DEAD_LETTERS,
    Queue,
)


def test_the_metrics_count_each_outcome_and_each_state(brokers):
    broker = brokers(settings=PROMPT_SHARES)
    admin = Admin(broker)
    plain = Queue(broker.start().client).put(4)
    # First, so that its lock runs out while the others work.
    Queue(broker.client, {LOCK_MS: 1000}).put(1).worker().take(1)
    worker = plain.worker()
    worker.take(4)
    worker.settle({0: ACCEPT, 1: REJECT, 2: RELEASE})

    queue = Queue(broker.client, {BACKOFF_MS: HOUR_MS, DEAD_LETTER_TOPIC: "graveyard"}).put(10)
    worker = queue.worker()
    worker.take(10)
    worker.settle(dict(enumerate([ACCEPT] + [REJECT] * 2 + [RELEASE] * 3)))
    queue.put(5)

    def states(of):
        wanted = {"group": of.name, "topic": of.topic}
        names = ("available", "in_flight", "waiting", "dead_letter")
        return [admin.total("share_group_records", state=state, **wanted) for state in names]

    until(
        lambda: (states(plain), states(queue)) == ([1, 1, 0, 0], [0, 4, 3, 2]), "the records by their state"
    )
    until(lambda: admin.total("group_lag_records", group=queue.name) == 14, "the lag")
    assert admin.total("group_members", group=queue.name) == 1
    subprocess.run(["promtool", "check", "metrics"], input=admin.get("/metrics").text, text=True, check=True)

    queue.client.topic(name="graveyard", configs=TAKES_DEAD_LETTERS)
    until(lambda: admin.total("share_dead_letters_total") == 2, "the dead letters")
    until(lambda: admin.total("share_timed_out_records_total") == 1, "the time-out")
    counts = {"delivered": 15, "accepted": 2, "released": 4, "rejected": 3, "discarded": 1}
    assert {name: admin.total(f"share_{name}_records_total") for name in counts} == counts
