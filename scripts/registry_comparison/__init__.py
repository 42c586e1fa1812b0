"""The parts of scripts/compare_registries.py."""
