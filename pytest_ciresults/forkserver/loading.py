"""A fork server's imports, and whether a process that has made them can be forked."""

from __future__ import annotations

import atexit
import os
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Callable

from ..compat.pytest import import_plugins
from ..protocol.forkserver import Loading, Order
from ..util.errors import CiResultsError
from .exit_handlers import ExitHandlers

DEVICE_FILES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/davinci", "/dev/dxg")

_SURVIVES_A_FORK = "jemalloc_bg_thd"  # pyarrow's allocator starts it again in the child
_WORKER_MODULES = (
    "clocks",
    "import_timer",
    "loop",
    "order",
    "process",
    "registration",
    "selection",
    "session_end",
)


def load(
    order: Order, tell: Callable[[Loading], None], handlers: ExitHandlers
) -> dict[str, tuple[str | None, str]]:
    """Returns the variables that the imports have read, for ``Ready``. Raises CiResultsError."""
    read: dict[str, tuple[str | None, str]] = {}
    first_environment = dict(os.environ)

    def step(name: str, action: Callable[[], object]) -> None:
        tell(Loading(name))
        try:
            with _noting_reads() as variables:
                action()
        except BaseException as error:
            cause = traceback.format_exception_only(type(error), error)[-1].strip()
            raise CiResultsError(f"importing {name} failed with {cause[:500]}") from error
        if hazard := _open_device() or _lost_thread():
            raise CiResultsError(f"importing {name} {hazard}, which does not survive a fork")
        if hazard := handlers.hazard():
            atexit._run_exitfuncs()  # no fork will, and nothing should be left behind
            raise CiResultsError(f"importing {name} {hazard}")
        for variable in variables:
            read.setdefault(variable, (first_environment.get(variable), name))

    step("pytest's plugins", partial(_import_pytest, order))
    for module in order.modules:
        step(module, partial(import_module, module))
    return read


def _import_pytest(order: Order) -> None:
    import_plugins(order.arguments)
    import_module("..plugin", __package__)
    for name in _WORKER_MODULES:
        import_module(f"..worker.{name}", __package__)


@contextmanager
def _noting_reads() -> Iterator[set[str]]:
    """Yields the names that are read from ``os.environ``. All reads end in ``__getitem__``."""
    kind: Any = type(os.environ)
    names: set[str] = set()
    original = kind.__getitem__

    def note_and_get(environ: object, name: str | bytes) -> object:
        names.add(os.fsdecode(name))
        return original(environ, name)

    kind.__getitem__ = note_and_get
    try:
        yield names
    finally:
        kind.__getitem__ = original


def _open_device() -> str | None:
    """Asking the framework would miss a device runtime that another library has started."""
    for fd in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            target = os.readlink(fd)
            if target.startswith(DEVICE_FILES):
                return f"has opened {target}"
    return None


def _lost_thread() -> str | None:
    """Whether a fork would lack a thread, as it would OpenMP's, and so hang.

    A library that expects forks, such as OpenBLAS, ends its threads before one. So the threads
    that count are those that are left after a trial fork.
    """
    pid = fork()
    if pid == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    for _ in range(20):  # a thread that has been joined stays listed for a moment
        if not _has_other_threads():
            return None
        time.sleep(0.01)
    return "has started a thread"


def _has_other_threads() -> bool:
    for task in Path("/proc/self/task").iterdir():
        if task.name == str(os.getpid()):
            continue
        with suppress(OSError):
            if (task / "comm").read_text().strip() != _SURVIVES_A_FORK:
                return True
    return False


def fork() -> int:
    """Without Python's warning about threads, which ``load`` has already looked for."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()
