"""The run's topics and groups."""

from harness.share import TAKES_DEAD_LETTERS

# Kept for ever. Idempotent and transactional producers write to it, and both groups read it.
ORDERS = "shop-orders"
# Kept for ever: what the consume-transform-produce loop makes of the orders.
COPIES = "shop-copies"
# Compacted.
PROFILES = "shop-profiles"
# Under retention.
CLICKS = "shop-clicks"
# Both are kept for ever: the job queue, and its dead letters.
JOBS, FAILED_JOBS = "shop-jobs", "shop-failed-jobs"
BILLING, COPYING, MAILERS = "shop-billing", "shop-copying", "shop-mailers"
PREFIX = "shop-"

REPLICAS = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
PARTITIONS = range(len(REPLICAS))
RETENTION_S = 8
# So short that tombstones and markers expire while a node is away.
TOMBSTONE_S = 1
DELIVERY_LIMIT, LOCK_S = 5, 3
# As far as the first release has them.
FIRST_CONFIGS = {
    ORDERS: {},
    COPIES: {},
    PROFILES: {
        "cleanup.policy": "compact",
        "segment.ms": 1000,
        "min.cleanable.dirty.ratio": 0.01,
    },
    CLICKS: {"segment.ms": 3000, "retention.ms": RETENTION_S * 1000},
}
EVICTING = {"segment.ms": 1000, "local.retention.ms": 2000}
# The copies stay on the disks although the bucket has them, as is the default.
EVICTED = (ORDERS, CLICKS, JOBS, FAILED_JOBS)
ALL_CONFIGS = {
    topic: configs | (EVICTING if topic in EVICTED else {})
    for topic, configs in (FIRST_CONFIGS | {JOBS: {}, FAILED_JOBS: TAKES_DEAD_LETTERS}).items()
}
WRITTEN = [(topic, partition) for topic in (ORDERS, PROFILES, CLICKS) for partition in PARTITIONS]


def places_of(topics):
    return [(topic, partition) for topic in topics for partition in PARTITIONS]


def declare(history, topics, tombstone_s):
    cleaning = {PROFILES: {"tombstone_s": tombstone_s}, CLICKS: {"retention_s": RETENTION_S}}
    for topic in topics:
        history.add("topic", topic=topic, partitions=len(PARTITIONS), **cleaning.get(topic, {}))
    for group in (BILLING, COPYING):
        history.add("group", group=group, topic=ORDERS, copies=group == COPYING)
    if JOBS in topics:
        history.add("queue", group=MAILERS, topic=JOBS, delivery_limit=DELIVERY_LIMIT)


def rack_of(node_id):
    return f"rack-{node_id}"
