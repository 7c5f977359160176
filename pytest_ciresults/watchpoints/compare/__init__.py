"""Comparing hits with a golden, and explaining the differences."""
