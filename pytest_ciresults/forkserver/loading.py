"""A template's imports, and whether a process that has made them can be forked."""

from __future__ import annotations

import atexit
import os
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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
    "cases",
    "clocks",
    "import_timer",
    "loop",
    "order",
    "process",
    "selection",
    "session_end",
)


def load(
    order: Order, tell: Callable[[Loading], None], handlers: ExitHandlers
) -> dict[str, tuple[str | None, str]]:
    """Returns the variables that the imports have read, for ``Ready``. Raises CiResultsError."""
    read: dict[str, tuple[str | None, str]] = {}
    at_first = dict(os.environ)

    def step(name: str, action: Callable[[], object]) -> None:
        tell(Loading(name))
        try:
            with _noting_reads() as names:
                action()
        except BaseException as error:
            cause = traceback.format_exception_only(type(error), error)[-1].strip()
            raise CiResultsError(f"importing {name} failed with {cause[:500]}") from error
        if hazard := _open_device() or _lost_thread():
            raise CiResultsError(f"importing {name} {hazard}, which does not survive a fork")
        if hazard := handlers.hazard():
            atexit._run_exitfuncs()  # no fork will, and nothing should be left behind
            raise CiResultsError(f"importing {name} {hazard}")
        read.update({each: (at_first.get(each), name) for each in names - read.keys()})

    step("pytest's plugins", lambda: _import_pytest(order))
    for module in order.modules:
        step(module, lambda: import_module(module))  # noqa: B023 (it is called at once)
    return read


def _import_pytest(order: Order) -> None:
    import_plugins(order.arguments)
    for module in ("plugin", *(f"worker.{name}" for name in _WORKER_MODULES)):
        import_module(f"..{module}", __package__)


@contextmanager
def _noting_reads() -> Iterator[set[str]]:
    """Every way of reading ``os.environ`` ends in this one method."""
    kind: Any = type(os.environ)
    names, original = set(), kind.__getitem__

    def note_and_get(environ: object, name: str | bytes) -> object:
        names.add(os.fsdecode(name))
        return original(environ, name)

    kind.__getitem__ = note_and_get
    try:
        yield names
    finally:
        kind.__getitem__ = original


def _open_device() -> str | None:
    """A better sign than asking the framework, which misses a runtime that another library has started."""
    for fd in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if (target := os.readlink(fd)).startswith(DEVICE_FILES):
                return f"has opened {target}"
    return None


def _lost_thread() -> str | None:
    """A library that expects forks, such as OpenBLAS, ends its threads before one. OpenMP hangs in the child."""
    if not (pid := fork()):
        os._exit(0)
    os.waitpid(pid, 0)
    for _ in range(20):  # a thread that has been joined stays listed for a moment
        if not _other_threads():
            return None
        time.sleep(0.01)
    return "has started a thread"


def _other_threads() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if (
                task.name != str(os.getpid())
                and (task / "comm").read_text().strip() != _SURVIVES_A_FORK
            ):
                return True
    return False


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", DeprecationWarning
        )  # about threads, which we look at ourselves
        return os.fork()
