"""Everything that our processes say to each other.

``worker_config`` tells a worker its role. ``messages`` pass between a worker and the controller,
and ``watchdog`` has those between a process and its watchdog. ``scratch`` is the files that a
worker shares with both.
"""
