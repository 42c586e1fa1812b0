"""Checks that need no broker: the manual's links and citations, and the harness itself."""
