"""Ending processes from outside. Nothing here imports pytest.

Python cannot act in a process that hangs in native code, so each process of a run has a small watchdog
process beside it. ``guards`` runs in the guarded process, and ``of_worker`` and ``of_main`` in the watchdogs.
"""
