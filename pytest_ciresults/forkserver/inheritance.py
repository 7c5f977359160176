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
    def __init__(self) -> None:
        self._finalizers: list[weakref.finalize[Any, Any]] = []
        self._seeded_state: Any = None
        self._variables: dict[str, str] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """For the template, around its imports."""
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
        self._seeded_state = random.getstate() if seeds and seeds[-1] is not None else None
        self._variables = dict(os.environ.items() - environment.items())
        self._finalizers = [each for each in gc.get_objects() if type(each) is weakref.finalize]

    def shed(self) -> None:
        """For a new fork."""
        # They remove what all forks share, such as a temporary folder. The template runs them when it ends.
        for finalizer in self._finalizers:
            finalizer.atexit = False
        if self._seeded_state:  # Python has just seeded the fork anew
            random.setstate(self._seeded_state)
        _reseed_unless_seeded()
        # In a new process the imports would come after its briefing has set the environment.
        vars(sys)["ciresults_set_by_imports"] = self._variables


def _reseed_unless_seeded() -> None:
    if numpy_random := sys.modules.get("numpy.random"):
        generator = numpy_random.mtrand._rand._bit_generator
        if generator._seed_seq is not None:  # numpy.random.seed clears it
            numpy_random.seed()
    torch = sys.modules.get("torch")
    if (
        torch and torch.initial_seed() >= 2**32
    ):  # the default is 64 random bits, and people choose small seeds
        torch.default_generator.seed()


def exit_quickly(status: int) -> None:
    """All that Python does on exit for the process's own things, without taking the preloaded modules apart."""
    import ctypes
    import threading

    try:
        vars(threading)["_shutdown"]()
        atexit._run_exitfuncs()
        gc.collect()
        # The frozen objects of the template are not listed.
        for file in (
            sys.stdout,
            sys.stderr,
            *(each for each in gc.get_objects() if issubclass(type(each), io.IOBase)),
        ):
            with suppress(Exception):
                file.flush()
        ctypes.CDLL(None).fflush(None)
    finally:
        os._exit(status)
