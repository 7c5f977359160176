"""Using every node of the Slurm job that pytest runs in."""
