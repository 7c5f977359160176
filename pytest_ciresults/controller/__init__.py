"""What runs in pytest's main process: the dispatcher, its executors, the fleet of workers, hosts and locks."""
