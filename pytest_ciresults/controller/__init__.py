"""The code of pytest's main process: the state machine, its drivers, and what they work with."""
