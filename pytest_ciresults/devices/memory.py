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
UNIFIED_MEMORY_MODELS = (
    "GB10",
)  # DGX Spark's GPU has no memory of its own, and NVML gives no size for it


class Capacity(NamedTuple):
    size: int
    free: int
    """What others have left of it."""


def capacities(pool: Pool, stated: Sequence[int]) -> dict[str, Capacity]:
    """By device id, for the devices whose size is known. ``stated`` is one size for all, or one for each."""
    if len(stated) not in (0, 1, len(pool.ids)):
        raise CiResultsError(
            f"--ci-device-memory has {len(stated)} sizes for {len(pool.ids)} devices; give one, or one each"
        )
    known = {}
    for number, device in enumerate(pool.ids):
        told = NvidiaDevice(pool, device).capacity() if pool.platform == "cuda" else None
        if stated:
            size = stated[number % len(stated)]
            known[device] = Capacity(size, min(size, told.free) if told else size)
        elif told:
            known[device] = told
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
        self._nvml, self._handle = _nvml(), None
        self._is_unified = pool.model in UNIFIED_MEMORY_MODELS
        own = pool.devices[pool.ids.index(device)]
        names = (
            (own.selector,) if own.is_slice else (own.identity.removeprefix("cuda-"), own.selector)
        )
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
                used = sum(each.usedGpuMemory or 0 for each in listed if each.pid in pids)
                return used if used or not any(map(_has_started_cuda, pids)) else None
        return None


# What follows runs in a thread beside the test, which may have mocked `open` or `os`. A partial is out of its reach.
_open, _read, _write, _close = (
    partial(os.open),
    partial(os.read),
    partial(os.write),
    partial(os.close),
)
_list, _read_link = partial(os.listdir), partial(os.readlink)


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


def family_of(pid: int) -> list[int]:
    """The process and its descendants. psutil would read the state of every process on the host to tell."""
    family = [pid]
    for parent in family:
        for thread in _entries(f"/proc/{parent}/task"):
            family += map(int, _contents(f"{thread}/children").split())
    return family


def resident(pids: Sequence[int]) -> int:
    """Of a family, parents first. Linux reports the pages that a fork shares with its parent for both of them.

    A fork gets a page of its own by a page fault. One fault can bring a huge page, which shows as growth instead.
    smaps would be exact, but takes milliseconds for each GiB.
    """
    if sys.platform != "linux":
        import psutil

        return psutil.Process().memory_info().rss
    pages: dict[int, int] = {}
    total = 0
    for pid in pids:
        fork = (
            _as_fork(pid) if pages else None
        )  # before its size, as an exec may come between the two
        own = pages[pid] = sum(map(int, _contents(f"/proc/{pid}/statm").split()[1:2]))
        total += min(own, max(fork.faults, own - pages.get(fork.parent, 0))) if fork else own
    return total * mmap.PAGESIZE


class _Fork(NamedTuple):
    parent: int
    faults: int


def _as_fork(pid: int) -> _Fork | None:
    """None for a process that has started another program, or is gone."""
    with suppress(ValueError):
        _, parent, _, _, _, _, flags, faults = (
            _contents(f"/proc/{pid}/stat").rpartition(b")")[2].split()[:8]
        )
        if int(flags) & FORKED_WITHOUT_EXEC:
            return _Fork(int(parent), int(faults))
    return None


def take_resident_peak() -> int:
    """This process's highest resident memory since the last call, which Linux knows exactly. Elsewhere 0."""
    with suppress(OSError, IndexError):
        peak = int(_contents("/proc/self/status").split(b"VmHWM:")[1].split()[0]) * 1024
        fd = _open("/proc/self/clear_refs", os.O_WRONLY)
        try:
            _write(fd, b"5")
        finally:
            _close(fd)
        return peak
    return 0
