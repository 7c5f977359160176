"""Watching a PyTorch model while it runs."""
