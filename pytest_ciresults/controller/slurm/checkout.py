"""Whether a node sees the suite that this pytest sees."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from types import ModuleType

import pytest

from ...util.errors import CiResultsError
from .on_node import digests_of

MOST_FILES = 50  # of the suite's own. All nodes read them at once, from one file server.
MOST_FOLDERS = 200


def sample_of_checkout(config: pytest.Config) -> dict[str, int]:
    """Digests by path: the folders, the ini file, each conftest.py so far, and some test files."""
    directory = config.invocation_params.dir
    targets = [directory / argument.partition("::")[0] for argument in config.args]
    plugins = config.pluginmanager.get_plugins()
    modules = (plugin.__file__ for plugin in plugins if isinstance(plugin, ModuleType))
    conftests = sorted(file for file in modules if file and file.endswith("/conftest.py"))
    files = islice(_python_files(targets), MOST_FILES)
    paths = [directory, config.rootpath, config.inipath, *conftests, *files]
    return digests_of(str(path) for path in paths if path)


def _python_files(targets: list[Path]) -> Iterator[Path]:
    for target in targets:
        if target.is_file():
            yield target
        for folder, subfolders, names in islice(os.walk(target), MOST_FOLDERS):
            subfolders[:] = sorted(name for name in subfolders if _may_have_tests(folder, name))
            yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))


def _may_have_tests(parent: str, name: str) -> bool:
    return not (name.startswith(".") or os.path.exists(os.path.join(parent, name, "pyvenv.cfg")))


def check_sample(here: Mapping[str, int], there: Mapping[str, int]) -> None:
    advice = "put the checkout on a file system that all nodes share"
    for path, digest in here.items():
        if path not in there:
            raise CiResultsError(f"{path} cannot be seen there; {advice}")
        if there[path] != digest:
            raise CiResultsError(f"{path} has other content there; {advice}")
