"""What is known of how a worker ended, in words."""

from __future__ import annotations

import re
import signal
from typing import NamedTuple

from ..protocol.watchdog import Findings
from ..results.records import Result
from ..util.text import how_it_ended

_FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)
_PLUMBING = re.compile(
    r'  File "(<string>|<frozen |.*/(_pytest|pluggy|xdist|execnet|pytest_ciresults)/)'
)
_FATAL = re.compile(r"Fatal Python error: (.*)")
_THREAD_ID = re.compile(r"(?<=hread) 0x[0-9a-f]+")
_ONLY_WAITS = re.compile(r'  File ".*/(threading|queue)\.py"')


class Postmortem(NamedTuple):
    findings: Findings = Findings()
    status: int | None = None
    """The exit status, or minus the number of a signal. None where it is not known, as over ssh."""
    error: str = ""
    """The exception that ended its pytest, as from a conftest.py that cannot be imported."""
    heading: str = ""
    appendix: tuple[str, ...] = ()
    """For one of several ranks: which it is, and what became of the others."""

    @property
    def timed_out(self) -> bool:
        return bool(self.findings.overdue)

    @property
    def is_clean_exit(self) -> bool:
        findings = self.findings
        return not (self.status or self.error or findings.overdue or _FATAL.search(findings.stack))

    @property
    def is_native_crash(self) -> bool:
        """As opposed to a kill from outside. Over ssh only the dump tells."""
        return not self.timed_out and (
            -(self.status or 0) in _FAULTS or bool(_FATAL.search(self.findings.stack))
        )

    @property
    def result(self) -> Result:
        return "timeout" if self.timed_out else "crash"

    @property
    def cause(self) -> str:
        findings = self.findings
        if findings.overdue:
            when = {"in a case": "", "finished": " while exiting"}.get(
                findings.state, f" while {findings.state}"
            )
            return f"timeout: killed after {round(findings.overdue, 3):g} s{when}, with every process that it started"
        if findings.closed_our_files or (findings.state == "broken" and not self.error):
            return "crash: the process closed file descriptors that pytest needs, and was killed"
        if self.error:
            return "crash: pytest broke down in the process"
        if self.status is None:
            fatal = _FATAL.search(findings.stack)
            return (
                f"crash: the process is gone ({fatal[1]})"
                if fatal
                else "crash: the process is gone"
            )
        return f"crash: the process {how_it_ended(self.status)}"

    def describe(self, where: str = "") -> str:
        cause = f"{self.heading}{self.cause}" + (f" ({where})" if where else "")
        return "\n\n".join([cause, *self.evidence(), *self.appendix])

    def evidence(self) -> list[str]:
        """The stack, and the end of the output."""
        parts = [_users_frames(self.findings.stack), self.error.strip()[-2000:]]
        parts += [
            f"End of {stream}:\n{text.rstrip()}"
            for stream, text in zip(("stdout", "stderr"), self.findings.output)
            if text.strip()
        ]
        return list(filter(None, parts))


def _users_frames(dump: str) -> str:
    """faulthandler's dump without pytest's own frames. The thread that runs the test comes first, not last."""
    threads = []
    for block in dump.split("\n\n"):
        lines = [line for line in block.splitlines() if not _PLUMBING.match(line)]
        if any(line.startswith("  File ") and not _ONLY_WAITS.match(line) for line in lines):
            crashed = "Fatal Python error" in dump and lines[0].startswith("Current thread")
            threads.append(
                (not crashed, "/_pytest/" not in block, _THREAD_ID.sub("", "\n".join(lines)))
            )
    return "\n\n".join(text for *_, text in sorted(threads, key=lambda thread: thread[:2]))
