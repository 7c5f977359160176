"""Why a worker's process has ended, and how to say it."""

from __future__ import annotations

import re
import signal
from enum import Enum, auto
from typing import NamedTuple

from ...protocol.messages import Finishing
from ...protocol.watchdog import Findings
from ...results.records import Result
from ...util.text import how_it_ended

_FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_FATAL = re.compile(r"Fatal Python error: (.*)")
_PLUMBING = re.compile(
    r'  File "(<string>|<frozen |.*/(_pytest|pluggy|xdist|execnet|pytest_ciresults)/)'
)
_THREAD_ID = re.compile(r"(?<=hread) 0x[0-9a-f]+")
_ONLY_WAITS = re.compile(r'  File ".*/(threading|queue)\.py"')


class ExitKind(Enum):
    FINISHED = auto()
    """Its session ended, and it exited in good order."""
    INTERRUPTED = auto()
    """Its session ended in a way that ends the whole run, such as ``pytest.exit``."""
    FAILED_TO_EXIT = auto()
    """Its session ended, and it then crashed or hung."""
    DISMISSED = auto()
    """We ended it."""
    UNREACHABLE = auto()
    """It could not be started, or its host was lost."""
    CASE_TIMED_OUT = auto()
    DIED = auto()
    """Any other end. It may have been killed for hanging outside a case."""


class Postmortem(NamedTuple):
    """The evidence that a process has left."""

    findings: Findings = Findings()
    status: int | None = None
    """The exit status, or minus the number of a signal. None where it is not known, as over ssh."""
    error: str = ""
    """The exception that ended its pytest, as from a conftest.py that cannot be imported."""

    @property
    def timed_out(self) -> bool:
        return bool(self.findings.overdue)

    @property
    def is_clean(self) -> bool:
        return not (self.status or self.error or self.timed_out or self._fatal_error)

    @property
    def is_native_crash(self) -> bool:
        """As opposed to a kill from outside. Over ssh only the stack dump tells."""
        if self.timed_out:
            return False
        return -(self.status or 0) in _FAULTS or self._fatal_error is not None

    @property
    def result(self) -> Result:
        return "timeout" if self.timed_out else "crash"

    @property
    def cause(self) -> str:
        findings = self.findings
        if findings.overdue:
            special = {"in a case": "", "finished": " while exiting"}
            when = special.get(findings.state, f" while {findings.state}")
            seconds = round(findings.overdue, 3)
            return f"timeout: killed after {seconds:g} s{when}, with every process that it started"
        if findings.closed_our_files or (findings.state == "broken" and not self.error):
            return "crash: the process closed file descriptors that pytest needs, and was killed"
        if self.error:
            return "crash: pytest broke down in the process"
        if self.status is not None:
            return f"crash: the process {how_it_ended(self.status)}"
        if self._fatal_error is not None:
            return f"crash: the process is gone ({self._fatal_error})"
        return "crash: the process is gone"

    def evidence(self, with_output: bool = True) -> list[str]:
        """The stacks, the error and the end of the output, as paragraphs."""
        stacks = (_users_frames(self.findings.stack), self.findings.native_stacks)
        paragraphs = [*stacks, self.error.strip()[-2000:]]
        for stream, text in zip(("stdout", "stderr"), self.findings.output):
            if with_output and text.strip():
                paragraphs.append(f"End of {stream}:\n{text.rstrip()}")
        return [paragraph for paragraph in paragraphs if paragraph]

    @property
    def _fatal_error(self) -> str | None:
        match = _FATAL.search(self.findings.stack)
        return match[1] if match else None


class ProcessExit(NamedTuple):
    """The end of a worker, or of all ranks of a case. ``Worker.note_exit`` decides its kind."""

    kind: ExitKind
    postmortem: Postmortem
    worker_name: str
    finishing: Finishing | None = None
    is_unreachable: bool = False
    """Whatever the kind: whether no other worker could be started in the same way."""
    heading: str = ""
    appendix: tuple[str, ...] = ()
    """These two are for ranks: which of them this is, and what became of the others."""

    @property
    def is_death(self) -> bool:
        return self.kind in (ExitKind.DIED, ExitKind.CASE_TIMED_OUT)

    def describe(self, where: str = "", with_output: bool = True) -> str:
        is_cut_off = self.kind is ExitKind.UNREACHABLE and self.postmortem.status is None
        cause = self.heading + ("crash: its host was lost" if is_cut_off else self.postmortem.cause)
        if where:
            cause += f" ({where})"
        return "\n\n".join([cause, *self.postmortem.evidence(with_output), *self.appendix])


def _users_frames(dump: str) -> str:
    """faulthandler's dump without pytest's own frames.

    A thread that crashed comes first, and then the one that runs the test.
    """
    threads = []
    for block in dump.split("\n\n"):
        lines = [line for line in block.splitlines() if not _PLUMBING.match(line)]
        frames = [line for line in lines if line.startswith("  File ")]
        if all(map(_ONLY_WAITS.match, frames)):
            continue
        has_crashed = "Fatal Python error" in dump and lines[0].startswith("Current thread")
        runs_the_test = "/_pytest/" in block
        text = _THREAD_ID.sub("", "\n".join(lines))
        threads.append(((not has_crashed, not runs_the_test), text))
    threads.sort(key=lambda thread: thread[0])
    return "\n\n".join(text for _, text in threads)
