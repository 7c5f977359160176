"""The case and run records, and the files that hold them. Nothing here imports pytest."""
