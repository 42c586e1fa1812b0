"""Running a broker: start and stop, monitoring, packaging, unusual hosts and resource limits."""
