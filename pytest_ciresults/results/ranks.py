"""Making one run of the runs of a launcher's ranks."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from .journal.builder import RunBuilder
from .journal.decoding import Line
from .records import Attempt, Case, Run, RunWarning, Start

_NO_TESTS = 5  # pytest's exit status
_ECHO = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|Broken pipe"
    r"|\b(DistNetworkError|ConnectionResetError|BrokenPipeError|EOFError)\b"
)


def is_echo(message: str) -> bool:
    """Whether a failure only says that another rank has gone."""
    return bool(_ECHO.search(message))


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as ``rank 1`` or ``ranks 0, 2-7``."""
    numbers = sorted(ranks)
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1][1:] = [number]
        else:
            spans.append([number])
    return f"rank{'s' * (len(numbers) > 1)} {', '.join('-'.join(map(str, span)) for span in spans)}"


@dataclass
class JointCase:
    """One case, as far as each rank has got with it."""

    sequence: int
    starts: dict[int, Start] = field(default_factory=dict)
    ends: dict[int, Case] = field(default_factory=dict)
    has_row: bool = False

    @property
    def start(self) -> Start:
        devices = dict.fromkeys(
            device for _, start in sorted(self.starts.items()) for device in start.devices
        )
        return next(iter(self.starts.values()))._replace(
            sequence=self.sequence, devices=tuple(devices)
        )

    def is_decided(self, working: Collection[int]) -> bool:
        """``working`` are the ranks that may yet run it. A failure on one rank cannot be undone by the others."""
        return (
            self.has_row
            or self.ends.keys() >= set(working)
            or any(each.failed for each in self.ends.values())
        )

    def as_one(self, dead: Collection[int], utc_offset: int, names_ranks: bool) -> Case:
        """The result of the worst rank, with the devices of all and the time of the slowest."""
        start, ends = self.start, dict(self.ends)
        end = max((each.end for each in ends.values()), default=start.time)
        for rank in set(dead).intersection(self.starts).difference(ends):
            ends[rank] = start.ended(
                end, (Attempt("crash", message="crash: the process is gone"),), 0.0, utc_offset
            )
        leader = min(
            ends,
            key=lambda rank: (_badness(ends[rank]), ends[rank].failed and ends[rank].end, rank),
        )
        case, seconds = ends[leader], max(each.seconds for each in ends.values())
        attempts = [
            replace(each, stay=each.stay and each.stay._replace(ip=start.ip, devices=start.devices))
            for each in case.attempts
        ]
        attempts[-1] = replace(attempts[-1], call=attempts[-1].call + seconds - case.seconds)
        if case.failed and names_ranks:
            attempts[-1] = replace(attempts[-1], message=_naming_ranks(leader, ends))
        fixtures = (case.module_fixture_seconds, case.session_fixture_seconds, case.fixtures)
        return start.ended(
            max(end, start.time),
            tuple(attempts),
            seconds,
            utc_offset,
            case.failure_line,
            *fixtures,
            case.peak_memory,
            case.properties,
        )


def _badness(case: Case) -> int:
    """The worst has the lowest. A case that some ranks skip has run on the others."""
    if case.failed:  # a launcher interrupts the other ranks when one fails
        return 2 if case.result == "interrupted" else int(is_echo(case.message))
    return 3 if case.flaky else 4 + ("xfail", "xpass", "pass", "skip").index(case.result)


def _naming_ranks(leader: int, ends: Mapping[int, Case]) -> str:
    message = ends[leader].message
    alike = [rank for rank, case in ends.items() if case.failed and case.message == message]
    others = [rank for rank, case in ends.items() if case.failed and rank not in alike]
    skippers = [rank for rank, case in ends.items() if case.result == "skip"]
    paragraphs = [f"{name_ranks(alike)}: {message}"]
    if others:
        paragraphs.append(f"Then it failed on {name_ranks(others)}.")
    if skippers:
        paragraphs.append(
            f"The ranks disagreed: {name_ranks(skippers)} skipped it, and may have been waited for."
        )
    return "\n\n".join(paragraphs)


class JointRun:
    """Folds the journal lines of all ranks, in which each rank's number is the id of its run."""

    def __init__(self) -> None:
        self.cases: list[JointCase] = []
        self.joined: set[int] = set()
        self.finished: set[int] = set()
        self.utc_offset = 0
        """That of the first rank."""
        self._builder = RunBuilder()
        self._by_name: dict[tuple[str, int], JointCase] = {}
        self._by_number: dict[tuple[int, int], JointCase] = {}
        self._occurrences: Counter[tuple[int, str]] = Counter()

    def add(self, line: Line) -> None:
        rank, record = int(line.run), self._builder.add(line)
        if not self.joined:
            self.utc_offset = line.utc_offset
        self.joined.add(rank)
        if isinstance(record, Start):
            self._begin(rank, record)
        elif isinstance(record, Case):
            self.case_of(rank, record.sequence).ends[rank] = record
        elif line.event == "finish":
            self.finished.add(rank)

    def case_of(self, rank: int, sequence: int) -> JointCase:
        return self._by_number[rank, sequence]

    def dead(self, working: Collection[int]) -> set[int]:
        return self.joined.difference(self.finished, working)

    def _begin(self, rank: int, start: Start) -> None:
        if (rank, start.sequence) not in self._by_number:
            self._occurrences[rank, start.nodeid] += 1  # two cases can share a node id
            name = start.nodeid, self._occurrences[rank, start.nodeid]
            if name not in self._by_name:
                self._by_name[name] = JointCase(len(self.cases))
                self.cases.append(self._by_name[name])
            self._by_number[rank, start.sequence] = self._by_name[name]
        self.case_of(rank, start.sequence).starts[rank] = start._replace(earlier=(), since=None)

    def as_one(self, run_id: str, working: Collection[int], missing: Collection[int]) -> Run:
        """It has finished only if every rank has. ``missing`` are the ranks that should have joined, and have not."""
        runs, dead = self._builder.runs(), self.dead(working)
        decided = [
            case
            for case in self.cases
            if case.is_decided(working) and (case.ends or case.starts.keys() & dead)
        ]
        with_rows = {case.sequence for case in decided}
        losses = [f"{name_ranks(dead)} ended before pytest did"] if dead else []
        losses += [f"{name_ranks(missing)} never reported"] if missing and not working else []
        idle = [int(run.id) for run in runs if run.exit_status == _NO_TESTS] if self.cases else []
        remarks = losses + [f"{name_ranks(idle)} collected no case"] * bool(idle)
        warnings = [RunWarning("PytestWarning", remark, "ciresults") for remark in remarks]
        run = replace(
            runs[0],
            id=run_id,
            hosts=tuple(dict.fromkeys(host for run in runs for host in run.hosts)),
            selected=max((run.selected for run in runs if run.selected is not None), default=None),
            shard=next((run.shard for run in runs if run.shard), None),
            cases=tuple(
                case.as_one(dead, self.utc_offset, len(self.joined) + len(missing) > 1)
                for case in decided
            ),
            running=tuple(case.start for case in self.cases if case.sequence not in with_rows),
            warnings=tuple(
                dict.fromkeys([*warnings, *(each for run in runs for each in run.warnings)])
            ),
        )
        if working or losses:
            return replace(run, end=None, exit_status=None, unreached=0)
        # Any other status says more than that of a failed test.
        statuses = (1 if int(run.id) in idle else run.exit_status or 0 for run in runs)
        status = max(statuses, key=lambda status: (status not in (0, 1), abs(status)))
        end, unreached = max(run.end or 0.0 for run in runs), max(run.unreached for run in runs)
        return replace(run, end=end, exit_status=status, unreached=unreached)
