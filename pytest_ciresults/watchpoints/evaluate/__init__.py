"""Evaluating watchpoints on arrays and on MindSpore's dumps. It needs no pytest or framework."""
