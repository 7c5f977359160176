"""What runs in a process that runs cases: a worker, or the main process of a run without any."""
