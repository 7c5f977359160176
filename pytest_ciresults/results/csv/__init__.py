"""The result CSV: its layout, and reading it as people really save it."""
