"""xdist workers as seats on devices: ``fleet`` runs in the controller, and ``worker`` in each worker."""
