"""Watchpoint hits: their files, their comparison, and evaluating them. Nothing here imports pytest."""
