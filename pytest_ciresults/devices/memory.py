"""How much memory a device has, and how much of it some processes use."""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from ..util.errors import CiResultsError
from .pool import Pool

FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
# DGX Spark's GPU has no memory of its own, and NVML gives no size for it.
UNIFIED_MEMORY_MODELS = ("GB10",)


class Capacity(NamedTuple):
    size: int
    free: int
    """What others have left of it."""


def capacities(pool: Pool, stated: Sequence[int]) -> dict[str, Capacity]:
    """By device id, for the devices whose size is known.

    ``stated`` is one size for all, or one for each.
    """
    if len(stated) not in (0, 1, len(pool.ids)):
        raise CiResultsError(
            f"--ci-device-memory has {len(stated)} sizes for {len(pool.ids)} devices; "
            "give one, or one each"
        )
    known = {}
    for number, device in enumerate(pool.ids):
        reported = NvidiaDevice(pool, device).capacity() if pool.platform == "cuda" else None
        if stated:
            size = stated[number % len(stated)]
            known[device] = Capacity(size, min(size, reported.free) if reported else size)
        elif reported:
            known[device] = reported
    return known


@cache
def _nvml() -> Any:
    """NVML opens no CUDA context."""
    with suppress(ImportError):
        import pynvml

        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            return pynvml
    return None


class NvidiaDevice:
    """Each answer is None where the library is absent or the driver does not tell."""

    def __init__(self, pool: Pool, device: str) -> None:
        self._nvml = _nvml()
        self._handle = None
        self._is_unified = pool.model in UNIFIED_MEMORY_MODELS
        own = pool.devices[pool.ids.index(device)]
        names = [own.selector]
        if not own.is_slice:
            names.insert(0, own.identity.removeprefix("cuda-"))
        uuid = next((name for name in names if name.startswith(("GPU-", "MIG-"))), None)
        if self._nvml:
            with suppress(self._nvml.NVMLError):
                if uuid:
                    self._handle = self._nvml.nvmlDeviceGetHandleByUUID(uuid)
                elif own.selector.isdigit():
                    self._handle = self._nvml.nvmlDeviceGetHandleByIndex(int(own.selector))

    def capacity(self) -> Capacity | None:
        if self._is_unified:
            import psutil

            host = psutil.virtual_memory()
            return Capacity(host.total, host.available)
        if self._handle is not None:
            with suppress(self._nvml.NVMLError):
                memory = self._nvml.nvmlDeviceGetMemoryInfo(self._handle)
                return Capacity(memory.total, memory.free)
        return None

    def used_by(self, pids: Sequence[int]) -> int | None:
        """In a container, a driver may list the host's pids, or ours with no figure."""
        if self._handle is not None:
            with suppress(self._nvml.NVMLError):
                listed = self._nvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
                used = sum(process.usedGpuMemory or 0 for process in listed if process.pid in pids)
                is_hidden = not used and any(map(_has_started_cuda, pids))
                return None if is_hidden else used
        return None


# What follows runs in a thread beside the test, which may have mocked `open` or `os`. A partial
# keeps the real function where a mock does not replace it.
_open = partial(os.open)
_read = partial(os.read)
_write = partial(os.write)
_close = partial(os.close)
_list = partial(os.listdir)
_read_link = partial(os.readlink)


def _contents(path: str) -> bytes:
    """Of a small file in /proc. Empty if it is gone."""
    with suppress(OSError):
        fd = _open(path, os.O_RDONLY)
        try:
            return _read(fd, 65536)
        finally:
            _close(fd)
    return b""


def _entries(folder: str) -> list[str]:
    with suppress(OSError):
        return [f"{folder}/{name}" for name in _list(folder)]
    return []


def _has_started_cuda(pid: int) -> bool:
    for path in _entries(f"/proc/{pid}/fd"):
        with suppress(OSError):
            if _read_link(path) in ("/dev/nvidia-uvm", "/dev/dxg"):
                return True
    return False


def process_tree_of(pid: int) -> list[int]:
    """The process and its descendants. psutil would read every process on the host to tell."""
    tree = [pid]
    for parent in tree:
        for thread in _entries(f"/proc/{parent}/task"):
            tree += map(int, _contents(f"{thread}/children").split())
    return tree


def resident(pids: Sequence[int]) -> int:
    """The resident bytes of a process tree. ``pids`` has parents before their children.

    Linux reports the pages that a fork shares with its parent for both of them, so a fork counts
    only with an estimate of its own pages. It gets each of those by a page fault. One fault can
    bring a huge page, which shows as growth over the parent instead. smaps would be exact, but
    takes milliseconds for each GiB.
    """
    if sys.platform != "linux":
        import psutil

        return psutil.Process().memory_info().rss
    pages: dict[int, int] = {}
    total = 0
    for pid in pids:
        # The root counts in full. A fork is recognised before its size is read, as an exec may
        # come between the two.
        fork = _as_fork(pid) if pages else None
        pages[pid] = _resident_pages(pid)
        if fork is None:
            total += pages[pid]
        else:
            growth = pages[pid] - pages.get(fork.parent, 0)
            total += min(pages[pid], max(fork.faults, growth))
    return total * mmap.PAGESIZE


def _resident_pages(pid: int) -> int:
    fields = _contents(f"/proc/{pid}/statm").split()
    return int(fields[1]) if len(fields) > 1 else 0


class _Fork(NamedTuple):
    parent: int
    faults: int


def _as_fork(pid: int) -> _Fork | None:
    """None for a process that has started another program, or is gone."""
    with suppress(ValueError):
        after_name = _contents(f"/proc/{pid}/stat").rpartition(b")")[2]
        _, parent, _, _, _, _, flags, faults = after_name.split()[:8]
        if int(flags) & FORKED_WITHOUT_EXEC:
            return _Fork(int(parent), int(faults))
    return None


def take_resident_peak() -> int:
    """This process's highest resident memory since the last call. 0 anywhere but on Linux."""
    with suppress(OSError, IndexError):
        peak = int(_contents("/proc/self/status").split(b"VmHWM:")[1].split()[0]) * 1024
        fd = _open("/proc/self/clear_refs", os.O_WRONLY)
        try:
            _write(fd, b"5")
        finally:
            _close(fd)
        return peak
    return 0
