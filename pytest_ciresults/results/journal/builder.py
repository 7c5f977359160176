"""Folding the journal's lines back into runs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from ..records import (
    Attempt,
    Case,
    Code,
    FixtureUse,
    Host,
    Inputs,
    Process,
    Pulse,
    Run,
    RunWarning,
    Shard,
    Start,
    Stay,
    make_attempt,
)
from .decoding import Line


@dataclass
class _OpenRun:
    run: Run
    starts: dict[int, Start] = field(default_factory=dict)
    cases: dict[int, Case] = field(default_factory=dict)
    warnings: list[RunWarning] = field(default_factory=list)


class RunBuilder:
    """Unknown events and keys are ignored, so both can be added."""

    def __init__(self) -> None:
        self._runs: dict[str, _OpenRun] = {}

    def add(self, line: Line) -> Start | Case | None:
        """Returns the record of the case that the line tells of. Raises KeyError if its run or case never began."""
        event = line.event
        if event == "run":
            self._runs[line.run] = _OpenRun(_run_from(line))
            return None
        state = self._runs[line.run]
        if event == "start":
            # A case that is retried in another process starts again, perhaps on another device.
            start = state.starts[line.case] = _start_from(line, state.starts.get(line.case))
            return start
        if event == "end":
            case = state.cases.get(line.case)
            if case is None:  # an interrupt between two writes repeats the line
                start = state.starts.pop(line.case)
                case = state.cases[start.sequence] = _case_from(line, start, state.run)
            return case
        if event == "retry":
            earlier = tuple(map(_attempt_from, line.attempts))
            state.starts[line.case] = state.starts[line.case]._replace(
                earlier=earlier, since=None, logs=()
            )
        elif event == "warning":
            state.warnings.append(
                RunWarning(line.category, line.message, line.file, line.line, line.nodeid)
            )
        else:
            state.run = replace(state.run, **_news_of_run(line, state.run))
        return None

    def runs(self) -> list[Run]:
        return [
            replace(
                state.run,
                cases=tuple(map(state.cases.__getitem__, sorted(state.cases))),
                running=tuple(state.starts.values()),
                warnings=tuple(state.warnings),
            )
            for state in self._runs.values()
        ]


def _run_from(line: Line) -> Run:
    return Run(
        line.run, line.time, line.utc_offset, line.timezone, line.label, line.rootdir, line.versions, line.ci,
        process=line.process and Process(line.process.machine, line.process.pid),
        command=line.command or Run.command, resumes=line.resumes,
    )  # fmt: skip


def _news_of_run(line: Line, run: Run) -> dict[str, Any]:
    if line.event == "pulse":
        return {"pulse": Pulse(line.time, line.seconds_left)}
    if line.event == "code":
        return {"code": Code(line.commit, line.changes)}
    if line.event == "inputs":
        return {"inputs": Inputs(line.options, line.selection, line.packages, line.variables)}
    if line.event == "host":
        sharing = (line.memory, line.share, line.cpu_workers)
        return {
            "hosts": (
                *run.hosts,
                Host(line.name, line.ip, line.env_type, line.platform, line.devices, *sharing),
            )
        }
    if line.event == "selected":
        shard = line.shard and Shard(line.shard.part, line.shard.parts, line.shard.digest)
        return {"selected": line.count, "shard": shard}
    if line.event == "foreign":
        return {"foreign_rows": run.foreign_rows + line.rows}
    if line.event == "finish":
        return {"end": line.time, "exit_status": line.exit_status, "unreached": line.unreached}
    return {}


# These return the first copy of what many cases have alike. Their own would double the memory of a large run.
_shared_place = lru_cache(maxsize=4096)(lambda *values: values)
_shared_time = lru_cache(maxsize=2**16)(float)


def _start_from(line: Line, before: Start | None) -> Start:
    file, level, ip, env_type, devices, worker = _shared_place(
        line.file, line.level, line.ip, line.env_type, line.devices, line.worker
    )
    return Start(
        line.case, before.time if before else line.time, line.nodeid, file, line.line, level, ip, env_type, devices,
        worker, line.quarantined, line.declared_memory, line.usual, line.logs, before.earlier if before else (),
        line.since, line.lists_first_device,
    )  # fmt: skip


def _case_from(line: Line, start: Start, run: Run) -> Case:
    fixtures = line.fixtures and tuple(
        FixtureUse(each.key, each.phase, each.seconds) for each in line.fixtures
    )
    return start.ended(
        line.time, tuple(map(_attempt_from, line.attempts)), _shared_time(line.seconds), run.utc_offset,
        line.failure_line, line.module_fixture_seconds, line.session_fixture_seconds, fixtures, line.peak_memory,
        line.properties,
    )  # fmt: skip


def _attempt_from(fields: Line) -> Attempt:
    stay = fields.stay and Stay(
        fields.stay.ip, fields.stay.devices, fields.stay.start, fields.stay.end
    )
    return make_attempt(
        fields.result, _shared_time(fields.setup), _shared_time(fields.call), _shared_time(fields.teardown),
        fields.message, stay, fields.logs, fields.crowded_out, fields.shared_teardowns, fields.place,
    )  # fmt: skip
