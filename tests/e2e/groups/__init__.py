"""Consumer groups: committed offsets, rebalances and coordinator failover."""
