"""The acceptance run: every feature at once on a secured cluster, under faults.

See docs/internals/testing.md.
"""
