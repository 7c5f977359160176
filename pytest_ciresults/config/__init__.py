"""Options, settings and markers: what the user asked for."""
