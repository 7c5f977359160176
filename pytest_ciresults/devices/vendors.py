"""Asking each vendor's program which devices a host has."""

from __future__ import annotations

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from typing import Callable, NamedTuple

from ..util.errors import CiResultsError

PATIENCE = 20.0


class Card(NamedTuple):
    """A device as its vendor's program lists it. A slice of a GPU has no number of its own."""

    number: str | None
    uuid: str | None = None
    model: str = ""


def parse_nvidia_smi(output: str) -> list[Card]:
    cards: list[Card] = []
    for line in output.splitlines():
        if whole := re.match(r"GPU (\d+): (.*?) \(UUID: (\S+)\)", line):
            cards.append(Card(whole[1], whole[3], _gpu_model(whole[2])))
        elif cards and (piece := re.match(r"\s+MIG .*\(UUID: (\S+)\)", line)):
            model = cards[-1].model
            if cards[-1].number is not None:
                cards.pop()  # a GPU that is split is used through its slices only
            cards.append(Card(None, piece[1], model))
        elif line.startswith("Unable to determine the device handle"):
            raise ValueError(line)
    return cards


def _gpu_model(name: str) -> str:
    match = re.search(r"(?:[GR]TX )?\b[A-Z]*\d+[A-Z]*", name)
    return match[0].replace(" ", "") if match else ""


def parse_npu_smi(output: str) -> list[Card]:
    cards = []
    column, count = None, 0
    for line in output.splitlines():
        if "Chip Logic ID" in line:
            titles = re.findall(r"NPU ID|Chip Logic ID|Chip \S+|\S+(?: \S+)*", line)
            column, count = titles.index("Chip Logic ID"), len(titles)
        elif column is not None:
            cells = line.split(maxsplit=count - 1)  # the name comes last, and may hold a space
            if len(cells) == count and cells[column].isdigit():
                model = re.search(r"\d{3}[A-Z]?", cells[-1])
                cards.append(Card(cells[column], model=model[0] if model else ""))
    return cards


def parse_amd_smi(output: str) -> list[Card]:
    cards = []
    for block in re.split(r"^GPU: *\d+", output, flags=re.MULTILINE)[1:]:
        index = re.search(r"^\s+HIP_ID: *(\d+)", block, re.MULTILINE)
        uuid = re.search(r"^\s+HIP_UUID: *(GPU-[0-9a-fA-F]+)", block, re.MULTILINE)
        if index:
            cards.append(Card(index[1], uuid[1] if uuid else None))
    return sorted(cards, key=lambda card: int(card.number or 0))


def parse_xpu_smi(output: str) -> list[Card]:
    return [Card(str(each["device_id"]), each.get("uuid")) for each in json.loads(output)["device_list"]]


class Vendor(NamedTuple):
    command: tuple[str, ...]
    parse: Callable[[str], list[Card]]
    driver_node: str | None
    """A file that gives the hardware away where the program is not installed."""

    @property
    def installed(self) -> bool:
        return shutil.which(self.command[0]) is not None


VENDORS = {
    "cuda": Vendor(("nvidia-smi", "-L"), parse_nvidia_smi, "/dev/nvidiactl"),
    "ascend": Vendor(("npu-smi", "info", "-m"), parse_npu_smi, "/dev/davinci_manager"),
    "rocm": Vendor(("amd-smi", "list", "-e"), parse_amd_smi, "/dev/kfd"),
    "xpu": Vendor(("xpu-smi", "discovery", "-j"), parse_xpu_smi, None),
}


def list_cards(vendor: Vendor, patience: float = PATIENCE) -> list[Card]:
    """At least one card, or an error that says what the program did instead."""
    try:
        status, output, complaint = _run(vendor.command, patience)
        cards = vendor.parse(output) if status == 0 else []
        if cards:
            return cards
        said = (complaint.strip() or output.strip()).partition("\n")[0][:200]
        outcome = f"exited with status {status}" if status else "listed no device"
        outcome += f" ({said})" if said else ""
    except subprocess.TimeoutExpired:
        outcome = f"gave no answer in {patience:g} s"
    except (OSError, ValueError, LookupError, TypeError) as error:
        outcome = f"failed ({error})"
    raise CiResultsError(
        f"`{' '.join(vendor.command)}` {outcome}; repair it, or pass --ci-platform=cpu to run without devices"
    )


def _run(command: tuple[str, ...], patience: float) -> tuple[int, str, str]:
    # Not subprocess.run: after its timeout it waits for a process that a wedged driver will not let die.
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        encoding="utf-8", errors="replace", start_new_session=True,
    )  # fmt: skip
    try:
        output, complaint = process.communicate(timeout=patience)
    except BaseException:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate(timeout=1)
        raise
    return process.returncode, output, complaint
