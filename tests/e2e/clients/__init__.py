"""Stock Kafka clients, ringlane's own client, and the example programs."""
