"""The run's topics and groups."""

# Kept for ever. Idempotent and transactional producers write to it, and both groups read it.
ORDERS = "shop-orders"
# Kept for ever: what the consume-transform-produce loop makes of the orders.
COPIES = "shop-copies"
# Compacted.
PROFILES = "shop-profiles"
# Under retention.
CLICKS = "shop-clicks"
BILLING, COPYING = "shop-billing", "shop-copying"
PREFIX = "shop-"

REPLICAS = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
PARTITIONS = range(len(REPLICAS))
RETENTION_S = 8
# Longer than the run lets a node stay away, since a replica must not miss a tombstone or a marker.
TOMBSTONE_S = 150
CONFIGS = {
    ORDERS: {},
    COPIES: {},
    PROFILES: {
        "cleanup.policy": "compact",
        "segment.ms": 3000,
        "min.cleanable.dirty.ratio": 0.01,
        "delete.retention.ms": TOMBSTONE_S * 1000,
    },
    CLICKS: {"segment.ms": 3000, "retention.ms": RETENTION_S * 1000},
}
WRITTEN = [(topic, partition) for topic in (ORDERS, PROFILES, CLICKS) for partition in PARTITIONS]
PLACES = [(topic, partition) for topic in CONFIGS for partition in PARTITIONS]


def declare(history):
    cleaning = {PROFILES: {"tombstone_s": TOMBSTONE_S}, CLICKS: {"retention_s": RETENTION_S}}
    for topic in CONFIGS:
        history.add("topic", topic=topic, partitions=len(PARTITIONS), **cleaning.get(topic, {}))
    for group in (BILLING, COPYING):
        history.add("group", group=group, topic=ORDERS, copies=group == COPYING)
