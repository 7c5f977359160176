"""Where in this checkout a recorded run took place, and which of its files may be run."""

from __future__ import annotations

import os
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from ..recording.code import repository_of
from ..results.records import Invocation
from ..util.errors import CiResultsError
from .failures import Failure


class Checkout(NamedTuple):
    rootdir: Path
    directory: Path
    """Where pytest is started."""
    is_importable: bool
    """Whether that directory is on ``sys.path``."""
    results: Path | None
    """The folder of the results, unless the user works in it. A download may bring code along."""

    def has(self, file: str) -> bool:
        """Whether a path from the journal names a file below the rootdir."""
        path = Path(os.path.normpath(self.rootdir / file))
        return "\n" not in file and path.is_relative_to(self.rootdir) and os.path.isfile(path)

    def has_come_with_results(self, file: str) -> bool:
        return self.results is not None and (self.rootdir / file).resolve().is_relative_to(
            self.results
        )


def find_checkout(failure: Failure) -> Checkout:
    """From any folder of it."""
    run = failure.run
    invocation = run.invocation or Invocation()
    here = Path.cwd()
    top = repository_of(here)
    folder = Path(run.folder).resolve()
    results = None if here.is_relative_to(folder) else folder
    for base in (here, *here.parents):
        rootdir = Path(os.path.normpath(base / run.rootdir))
        directory = Path(os.path.normpath(rootdir / invocation.directory))
        if not (directory.is_relative_to(base) and os.path.isdir(directory)):
            directory = rootdir
        checkout = Checkout(rootdir, directory, invocation.as_module, results)
        if rootdir.is_relative_to(base) and checkout.has(failure.file):
            return checkout
        if base == top:
            break
    raise CiResultsError(
        f"{os.path.join(run.rootdir, failure.file)} is not in this checkout; "
        "run explain in the checkout that was tested, from pytest's rootdir"
    )


def is_test_file(file: str, patterns: Iterable[str]) -> bool:
    """pytest runs any Python file or text that an argument names. For others it needs a plugin."""
    name = os.path.basename(file)
    if not name.endswith((".py", ".txt", ".rst")):
        return True
    return any(
        fnmatch(f"/{file}", f"*/{each}") if "/" in each else fnmatch(name, each)
        for each in patterns
    )
