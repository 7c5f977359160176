"""The files that a worker shares with its watchdog and with the controller.

They have names only for the moment in which a new worker and its host agent both open them, so a
test that empties the temp folder cannot take them away. The functions here run on the worker's
host. They know a worker by the folder in which its files were.

``tickets`` is a named pipe. An idle device can steal cases from a busy worker, even one that hangs.
To make that safe, each case of a batch has a one-byte ticket in the pipe: whoever reads the ticket
owns the case. The worker takes cases from the front of its batch, and the controller from the end.

``stack`` is where faulthandler writes, and ``findings`` where the watchdog tells how the worker
ended.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import NamedTuple

from .watchdog import Findings

MOST_TICKETS = 4096  # the smallest pipe holds that many


class Scratch(NamedTuple):
    """File descriptors."""

    tickets: int
    stack: int
    findings: int


class _Attached(NamedTuple):
    """The controller's or the host agent's descriptors of a worker's files."""

    tickets: int
    findings: int


_attached: dict[str, _Attached] = {}


def attach(folder: str) -> bool:
    """Open a new worker's files. False if a test has removed them in that very moment."""
    with suppress(FileNotFoundError):
        findings = os.open(os.path.join(folder, "findings"), os.O_RDONLY)
        tickets = os.open(os.path.join(folder, "tickets"), os.O_RDWR | os.O_NONBLOCK)
        _attached[folder] = _Attached(tickets, findings)
    return folder in _attached


def take_tickets(pipe: int, wanted: int) -> int:
    try:
        return len(os.read(pipe, wanted))
    except BlockingIOError:
        return 0


def issue_tickets(folder: str, number: int) -> bool:
    """Replace what is left of the last batch's tickets. False if another agent has the pipe."""
    if folder not in _attached:
        return False
    pipe = _attached[folder].tickets
    take_tickets(pipe, MOST_TICKETS)
    return os.write(pipe, bytes(number)) == number


def steal_tickets(folder: str, wanted: int, all_or_none: bool) -> int:
    if folder not in _attached:
        return 0
    pipe = _attached[folder].tickets
    taken = take_tickets(pipe, wanted)
    if all_or_none and taken < wanted:
        # A worker that found the pipe empty meanwhile asks for cases anew.
        os.write(pipe, bytes(taken))
        return 0
    return taken


def with_findings() -> set[str]:
    """The folders of the workers whose watchdogs have seen them end."""
    return {folder for folder, files in _attached.items() if os.fstat(files.findings).st_size}


def detach(folder: str) -> Findings | None:
    """Close the files of a worker that is gone. Returns the watchdog's findings, if it left any."""
    if folder not in _attached:
        return None
    files = _attached.pop(folder)
    os.close(files.tickets)
    with open(files.findings, "rb") as file, suppress(ValueError):
        return Findings(*json.load(file))
    return None
