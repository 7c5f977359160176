"""Trends as text, Markdown, JSON, a page, and a list for ``--ci-quarantine``."""
