"""The schema registry: its API, its topic, its clients, and checking on produce."""
