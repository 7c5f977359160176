"""Finding devices, and the variables that show a process a given set. Free of pytest."""
