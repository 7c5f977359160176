"""What connects the state machine with processes, with pytest and with the result files.

``base.py`` carries out actions. Each other module turns one kind of run into events.
"""
