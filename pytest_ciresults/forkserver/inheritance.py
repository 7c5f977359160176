"""What imports leave behind that forks must not share, and what a fork does about it."""

from __future__ import annotations

import atexit
import gc
import io
import os
import random
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class Inheritance:
    """Notes what the imports do to the process, so that a fork can be made like a new process.

    Attributes:
        _finalizers: The ``weakref.finalize`` objects that exist after the imports.
        _seeded_state: That of ``random``, if an import has seeded it.
        _variables: The environment variables that the imports have set.
    """

    def __init__(self) -> None:
        self._finalizers: list[weakref.finalize[Any, Any]] = []
        self._seeded_state: Any = None
        self._variables: dict[str, str] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """For the fork server, around its imports."""
        seed = random.seed
        environment = dict(os.environ)
        seeds = []

        def note_and_seed(a: Any = None, version: int = 2) -> None:
            seeds.append(a)
            seed(a, version)

        random.seed = note_and_seed
        try:
            yield
        finally:
            random.seed = seed
        if seeds and seeds[-1] is not None:
            self._seeded_state = random.getstate()
        self._variables = dict(os.environ.items() - environment.items())
        self._finalizers = [obj for obj in gc.get_objects() if type(obj) is weakref.finalize]

    def reset_in_fork(self) -> None:
        # They remove what all forks share, such as a temporary folder. The fork server runs them
        # when it ends.
        for finalizer in self._finalizers:
            finalizer.atexit = False
        if self._seeded_state:  # Python has just seeded the fork anew
            random.setstate(self._seeded_state)
        _reseed_unless_seeded()
        # A spawned worker gets its variables first and imports afterwards, so what an import sets
        # wins. compat.execnet sets these again after the worker's own.
        vars(sys)["ciresults_set_by_imports"] = self._variables


def _reseed_unless_seeded() -> None:
    if numpy_random := sys.modules.get("numpy.random"):
        generator = numpy_random.mtrand._rand._bit_generator
        if generator._seed_seq is not None:  # numpy.random.seed clears it
            numpy_random.seed()
    torch = sys.modules.get("torch")
    # The default seed is 64 random bits, and people choose small seeds.
    if torch and torch.initial_seed() >= 2**32:
        torch.default_generator.seed()


def exit_quickly(status: int) -> None:
    """Exit as Python does, but without the slow teardown of the preloaded modules."""
    import ctypes
    import threading

    try:
        vars(threading)["_shutdown"]()
        atexit._run_exitfuncs()
        gc.collect()
        # gc does not list the fork server's objects, which are frozen, so these are our own files.
        files = [obj for obj in gc.get_objects() if issubclass(type(obj), io.IOBase)]
        for file in (sys.stdout, sys.stderr, *files):
            with suppress(Exception):
                file.flush()
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(status)
