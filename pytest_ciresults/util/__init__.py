"""Plumbing that knows nothing of the product: atomic writes, errors, text and time."""
