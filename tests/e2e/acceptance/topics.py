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
# So short that tombstones and markers expire while a node is away.
TOMBSTONE_S = 1
CONFIGS = {
    ORDERS: {},
    COPIES: {},
    PROFILES: {
        "cleanup.policy": "compact",
        "segment.ms": 1000,
        "min.cleanable.dirty.ratio": 0.01,
    },
    CLICKS: {"segment.ms": 3000, "retention.ms": RETENTION_S * 1000},
}
WRITTEN = [(topic, partition) for topic in (ORDERS, PROFILES, CLICKS) for partition in PARTITIONS]
PLACES = [(topic, partition) for topic in CONFIGS for partition in PARTITIONS]


def declare(history, tombstone_s):
    cleaning = {PROFILES: {"tombstone_s": tombstone_s}, CLICKS: {"retention_s": RETENTION_S}}
    for topic in CONFIGS:
        history.add("topic", topic=topic, partitions=len(PARTITIONS), **cleaning.get(topic, {}))
    for group in (BILLING, COPYING):
        history.add("group", group=group, topic=ORDERS, copies=group == COPYING)


def rack_of(node_id):
    return f"rack-{node_id}"
