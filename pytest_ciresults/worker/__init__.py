"""What runs in a process that runs cases: an xdist worker, a fresh process, or a main process without workers."""
