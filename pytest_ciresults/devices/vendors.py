"""Asking each vendor's program which devices a host has."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Callable, NamedTuple

from ..util.errors import CiResultsError
from ..util.text import headline
from .cards import Card
from .listings import (
    parse_amd_smi,
    parse_mig_modes,
    parse_npu_smi,
    parse_nvidia_smi,
    parse_xpu_smi,
    parse_xpu_tiles,
)
from .visibility import MASKS, SECOND_FILTERS

TOOL_TIMEOUT = 20.0  # seconds for a vendor's program to answer
OPTIONAL_TOOL_TIMEOUT = 5.0  # where a run can do without the answer

_UNUSABLE_ANSWER = (OSError, ValueError, LookupError, TypeError, AttributeError)


class Vendor(NamedTuple):
    command: tuple[str, ...]
    parse: Callable[[str], list[Card]]
    driver_node: str | None
    """A file that gives the hardware away where the program is not installed."""

    @property
    def installed(self) -> bool:
        return shutil.which(self.command[0]) is not None

    @property
    def has_driver(self) -> bool:
        return self.driver_node is not None and os.path.exists(self.driver_node)


VENDORS = {
    "cuda": Vendor(("nvidia-smi", "-L"), parse_nvidia_smi, "/dev/nvidiactl"),
    "ascend": Vendor(("npu-smi", "info", "-m"), parse_npu_smi, "/dev/davinci_manager"),
    "rocm": Vendor(("amd-smi", "list", "-e"), parse_amd_smi, "/dev/kfd"),
    "xpu": Vendor(("xpu-smi", "discovery", "-j"), parse_xpu_smi, None),
}


def list_cards(vendor: Vendor, timeout: float = TOOL_TIMEOUT) -> list[Card]:
    """The cards, or an error that says what the program did instead.

    Empty only for a program that works, but is too old to number the cards as the runtime does.
    """
    try:
        status, output, complaint = _run(vendor.command, timeout)
        cards = vendor.parse(output) if status == 0 else []
        if cards or _is_old_amd_smi(vendor, timeout):
            return cards
        said = headline(complaint.strip() or output)
        outcome = f"exited with status {status}" if status else "listed no device"
        if said:
            outcome += f" ({said})"
    except subprocess.TimeoutExpired:
        outcome = f"gave no answer in {timeout:g} s"
    except _UNUSABLE_ANSWER as error:
        outcome = f"failed ({error})"
    raise CiResultsError(
        f"`{' '.join(vendor.command)}` {outcome}; "
        "repair it, or pass --ci-platform=cpu to run without devices"
    )


def list_cards_quietly(vendor: Vendor | None) -> list[Card]:
    """Empty if the program is missing or fails."""
    if vendor is None or not vendor.installed:
        return []
    try:
        return list_cards(vendor, OPTIONAL_TOOL_TIMEOUT)
    except CiResultsError:
        return []


def with_tile_counts(cards: Sequence[Card], timeout: float) -> list[Card]:
    """Intel's cards with their ``tiles``: all of them, or none if xpu-smi does not tell."""
    counted = []
    try:
        for card in cards:
            _, output, _ = _run(("xpu-smi", "discovery", "-d", str(card.number), "-j"), timeout)
            counted.append(card._replace(tiles=parse_xpu_tiles(output)))
    except (subprocess.TimeoutExpired, *_UNUSABLE_ANSWER):
        return list(cards)
    return counted


def gpus_in_mig_mode() -> list[str]:
    """Their UUIDs. Empty if nvidia-smi does not tell."""
    command = ("nvidia-smi", "--query-gpu=uuid,mig.mode.current", "--format=csv,noheader")
    try:
        _, output, _ = _run(command, OPTIONAL_TOOL_TIMEOUT)
    except (subprocess.TimeoutExpired, OSError):
        return []
    return parse_mig_modes(output)


def _is_old_amd_smi(vendor: Vendor, timeout: float) -> bool:
    """``list -e`` came with ROCm 6.4. The plain list tells an old program from a broken one."""
    if vendor.command[0] != "amd-smi":
        return False
    status, output, _ = _run(("amd-smi", "list"), timeout)
    return status == 0 and any(line.startswith("GPU:") for line in output.splitlines())


def _run(command: tuple[str, ...], timeout: float) -> tuple[int, str, str]:
    # A program that is built on the runtime would obey a mask, and number what is left from 0.
    unmasked = {
        name: value
        for name, value in os.environ.items()
        if name not in (*MASKS.values(), *SECOND_FILTERS)
    }
    # Not subprocess.run: after its timeout it waits for a process that a wedged driver will not
    # let die.
    process = subprocess.Popen(
        command,
        env=unmasked,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )
    try:
        output, complaint = process.communicate(timeout=timeout)
    except BaseException:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate(timeout=1)
        raise
    return process.returncode, output, complaint
