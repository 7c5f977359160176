"""Whether a watchdog can look into its process from outside."""

from __future__ import annotations

import os
from importlib.util import find_spec

_RESTRICTION = "/proc/sys/kernel/yama/ptrace_scope"
_PR_SET_PTRACER = 0x59616D61


def has_pystack() -> bool:
    return find_spec("pystack") is not None


def allow_tracing_by(pid: int) -> None:
    """Ubuntu and others let only a process's ancestors trace it, and a watchdog is none."""
    if os.path.exists(_RESTRICTION) and has_pystack():
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(pid), 0, 0, 0)
