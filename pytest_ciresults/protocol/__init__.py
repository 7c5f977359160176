"""Everything that our processes say to each other.

``briefing`` tells a worker who it is. ``messages`` pass between a worker and the controller, and
``watchdog`` has those between a process and its watchdog. ``scratch`` is the files that a worker shares
with both.
"""
