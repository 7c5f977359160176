"""Watching a PyTorch model while it runs. Only this folder imports PyTorch."""
