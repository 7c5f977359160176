"""Watchpoint hits: their files, comparison and evaluation. Only ``plugin`` imports pytest."""
