"""The run as one state machine: ``RunState.handle(event, now)`` returns actions.

Nothing in this folder does I/O, reads a clock or imports pytest. Begin with ``run.py``.
"""
