"""Several nodes: replication, failover, membership and reassignment."""
