"""Making one run of the runs of a launcher's ranks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .journal.builder import RunBuilder
from .journal.decoding import Line
from .journal.events import FinishLine, RunLine
from .rank_results import RankResult, leading_rank, name_ranks
from .records import Attempt, Case, Run, RunWarning, Start

_NO_TESTS = 5  # pytest's exit status


@dataclass
class JointCase:
    """One case, as far as each rank has got with it. ``starts`` and ``ends`` are by rank."""

    sequence: int
    starts: dict[int, Start] = field(default_factory=dict)
    ends: dict[int, Case] = field(default_factory=dict)
    has_row: bool = False

    @property
    def start(self) -> Start:
        """That of the rank that began first, with the devices of all."""
        first = next(iter(self.starts.values()))
        devices = [device for rank in sorted(self.starts) for device in self.starts[rank].devices]
        return first._replace(sequence=self.sequence, devices=tuple(dict.fromkeys(devices)))

    def is_decided(self, working: Collection[int]) -> bool:
        """``working`` are the ranks that may yet run it. They cannot undo another's failure."""
        return (
            self.has_row
            or self.ends.keys() >= set(working)
            or any(case.failed for case in self.ends.values())
        )

    def as_one(self, dead: Collection[int], utc_offset: int, names_ranks: bool) -> Case:
        """The result of the leading rank, with the devices of all and the time of the slowest."""
        start = self.start
        ends = dict(self.ends)
        end = max((case.end for case in ends.values()), default=start.time)
        for rank in set(dead).intersection(self.starts).difference(ends):
            crash = Attempt("crash", message="crash: the process is gone")
            ends[rank] = start.ended(end, (crash,), 0.0, utc_offset)
        leader = leading_rank(
            RankResult(rank, case.result, case.message, failed_at=case.end, is_flaky=case.flaky)
            for rank, case in ends.items()
        )
        case = ends[leader]
        seconds = max(other.seconds for other in ends.values())
        attempts = [_on_devices_of(start, attempt) for attempt in case.attempts]
        attempts[-1] = replace(attempts[-1], call=attempts[-1].call + seconds - case.seconds)
        if case.failed and names_ranks:
            attempts[-1] = replace(attempts[-1], message=_naming_ranks(leader, ends))
        return start.ended(
            time=max(end, start.time),
            attempts=tuple(attempts),
            seconds=seconds,
            utc_offset=utc_offset,
            failure_line=case.failure_line,
            module_fixture_seconds=case.module_fixture_seconds,
            session_fixture_seconds=case.session_fixture_seconds,
            fixtures=case.fixtures,
            peak_memory=case.peak_memory,
            properties=case.properties,
        )


def _on_devices_of(start: Start, attempt: Attempt) -> Attempt:
    if attempt.stay is None:
        return attempt
    return replace(attempt, stay=attempt.stay._replace(ip=start.ip, devices=start.devices))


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
    """Folds the journal lines of all ranks into one run.

    In those lines, a rank's number is the id of its run. Each rank numbers its own cases, and
    ranks may run different ones. So cases are matched by node id, and by how often the rank has
    run that node id before.

    Attributes:
        cases: In the order in which the first rank to reach each began it.
        joined: The ranks that have written a line.
        finished: The ranks that have written their ``finish`` line.
        utc_offset: That of the first rank to join.
    """

    def __init__(self) -> None:
        self.cases: list[JointCase] = []
        self.joined: set[int] = set()
        self.finished: set[int] = set()
        self.utc_offset = 0
        self._builder = RunBuilder()
        self._by_name: dict[tuple[str, int], JointCase] = {}  # by node id and occurrence
        self._by_number: dict[tuple[int, int], JointCase] = {}  # by rank and its own sequence
        self._occurrences: Counter[tuple[int, str]] = Counter()  # by rank and node id

    def add(self, line: Line) -> None:
        rank = int(line.run)
        record = self._builder.add(line)
        if isinstance(line, RunLine) and not self.joined:
            self.utc_offset = line.utc_offset
        self.joined.add(rank)
        if isinstance(record, Start):
            self._begin(rank, record)
        elif isinstance(record, Case):
            self.case_of(rank, record.sequence).ends[rank] = record
        elif isinstance(line, FinishLine):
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
        """It has finished only if every rank has. ``missing`` are the ranks that never joined."""
        runs = self._builder.runs()
        dead = self.dead(working)
        idle = [int(run.id) for run in runs if self.cases and run.exit_status == _NO_TESTS]

        remarks = []
        if dead:
            remarks.append(f"{name_ranks(dead)} ended before pytest did")
        if missing and not working:
            remarks.append(f"{name_ranks(missing)} never reported")
        if idle:
            remarks.append(f"{name_ranks(idle)} collected no case")
        warnings = [RunWarning("PytestWarning", remark, "ciresults") for remark in remarks]
        warnings += [warning for run in runs for warning in run.warnings]

        names_ranks = len(self.joined) + len(missing) > 1
        ended = []
        running = []
        for case in self.cases:
            if case.is_decided(working) and (case.ends or case.starts.keys() & dead):
                ended.append(case.as_one(dead, self.utc_offset, names_ranks))
            else:
                running.append(case.start)

        joint = replace(
            runs[0],
            id=run_id,
            hosts=tuple(dict.fromkeys(host for run in runs for host in run.hosts)),
            selected=max((run.selected for run in runs if run.selected is not None), default=None),
            shard=next((run.shard for run in runs if run.shard), None),
            cases=tuple(ended),
            running=tuple(running),
            warnings=tuple(dict.fromkeys(warnings)),
        )
        if working or dead or missing:
            return replace(joint, end=None, exit_status=None, unreached=0)
        return replace(
            joint,
            end=max(run.end or 0.0 for run in runs),
            exit_status=_joint_status(runs, idle),
            unreached=max(run.unreached for run in runs),
        )


def _joint_status(runs: Sequence[Run], idle: Collection[int]) -> int:
    """A rank that collected nothing, while others did, fails the run."""
    statuses = [1 if int(run.id) in idle else run.exit_status or 0 for run in runs]
    # Any other status says more than that of a failed test.
    return max(statuses, key=lambda status: (status not in (0, 1), abs(status)))
