"""Folding the journal's lines back into runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...util.errors import CiResultsError
from ..records import Attempt, Case, Code, FixtureUse, Host, Process, Pulse, Run, RunWarning, Shard, Start, Stay
from .lines import VERSION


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
            # A case that is retried in another process starts again, perhaps on another device.
            before = state.starts.get(line["case"])
            state.starts[line["case"]] = Start(
                line["case"], before.time if before else line["time"], line["nodeid"], line["file"],
                line["line"], line["level"], line["ip"], line["env_type"], tuple(line["devices"]),
                line["worker"], line.get("quarantined", False), line.get("declared_memory"), line.get("usual"),
                tuple(line.get("logs", ())), before.earlier if before else (), line.get("since"),
            )  # fmt: skip
            return state.starts[line["case"]]
        if event == "end":
            if line["case"] not in state.cases:  # an interrupt between two writes repeats the line
                state.cases[line["case"]] = _case_from(line, state.starts.pop(line["case"]), state.run)
            return state.cases[line["case"]]
        if event == "retry":
            earlier = tuple(map(_attempt_from, line["attempts"]))
            state.starts[line["case"]] = state.starts[line["case"]]._replace(earlier=earlier, since=None, logs=())
        elif event == "pulse":
            state.run = replace(state.run, pulse=Pulse(line["time"], line["seconds_left"]))
        elif event == "code":
            state.run = replace(state.run, code=Code(line["commit"], line["changes"]))
        elif event == "warning":
            state.warnings.append(
                RunWarning(line["category"], line["message"], line["file"], line["line"], line["nodeid"])
            )
        elif event == "host":
            sharing = (tuple(line.get("memory", ())), line.get("share", 1), line.get("cpu_workers", 0))
            host = Host(line["name"], line["ip"], line["env_type"], line["platform"], tuple(line["devices"]), *sharing)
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
    process = line.get("process")
    return Run(
        line["run"], line["time"], line["utc_offset"], line["timezone"], line["label"], line["rootdir"],
        line["versions"], line["ci"], process=process and Process(process["machine"], process["pid"]),
        command=tuple(line.get("command", Run.command)), resumes=tuple(line.get("resumes", ())),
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
        line.get("peak_memory"),
        tuple(map(tuple, line.get("properties", ()))),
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
        tuple(fields.get("logs", ())),
        fields.get("crowded_out", False),
        tuple(fields.get("shared_teardowns", ())),
    )
