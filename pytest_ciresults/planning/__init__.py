"""Which case runs where, and when. Nothing here does I/O, reads a clock or imports pytest.

``planner`` takes events and returns commands (see ``events``). It asks ``allocation`` which devices are
free, and ``backlog`` which cases a worker should run next.
"""
