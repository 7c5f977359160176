"""The journal beside a result CSV: writing its lines, and reading them back."""
