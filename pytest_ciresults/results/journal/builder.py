"""Folding the journal's lines back into runs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import cast

from ..records import (
    Attempt,
    Case,
    Code,
    FixtureUse,
    Host,
    Inputs,
    Invocation,
    OtherHost,
    Process,
    Pulse,
    Run,
    RunWarning,
    Shard,
    Start,
    Stay,
    make_attempt,
)
from . import events
from .decoding import Line

_Properties = tuple[tuple[str, str], ...]


@dataclass
class _OpenRun:
    """A run of which more lines may come. ``starts`` has its cases that have not ended."""

    run: Run
    starts: dict[int, Start] = field(default_factory=dict)
    cases: dict[int, Case] = field(default_factory=dict)
    warnings: list[RunWarning] = field(default_factory=list)


class RunBuilder:
    """Takes the lines of a journal in order, and gives the runs that they tell of.

    The lines of several runs may interleave, so each run is kept open under its id. A ``start``
    line opens a case, a ``retry`` line adds its attempts so far, and an ``end`` line closes it.
    The other events change the run's own record. Unknown events are ignored, so that a later
    release can add some.
    """

    def __init__(self) -> None:
        self._runs: dict[str, _OpenRun] = {}

    def add(self, line: Line) -> Start | Case | None:
        """Returns the record of the case that the line starts or ends.

        Raises KeyError if its run or its case never began.
        """
        if type(line) is events.RunLine:
            self._runs[line.run] = _OpenRun(_run_from(line))
            return None
        state = self._runs[line.run]
        if type(line) is events.StartLine:
            # A case that is retried in another process starts again, perhaps on another device.
            start = _start_from(line, state.starts.get(line.case))
            state.starts[line.case] = start
            return start
        if type(line) is events.EndLine:
            if line.case not in state.cases:  # an interrupt between two writes repeats the line
                start = state.starts.pop(line.case)
                state.cases[start.sequence] = _case_from(line, start, state.run)
            return state.cases[line.case]
        if type(line) is events.RetryLine:
            earlier = tuple(map(_attempt_from, line.attempts))
            start = state.starts[line.case]
            state.starts[line.case] = start._replace(earlier=earlier, since=None, logs=())
        elif type(line) is events.WarningLine:
            warning = RunWarning(line.category, line.message, line.file, line.line, line.nodeid)
            state.warnings.append(warning)
        else:
            state.run = _updated(state.run, line)
        return None

    def runs(self) -> list[Run]:
        return [
            replace(
                state.run,
                cases=tuple(state.cases[sequence] for sequence in sorted(state.cases)),
                running=tuple(state.starts.values()),
                warnings=tuple(state.warnings),
            )
            for state in self._runs.values()
        ]


def _run_from(line: events.RunLine) -> Run:
    return Run(
        id=line.run,
        start=line.time,
        utc_offset=line.utc_offset,
        timezone=line.timezone,
        label=line.label,
        rootdir=line.rootdir,
        versions=line.versions,
        ci=line.ci,
        process=Process(line.process.machine, line.process.pid) if line.process else None,
        command=line.command or Run.command,
        resumes=line.resumes,
    )


def _updated(run: Run, line: Line) -> Run:
    if isinstance(line, events.PulseLine):
        return replace(run, pulse=Pulse(line.time, line.seconds_left))
    if isinstance(line, events.CodeLine):
        return replace(run, code=Code(line.commit, line.changes))
    if isinstance(line, events.InputsLine):
        inputs = Inputs(line.options, line.selection, line.packages, line.variables)
        return replace(run, inputs=inputs)
    if isinstance(line, events.InvocationLine):
        invocation = Invocation(line.options, line.directory, line.hash_seed, line.as_module)
        return replace(run, invocation=invocation)
    if isinstance(line, events.HostLine):
        return replace(run, hosts=(*run.hosts, _host_from(line)))
    if isinstance(line, events.SelectedLine):
        shard = Shard(line.shard.part, line.shard.parts, line.shard.digest) if line.shard else None
        return replace(run, selected=line.count, shard=shard)
    if isinstance(line, events.ForeignLine):
        return replace(run, foreign_rows=run.foreign_rows + line.rows)
    if isinstance(line, events.FinishLine):
        return replace(run, end=line.time, exit_status=line.exit_status, unreached=line.unreached)
    return run


def _host_from(line: events.HostLine) -> Host:
    return Host(
        name=line.name,
        ip=line.ip,
        env_type=line.env_type,
        platform=line.platform,
        devices=line.devices,
        memory=line.memory,
        share=line.share,
        cpu_workers=line.cpu_workers,
    )


# The rest runs for every case, so it passes arguments by position, which is faster.

# Many cases have equal values. These caches give them all one copy, which halves a run's memory.
_shared_values = lru_cache(maxsize=4096)(lambda *values: values)
_shared_seconds = lru_cache(maxsize=2**16)(float)


def _start_from(line: events.StartLine, before: Start | None) -> Start:
    file, level, ip, env_type, devices, worker = _shared_values(
        line.file, line.level, line.ip, line.env_type, line.devices, line.worker
    )
    time = before.time if before else line.time
    earlier = before.earlier if before else ()
    return Start(
        line.case,
        time,
        line.nodeid,
        file,
        line.line,
        level,
        ip,
        env_type,
        devices,
        worker,
        line.quarantined,
        line.declared_memory,
        line.usual,
        line.logs,
        earlier,
        line.since,
        line.lists_first_device,
        line.stem,
        _hosts_from(line.other_hosts) if line.other_hosts else (),
    )


def _hosts_from(entries: tuple[events.OtherHostEntry, ...]) -> tuple[OtherHost, ...]:
    return tuple(OtherHost(entry.ip, entry.devices) for entry in entries)


def _case_from(line: events.EndLine, start: Start, run: Run) -> Case:
    fixtures: tuple[FixtureUse, ...] = ()
    if line.fixtures:
        fixtures = tuple(FixtureUse(use.key, use.phase, use.seconds) for use in line.fixtures)
    return start.ended(
        line.time,
        tuple(map(_attempt_from, line.attempts)),
        _shared_seconds(line.seconds),
        run.utc_offset,
        line.failure_line,
        line.module_fixture_seconds,
        line.session_fixture_seconds,
        fixtures,
        line.peak_memory,
        cast(_Properties, line.properties),  # the decoder has checked that they are pairs
    )


def _attempt_from(entry: events.AttemptEntry) -> Attempt:
    stay = None
    if entry.stay:
        where = entry.stay
        other_hosts = _hosts_from(where.other_hosts)
        stay = Stay(where.ip, where.devices, where.start, where.end, other_hosts, where.worker)
    return make_attempt(
        entry.result,
        _shared_seconds(entry.setup),
        _shared_seconds(entry.call),
        _shared_seconds(entry.teardown),
        entry.message,
        stay,
        entry.logs,
        entry.crowded_out,
        entry.shared_teardowns,
        entry.place,
        entry.peak_memory,
        entry.startup,
    )
