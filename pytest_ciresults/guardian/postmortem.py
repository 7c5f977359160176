"""What is known of a process that died in the middle of its work."""

from __future__ import annotations

import json
import re
import shutil
import signal
from pathlib import Path
from typing import Any, NamedTuple

from .watching import POSTMORTEM_FILE

_PLUMBING = re.compile(r'  File "(<string>|.*/(_pytest|pluggy|xdist|execnet|pytest_ciresults)/)')


def collect_findings(scratch: str) -> dict[str, Any] | None:
    """The guardian's findings, on the dead worker's host. None if it saw no death."""
    try:
        findings: dict[str, Any] = json.loads(Path(scratch, POSTMORTEM_FILE).read_text())
    except (OSError, ValueError):
        return None
    clear_scratch(scratch)
    return findings


def clear_scratch(scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)


class Postmortem(NamedTuple):
    status: int | None = None
    """The exit status; minus the number of a signal."""
    timeout: float | None = None
    stack: str = ""
    output: tuple[str, ...] = ()
    error: str = ""
    """The exception that ended its pytest, as from a conftest.py that cannot be imported."""

    @property
    def result(self) -> str:
        return "timeout" if self.timeout else "crash"

    @property
    def cause(self) -> str:
        if self.timeout:
            return f"timeout: killed after {self.timeout:g} s, with every process that it started"
        if self.error:
            return "crash: pytest broke down in the process"
        if self.status is None:
            return "crash: the process is gone"
        if self.status >= 0:
            return f"crash: the process exited with status {self.status}"
        names = {number.value: number.name for number in signal.Signals}
        return f"crash: the process died of {names.get(-self.status, f'signal {-self.status}')}"

    def describe(self) -> str:
        parts = [self.cause, _users_frames(self.stack), self.error.strip()[-2000:]]
        parts += [
            f"End of {stream}:\n{text.rstrip()}"
            for stream, text in zip(("stdout", "stderr"), self.output)
            if text.strip()
        ]
        return "\n\n".join(filter(None, parts))


def _users_frames(dump: str) -> str:
    """faulthandler's dump without pytest's own frames, and without threads that have no others."""
    threads = []
    for block in dump.split("\n\n"):
        lines = [line for line in block.splitlines() if not _PLUMBING.match(line)]
        if any(line.startswith("  File ") for line in lines):
            threads.append("\n".join(lines))
    return "\n\n".join(threads)
