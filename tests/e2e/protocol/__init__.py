"""Kafka's wire protocol and the JSON listener, request by request, on one node."""
