"""Share groups: delivery, dead letters, retry pauses and scheduled records."""
