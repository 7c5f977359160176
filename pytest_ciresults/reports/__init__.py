"""One model of a run's summary, and a renderer for each output. Nothing here imports pytest."""
