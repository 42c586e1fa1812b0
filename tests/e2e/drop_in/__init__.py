"""Kafka's settings files and variables, and the first minute."""
