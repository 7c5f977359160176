"""Ending processes from outside. Nothing here imports pytest.

Python cannot act in a process that hangs in native code, so each pytest process of a run has a
small watchdog process beside it.

``handles`` runs in the watched process. ``of_worker`` and ``of_main`` are the two watchdogs, and
``log_writer`` is a third process of the same build. All three get their events from ``watching``.
They start with every run, so they import slow modules, such as psutil, only when they need them.
"""
