"""Transactions: isolation, fencing and exactly-once processing under faults."""
