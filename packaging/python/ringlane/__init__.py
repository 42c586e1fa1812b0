"""Starts the ringlane broker that this package carries, for tests."""

from ringlane.broker import Broker, BrokerError, binary

__all__ = ["Broker", "BrokerError", "binary"]
