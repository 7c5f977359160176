"""What the report page's script draws. Cases are arrays, which data.js names, to keep a large page small."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..results.load import Leg, Results
from ..results.records import FAILING, RESULTS, Attempt, Case, Run, Stay
from ..results.timeline import Stretch, Timeline
from ..util.reading import MIB
from ..util.text import natural_order, storable
from .capacity import sizes_of
from .formatting import tally
from .gate import leg_problems
from .rerun import paths_of, rerun_command
from .summary import LegSummary, Summary

LOG_TAIL = 16 * 1024  # bytes; the traceback is at the end
ALL_LOGS = 8 * MIB
_STILL_RUNNING = "It was still running when the run was last heard of."


def page_data(results: Results, summary: Summary, folder: Path) -> dict[str, Any]:
    """Failing legs come first."""
    timeline, logs = Timeline(run for leg in results.legs for run in leg.runs), _Logs(folder)
    pairs = sorted(zip(results.legs, summary.legs), key=lambda pair: pair[1].status == "success")
    legs = [_LegData(leg, told, timeline, logs).whole() for leg, told in pairs]
    return {"results": RESULTS, "failing": sorted(FAILING), "legs": legs}


def origin(legs: Sequence[Leg]) -> str:
    """When, where and on which commit."""
    runs, bare = (
        [run for leg in legs for run in leg.runs],
        [case for leg in legs for case in leg.bare],
    )
    if runs:
        first = min(runs, key=lambda run: run.start)
        when = f"{datetime.fromtimestamp(first.start, timezone(timedelta(seconds=first.utc_offset))):%Y-%m-%d %H:%M %Z}"
    else:
        when = f"{min(bare, key=lambda case: case.start).start_time:%Y-%m-%d %H:%M}" if bare else ""
    hosts = {f"{host.name} ({host.env_type})" for run in runs for host in run.hosts}
    hosts = hosts or {f"{case.ip} ({case.env_type})" for leg in legs for case in leg.cases}
    commits = {
        run.commit[:12] + " with changes" * bool(run.code and run.code.changes)
        for run in runs
        if run.commit
    }
    return ", ".join(filter(None, [when, _few("on", hosts), _few("commit", commits)]))


def _few(word: str, names: Iterable[str]) -> str:
    ordered = sorted(names, key=natural_order)
    more = f" and {len(ordered) - 3} more" if len(ordered) > 3 else ""
    return f"{word} {', '.join(ordered[:3])}{more}" if ordered else ""


class _LegClock:
    """Seconds of a leg's wall time, which leaves out the pauses between its pytest calls."""

    def __init__(self, stretches: Sequence[Stretch]) -> None:
        self._starts = [start for start, _ in stretches]
        self._before = [0.0, *accumulate(end - start for start, end in stretches)]

    def __call__(self, time: float) -> float:
        index = max(bisect_right(self._starts, time) - 1, 0)
        return round(
            min(
                self._before[index] + max(time - self._starts[index], 0.0), self._before[index + 1]
            ),
            3,
        )


class _Logs:
    """The ends of failures' logs go into the page, so that it can be sent on alone."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, ALL_LOGS

    def of(self, attempt: Attempt, run: Run) -> list[dict[str, str]]:
        return [
            {
                "name": os.path.basename(path),
                "href": f"./{quote(os.fsencode(os.path.relpath(path, self._folder)))}",
                "text": self._tail(path, run.folder) if attempt.result in FAILING else "",
            }
            for path in paths_of(attempt.logs, run.folder)
        ]

    def _tail(self, path: str, results: str) -> str:
        # A journal may come from anyone's job, and must not pull other files into a page.
        real = Path(os.path.realpath(path))
        is_near = any(
            real.is_relative_to(os.path.realpath(folder)) for folder in (results, self._folder)
        )
        if self._room > 0 and is_near and real.suffix == ".log" and os.path.isfile(real):
            with suppress(OSError), open(path, "rb") as file:
                skipped = file.seek(max(file.seek(0, os.SEEK_END) - LOG_TAIL, 0))
                tail = file.read(LOG_TAIL)
                self._room -= len(tail)
                return "[...]\n" * bool(skipped) + tail.decode(errors="replace")
        return ""


class _LegData:
    def __init__(self, leg: Leg, told: LegSummary, timeline: Timeline, logs: _Logs) -> None:
        self._leg, self._told, self._timeline, self._logs = leg, told, timeline, logs
        self._runs = [replace(run, cases=(*run.cases, *_unended(run))) for run in leg.runs]
        self._clock = _LegClock(timeline.stretches(self._runs, leg.bare))
        self._lanes = {(use.host, use.device): index for index, use in enumerate(told.devices)}

    def whole(self) -> dict[str, Any]:
        leg, told = self._leg, self._told
        cases = [self._case(case, None) for case in leg.bare]
        cases += [self._case(case, run) for run in self._runs for case in run.cases]
        busy, sizes = (
            {(use.host, use.device): use.busy_seconds for use in told.devices},
            sizes_of(leg),
        )
        is_unfinished = any(run.exit_status is None or run.unreached for run in leg.runs)
        return {
            "name": storable(leg.name),
            "status": "unfinished" if is_unfinished else told.status,
            "tally": "; ".join([tally(told.counts), *leg_problems(leg)]),
            "origin": origin([leg]),
            "wall": told.wall_seconds,
            "bound": told.lower_bound_seconds,
            "coarse": bool(leg.bare),
            "lanes": [[*place, busy.get(place, 0), sizes.get(place, 0)] for place in self._lanes],
            "cases": cases,
        }

    def _lanes_of(self, ip: str, devices: Sequence[str]) -> list[int]:
        return [self._lanes.setdefault((ip, device), len(self._lanes)) for device in devices]

    def _case(self, case: Case, run: Run | None) -> list[Any]:
        start, end = self._clock(self._timeline.start(case)), self._clock(self._timeline.end(case))
        known = [
            case.test,
            RESULTS.index(case.result),
            self._lanes_of(case.ip, case.devices),
            start,
            end,
        ]
        details = self._details(case, run)
        return [*known, case.seconds, case.level, *([details] if details else [])]

    def _details(self, case: Case, run: Run | None) -> dict[str, Any]:
        """Nothing for a plain pass."""
        details: dict[str, Any] = {
            "message": case.first_failure if case.flaky else case.message,
            "quarantined": case.quarantined,
            "peak": case.peak_memory,
            "declared": case.declared_memory,
        }
        if case.failed or case.flaky:
            line = case.failure_line or case.line
            details["file"] = case.file and case.file + (f":{line}" if line else "")
            details["command"] = rerun_command(case, run, run.rootdir if run else "")
            details.update(flaky=case.flaky, unfinished=case.message == _STILL_RUNNING)
        if run and (case.failed or len(case.attempts) > 1 or case.attempts[0].logs):
            details["attempts"] = [self._attempt(each, case, run) for each in case.attempts]
        return {key: value for key, value in details.items() if value}

    def _attempt(self, attempt: Attempt, case: Case, run: Run) -> dict[str, Any]:
        stay = attempt.stay or Stay(case.ip, case.devices, case.start, case.end)
        return {
            "result": attempt.result,
            "seconds": round(attempt.seconds, 3),
            "message": attempt.message,
            "place": attempt.place,
            "crowdedOut": attempt.crowded_out,
            "lanes": self._lanes_of(stay.ip, stay.devices),
            "start": self._clock(stay.start),
            "end": self._clock(stay.end),
            "logs": self._logs.of(attempt, run),
        }


def _unended(run: Run) -> list[Case]:
    last_heard = run.last_heard if run.running else 0.0
    return [start.cut_short(last_heard, run.utc_offset, _STILL_RUNNING) for start in run.running]
