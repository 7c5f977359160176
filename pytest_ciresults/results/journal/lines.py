"""Writing the journal's lines: one JSON object each, as ``schemas/journal.schema.json`` defines them."""

from __future__ import annotations

import json
from dataclasses import asdict
from functools import lru_cache
from json.encoder import encode_basestring_ascii as _string
from pathlib import Path

from ..records import Attempt, Case, Code, Host, Inputs, Pulse, Run, RunWarning, Shard, Start

VERSION = 1
SUFFIX = ".journal.jsonl"


def journal_path(csv_path: Path) -> Path:
    stem = csv_path.stem if csv_path.suffix.lower() == ".csv" else csv_path.name
    return csv_path.with_name(stem + SUFFIX)


def csv_path_of(journal: Path) -> Path:
    stem = journal.name.removesuffix(SUFFIX)
    beside = [journal.with_name(stem + suffix) for suffix in (".csv", ".CSV", "") if stem + suffix]
    return next((path for path in beside if path.is_file()), beside[0])


class JournalLines:
    """Formats the lines of one run. Each names its run, as runs that append to one file interleave."""

    def __init__(self, run_id: str) -> None:
        self._id = run_id
        self._run = _string(run_id)

    def run(self, run: Run) -> str:
        return self._line(
            "run", version=VERSION, time=run.start, utc_offset=run.utc_offset, timezone=run.timezone,
            label=run.label, rootdir=run.rootdir, versions=dict(run.versions), ci=dict(run.ci),
            process=run.process and run.process._asdict(), command=run.command, resumes=run.resumes,
        )  # fmt: skip

    def code(self, code: Code) -> str:
        return self._line("code", **code._asdict())

    def inputs(self, inputs: Inputs) -> str:
        return self._line("inputs", **inputs._asdict())

    def pulse(self, pulse: Pulse) -> str:
        return self._line("pulse", **pulse._asdict())

    def retry(self, start: Start) -> str:
        attempts = ",".join(map(_attempt, start.earlier))
        return f'{{"event":"retry","run":{self._run},"case":{start.sequence},"attempts":[{attempts}]}}\n'

    def so_far(self, start: Start) -> str:
        """The lines of a case that has not ended."""
        if not start.earlier:
            return self.start(start)
        return (
            self.start(start._replace(since=None))
            + self.retry(start)
            + self.start(start) * bool(start.since)
        )

    def host(self, host: Host) -> str:
        return self._line("host", **asdict(host))

    def selected(self, count: int, shard: Shard | None) -> str:
        return self._line("selected", count=count, shard=shard and asdict(shard))

    def warning(self, warning: RunWarning) -> str:
        return self._line("warning", **asdict(warning))

    def foreign(self, rows: int) -> str:
        return self._line("foreign", rows=rows)

    def finish(self, time: float, exit_status: int, unreached: int) -> str:
        return self._line("finish", time=time, exit_status=exit_status, unreached=unreached)

    def whole(self, run: Run) -> str:
        """All the lines from which ``RunBuilder`` would make ``run``."""
        lines = [self.run(run), *map(self.host, run.hosts)]
        lines += [self.code(run.code)] if run.code else []
        lines += [self.inputs(run.inputs)] if run.inputs else []
        lines += [self.foreign(run.foreign_rows)] if run.foreign_rows else []
        lines += [] if run.selected is None else [self.selected(run.selected, run.shard)]
        lines.append(self.cases(run))
        if run.end is not None and run.exit_status is not None:
            lines.append(self.finish(run.end, run.exit_status, run.unreached))
        return "".join(lines)

    def cases(self, run: Run) -> str:
        """The lines of its cases, whether they have ended or not, and of their warnings."""
        ended = (self.start(case.beginning()) + self.end(case) for case in run.cases)
        return "".join(
            [
                *ended,
                *map(self.so_far, run.running),
                *map(self.warning, dict.fromkeys(run.warnings)),
            ]
        )

    # The next two run for every case, where json.dumps would double the plugin's cost.

    def start(self, start: Start) -> str:
        extras = ',"quarantined":true' if start.quarantined else ""
        if start.declared_memory is not None:
            extras += f',"declared_memory":{start.declared_memory}'
        if start.usual is not None:
            extras += f',"usual":{start.usual:.3f}'
        if start.logs:
            extras += _logs(start.logs)
        if start.lists_first_device:
            extras += ',"lists_first_device":true'
        if start.since:
            extras += f',"since":{start.since:.3f}'
        return (
            f'{{"event":"start","run":{self._run},"case":{start.sequence},"time":{start.time:.3f},'
            f'"nodeid":{_string(start.nodeid)},"line":{start.line or "null"},'
            f"{_place(start.file, start.level, start.ip, start.env_type, start.devices, start.worker)}{extras}}}\n"
        )

    def end(self, case: Case) -> str:
        extras = ""
        if case.failure_line:
            extras += f',"failure_line":{case.failure_line}'
        if case.module_fixture_seconds:
            extras += f',"module_fixture_seconds":{case.module_fixture_seconds:.3f}'
        if case.session_fixture_seconds:
            extras += f',"session_fixture_seconds":{case.session_fixture_seconds:.3f}'
        if case.peak_memory is not None:
            extras += f',"peak_memory":{case.peak_memory}'
        if case.properties:
            extras += f',"properties":{json.dumps(case.properties)}'
        if case.fixtures:
            uses = [
                {"key": key, "phase": phase, "seconds": round(seconds, 4)}
                for key, phase, seconds in case.fixtures
            ]
            extras += f',"fixtures":{json.dumps(uses, separators=(",", ":"))}'
        return (
            f'{{"event":"end","run":{self._run},"case":{case.sequence},"time":{case.end:.3f},'
            f'"result":"{case.result}","seconds":{case.seconds:.3f},'
            f'"attempts":[{",".join(map(_attempt, case.attempts))}]{extras}}}\n'
        )

    def _line(self, event: str, **fields: object) -> str:
        return json.dumps({"event": event, "run": self._id, **fields}, separators=(",", ":")) + "\n"


@lru_cache(maxsize=1024)
def _place(
    file: str, level: str, ip: str, env_type: str, devices: tuple[str, ...], worker: str
) -> str:
    fields = {"file": file, "level": level, "ip": ip, "env_type": env_type, "devices": devices}
    return json.dumps({**fields, "worker": worker}, separators=(",", ":"))[1:-1]


def _logs(paths: tuple[str, ...]) -> str:
    return f',"logs":[{",".join(map(_string, paths))}]'


def _attempt(attempt: Attempt) -> str:
    extras = f',"message":{_string(attempt.message)}' if attempt.message else ""
    if attempt.place:
        extras += f',"place":{_string(attempt.place)}'
    if attempt.shared_teardowns:
        extras += f',"shared_teardowns":{json.dumps(attempt.shared_teardowns)}'
    if attempt.crowded_out:
        extras += ',"crowded_out":true'
    if attempt.logs:
        extras += _logs(attempt.logs)
    if attempt.stay:
        extras += f',"stay":{json.dumps(attempt.stay._asdict(), separators=(",", ":"))}'
    return (
        f'{{"result":"{attempt.result}","setup":{attempt.setup:.4f},"call":{attempt.call:.4f},'
        f'"teardown":{attempt.teardown:.4f}{extras}}}'
    )
