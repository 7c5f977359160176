"""Which case runs where, and when.

``planner``, ``batches``, ``bookings``, ``estimates`` and ``shards`` are pure. ``scheduler`` drives the
planner from xdist's controller, and ``feed`` is its other end in each worker.
"""
