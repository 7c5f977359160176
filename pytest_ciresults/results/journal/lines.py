"""Writing the journal: from the records of a run to lines of JSON, as ``events`` defines them."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import msgspec

from ..records import (
    Attempt,
    Case,
    Code,
    Host,
    Inputs,
    Invocation,
    OtherHost,
    Pulse,
    Run,
    RunWarning,
    Shard,
    Start,
)
from . import events

SUFFIX = ".journal.jsonl"


def journal_path(csv_path: Path) -> Path:
    stem = csv_path.stem if csv_path.suffix.lower() == ".csv" else csv_path.name
    return csv_path.with_name(stem + SUFFIX)


def csv_path_of(journal: Path) -> Path:
    stem = journal.name.removesuffix(SUFFIX)
    names = [name for name in (f"{stem}.csv", f"{stem}.CSV", stem) if name]
    candidates = [journal.with_name(name) for name in names]
    return next((path for path in candidates if path.is_file()), candidates[0])


class JournalLines:
    """Formats the lines of one run.

    Each line names its run, because the lines of runs that append to one file interleave. The
    times of a case are rounded to milliseconds, and those of its phases and fixtures to a tenth
    of that.
    """

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    def run(self, run: Run) -> str:
        line = events.RunLine(
            run=self._run_id,
            version=events.VERSION,
            time=run.start,
            utc_offset=run.utc_offset,
            timezone=run.timezone,
            label=run.label,
            rootdir=run.rootdir,
            versions=dict(run.versions),
            ci=dict(run.ci),
            process=events.ProcessEntry(*run.process) if run.process else None,
            command=run.command,
            resumes=run.resumes,
        )
        return _encode(line)

    def code(self, code: Code) -> str:
        return _encode(events.CodeLine(self._run_id, **code._asdict()))

    def inputs(self, inputs: Inputs) -> str:
        return _encode(events.InputsLine(self._run_id, **inputs._asdict()))

    def invocation(self, invocation: Invocation) -> str:
        return _encode(events.InvocationLine(self._run_id, *invocation))

    def pulse(self, pulse: Pulse) -> str:
        return _encode(events.PulseLine(self._run_id, **pulse._asdict()))

    def host(self, host: Host) -> str:
        return _encode(events.HostLine(self._run_id, **asdict(host)))

    def selected(self, count: int, shard: Shard | None) -> str:
        entry = events.ShardEntry(**asdict(shard)) if shard else None
        return _encode(events.SelectedLine(self._run_id, count, entry))

    def warning(self, warning: RunWarning) -> str:
        return _encode(events.WarningLine(self._run_id, **asdict(warning)))

    def foreign(self, rows: int) -> str:
        return _encode(events.ForeignLine(self._run_id, rows))

    def finish(self, time: float, exit_status: int, unreached: int) -> str:
        return _encode(events.FinishLine(self._run_id, time, exit_status, unreached))

    def start(self, start: Start) -> str:
        line = events.StartLine(
            run=self._run_id,
            case=start.sequence,
            time=round(start.time, 3),
            nodeid=start.nodeid,
            line=start.line or None,
            file=start.file,
            level=start.level,
            ip=start.ip,
            env_type=start.env_type,
            devices=start.devices,
            worker=start.worker,
            quarantined=bool(start.quarantined),
            logs=start.logs,
            lists_first_device=bool(start.lists_first_device),
            stem=start.stem,
        )
        if start.other_hosts:
            line.other_hosts = _host_entries(start.other_hosts)
        if start.declared_memory is not None:
            line.declared_memory = start.declared_memory
        if start.usual is not None:
            line.usual = round(start.usual, 3)
        if start.since:
            line.since = round(start.since, 3)
        return _encode(line)

    def retry(self, start: Start) -> str:
        attempts = tuple(map(_attempt_entry, start.earlier))
        return _encode(events.RetryLine(self._run_id, start.sequence, attempts))

    def end(self, case: Case) -> str:
        line = events.EndLine(
            run=self._run_id,
            case=case.sequence,
            time=round(case.end, 3),
            result=case.result,
            seconds=round(case.seconds, 3),
            attempts=tuple(map(_attempt_entry, case.attempts)),
            failure_line=case.failure_line or None,
            properties=case.properties,
        )
        if case.module_fixture_seconds:
            line.module_fixture_seconds = round(case.module_fixture_seconds, 3)
        if case.session_fixture_seconds:
            line.session_fixture_seconds = round(case.session_fixture_seconds, 3)
        if case.peak_memory is not None:
            line.peak_memory = case.peak_memory
        if case.fixtures:
            line.fixtures = tuple(
                events.FixtureEntry(key, phase, round(seconds, 4))
                for key, phase, seconds in case.fixtures
            )
        return _encode(line)

    def so_far(self, start: Start) -> str:
        """The lines of a case that has not ended."""
        if not start.earlier:
            return self.start(start)
        lines = self.start(start._replace(since=None)) + self.retry(start)
        if start.since:
            lines += self.start(start)
        return lines

    def cases(self, run: Run) -> str:
        """The lines of its cases, whether they have ended or not, and of their warnings."""
        lines = [self.start(case.beginning()) + self.end(case) for case in run.cases]
        lines += map(self.so_far, run.running)
        lines += map(self.warning, dict.fromkeys(run.warnings))
        return "".join(lines)

    def whole(self, run: Run) -> str:
        """All the lines from which ``RunBuilder`` would make ``run``."""
        lines = [self.run(run), *map(self.host, run.hosts)]
        if run.code:
            lines.append(self.code(run.code))
        if run.inputs:
            lines.append(self.inputs(run.inputs))
        if run.invocation:
            lines.append(self.invocation(run.invocation))
        if run.foreign_rows:
            lines.append(self.foreign(run.foreign_rows))
        if run.selected is not None:
            lines.append(self.selected(run.selected, run.shard))
        lines.append(self.cases(run))
        if run.end is not None and run.exit_status is not None:
            lines.append(self.finish(run.end, run.exit_status, run.unreached))
        return "".join(lines)


def _attempt_entry(attempt: Attempt) -> events.AttemptEntry:
    entry = events.AttemptEntry(
        result=attempt.result,
        setup=round(attempt.setup, 4),
        call=round(attempt.call, 4),
        teardown=round(attempt.teardown, 4),
        message=attempt.message,
        place=attempt.place,
        shared_teardowns=attempt.shared_teardowns,
        crowded_out=bool(attempt.crowded_out),
        logs=attempt.logs,
    )
    if attempt.startup:
        entry.startup = round(attempt.startup, 4)
    if attempt.peak_memory is not None:
        entry.peak_memory = attempt.peak_memory
    if attempt.stay:
        ip, devices, start, end, other_hosts, worker = attempt.stay
        entry.stay = events.StayEntry(ip, devices, start, end, _host_entries(other_hosts), worker)
    return entry


def _host_entries(hosts: tuple[OtherHost, ...]) -> tuple[events.OtherHostEntry, ...]:
    return tuple(events.OtherHostEntry(ip, devices) for ip, devices in hosts)


def _encode(line: events.KnownLine) -> str:
    """A journal is ASCII, so that it can hold the lone surrogates of an undecodable path."""
    try:
        return msgspec.json.encode(line).decode("ascii") + "\n"
    except (UnicodeError, TypeError):
        # Only the standard encoder escapes what is not ASCII. It is several times slower.
        fields = msgspec.to_builtins(line, enc_hook=_as_builtin)
        return json.dumps(fields, separators=(",", ":")) + "\n"


def _as_builtin(value: object) -> object:
    """msgspec refuses subclasses of str and float, which another plugin may put into a report."""
    return json.loads(json.dumps(value))
