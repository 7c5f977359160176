"""One module per command of ``ciresults``."""
