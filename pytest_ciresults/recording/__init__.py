"""The record of a whole run: its identity, its files, what it resumes, and its summary."""
