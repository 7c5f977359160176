"""Evaluating watchpoints on arrays and on MindSpore's dumps. Nothing here imports pytest or a framework."""
