"""The journal's lines: one JSON object each, as ``schemas/journal.schema.json`` defines them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from json.encoder import encode_basestring_ascii as _string
from pathlib import Path
from typing import Any

from ...util.errors import CiResultsError
from ..records import Attempt, Case, FixtureUse, Host, Run, RunWarning, Shard, Start, Stay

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
        )  # fmt: skip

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
        lines += [self.foreign(run.foreign_rows)] if run.foreign_rows else []
        lines += [] if run.selected is None else [self.selected(run.selected, run.shard)]
        lines += (self.start(case.beginning()) + self.end(case) for case in run.cases)
        lines += (*map(self.start, run.running), *map(self.warning, run.warnings))
        if run.end is not None and run.exit_status is not None:
            lines.append(self.finish(run.end, run.exit_status, run.unreached))
        return "".join(lines)

    # The next two run for every case, where json.dumps would double the plugin's cost.

    def start(self, start: Start) -> str:
        return (
            f'{{"event":"start","run":{self._run},"case":{start.sequence},"time":{start.time:.3f},'
            f'"nodeid":{_string(start.nodeid)},"line":{start.line or "null"},'
            f"{_place(start.file, start.level, start.ip, start.env_type, start.devices, start.worker)}}}\n"
        )

    def end(self, case: Case) -> str:
        extras = ""
        if case.failure_line:
            extras += f',"failure_line":{case.failure_line}'
        if case.module_fixture_seconds:
            extras += f',"module_fixture_seconds":{case.module_fixture_seconds:.3f}'
        if case.session_fixture_seconds:
            extras += f',"session_fixture_seconds":{case.session_fixture_seconds:.3f}'
        if case.fixtures:
            uses = [{"key": key, "phase": phase, "seconds": round(seconds, 4)} for key, phase, seconds in case.fixtures]
            extras += f',"fixtures":{json.dumps(uses, separators=(",", ":"))}'
        return (
            f'{{"event":"end","run":{self._run},"case":{case.sequence},"time":{case.end:.3f},'
            f'"result":"{case.result}","seconds":{case.seconds:.3f},'
            f'"attempts":[{",".join(map(_attempt, case.attempts))}]{extras}}}\n'
        )

    def _line(self, event: str, **fields: object) -> str:
        return json.dumps({"event": event, "run": self._id, **fields}, separators=(",", ":")) + "\n"


@lru_cache(maxsize=1024)
def _place(file: str, level: str, ip: str, env_type: str, devices: tuple[str, ...], worker: str) -> str:
    fields = {"file": file, "level": level, "ip": ip, "env_type": env_type, "devices": devices}
    return json.dumps({**fields, "worker": worker}, separators=(",", ":"))[1:-1]


def _attempt(attempt: Attempt) -> str:
    extras = f',"message":{_string(attempt.message)}' if attempt.message else ""
    if attempt.stay:
        extras += f',"stay":{json.dumps(attempt.stay._asdict(), separators=(",", ":"))}'
    return (
        f'{{"result":"{attempt.result}","setup":{attempt.setup:.4f},"call":{attempt.call:.4f},'
        f'"teardown":{attempt.teardown:.4f}{extras}}}'
    )


@dataclass
class _OpenRun:
    run: Run
    starts: dict[int, Start] = field(default_factory=dict)
    cases: dict[int, Case] = field(default_factory=dict)
    warnings: list[RunWarning] = field(default_factory=list)


class RunBuilder:
    """Folds a journal's lines back into runs. Unknown events and keys are ignored, so both can be added."""

    def __init__(self) -> None:
        self._runs: dict[str, _OpenRun] = {}

    def add(self, line: Mapping[str, Any]) -> Start | Case | None:
        """Take one parsed line, and return the record of a case that it tells of.

        A malformed line raises KeyError, IndexError, TypeError or ValueError.
        """
        event = line["event"]
        if event == "run":
            self._runs[line["run"]] = _OpenRun(_run_from(line))
            return None
        state = self._runs[line["run"]]
        if event == "start":
            # A case that is retried after a crash starts again, perhaps on another device.
            earlier = state.starts.get(line["case"])
            state.starts[line["case"]] = Start(
                line["case"], earlier.time if earlier else line["time"], line["nodeid"], line["file"],
                line["line"], line["level"], line["ip"], line["env_type"], tuple(line["devices"]),
                line["worker"],
            )  # fmt: skip
            return state.starts[line["case"]]
        if event == "end":
            if line["case"] not in state.cases:  # an interrupt between two writes repeats the line
                state.cases[line["case"]] = _case_from(line, state.starts.pop(line["case"]), state.run)
            return state.cases[line["case"]]
        if event == "warning":
            state.warnings.append(
                RunWarning(line["category"], line["message"], line["file"], line["line"], line["nodeid"])
            )
        elif event == "host":
            host = Host(line["name"], line["ip"], line["env_type"], line["platform"], tuple(line["devices"]))
            state.run = replace(state.run, hosts=(*state.run.hosts, host))
        elif event == "selected":
            part = line["shard"]
            shard = part and Shard(part["part"], part["parts"], part["digest"])
            state.run = replace(state.run, selected=line["count"], shard=shard)
        elif event == "foreign":
            state.run = replace(state.run, foreign_rows=state.run.foreign_rows + line["rows"])
        elif event == "finish":
            state.run = replace(
                state.run, end=line["time"], exit_status=line["exit_status"], unreached=line["unreached"]
            )
        return None

    def runs(self) -> list[Run]:
        return [
            replace(
                state.run,
                cases=tuple(state.cases[number] for number in sorted(state.cases)),
                running=tuple(state.starts.values()),
                warnings=tuple(state.warnings),
            )
            for state in self._runs.values()
        ]


def check_version(version: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise CiResultsError(
            f"the journal has format version {version}, and this release reads up to {VERSION}; "
            "upgrade pytest-ciresults"
        )


def _run_from(line: Mapping[str, Any]) -> Run:
    check_version(line["version"])
    return Run(
        line["run"], line["time"], line["utc_offset"], line["timezone"], line["label"], line["rootdir"],
        line["versions"], line["ci"],
    )  # fmt: skip


def _case_from(line: Mapping[str, Any], start: Start, run: Run) -> Case:
    uses = line.get("fixtures")
    return start.ended(
        line["time"],
        tuple(map(_attempt_from, line["attempts"])),
        line["seconds"],
        run.utc_offset,
        line.get("failure_line"),
        line.get("module_fixture_seconds", 0.0),
        line.get("session_fixture_seconds", 0.0),
        tuple(FixtureUse(each["key"], each["phase"], each["seconds"]) for each in uses) if uses else (),
    )


def _attempt_from(fields: Mapping[str, Any]) -> Attempt:
    stay = fields.get("stay")
    return Attempt(
        fields["result"],
        fields["setup"],
        fields["call"],
        fields["teardown"],
        fields.get("message", ""),
        stay and Stay(stay["ip"], tuple(stay["devices"]), stay["start"], stay["end"]),
    )
