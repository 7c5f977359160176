"""``python -m pytest_ciresults``: the same as the ``ciresults`` command."""

from .cli import main

raise SystemExit(main())
