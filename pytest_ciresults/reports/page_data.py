"""What the report page's script draws.

Cases are arrays, whose fields data.js names, to keep a large page small.
"""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..results.load import Leg, Results
from ..results.records import (
    FAILING,
    REMARK,
    RESULTS,
    STILL_RUNNING,
    Attempt,
    Case,
    Run,
    Stay,
    places_of,
)
from ..results.timeline import Stretch, Timeline
from ..util.reading import MIB
from ..util.text import natural_order, storable, without_escapes
from .capacity import sizes_of
from .formatting import tally
from .gate import leg_problems
from .rerun import failed_stay, paths_of, rerun_command
from .summary import LegSummary, Summary

LOG_TAIL = 16 * 1024  # bytes; the traceback is at the end
ALL_LOGS = 8 * MIB


def page_data(results: Results, summary: Summary, folder: Path) -> dict[str, Any]:
    """Failing legs come first."""
    timeline = Timeline(run for leg in results.legs for run in leg.runs)
    logs = _Logs(folder)
    pairs = sorted(zip(results.legs, summary.legs), key=lambda pair: pair[1].status == "success")
    legs = [_LegData(leg, leg_summary, timeline, logs).whole() for leg, leg_summary in pairs]
    return {"results": RESULTS, "failing": sorted(FAILING), "legs": legs}


def remarks(results: Results) -> list[str]:
    """What has gone wrong with the runs themselves, such as a device that was retired."""
    is_matrix = len(results.legs) > 1
    texts = (
        f"{leg.name}: {warning.message}" if is_matrix else warning.message
        for leg in results.legs
        for run in leg.runs
        for warning in run.warnings
        if warning.file == REMARK
    )
    # Those about single cases can be many, and must not crowd out the others.
    return sorted(dict.fromkeys(texts), key=lambda text: "::" in text)


def origin(legs: Sequence[Leg]) -> str:
    """When, where and on which commit."""
    runs = [run for leg in legs for run in leg.runs]
    hosts = {f"{host.name} ({host.env_type})" for run in runs for host in run.hosts}
    if not hosts:
        hosts = {f"{case.ip} ({case.env_type})" for leg in legs for case in leg.cases}
    commits = set()
    for run in runs:
        if run.commit:
            changes = " with changes" if run.code and run.code.changes else ""
            commits.add(run.commit[:12] + changes)
    parts = [_first_start(runs, legs), _few("on", hosts), _few("commit", commits)]
    return ", ".join(filter(None, parts))


def _first_start(runs: Sequence[Run], legs: Sequence[Leg]) -> str:
    if runs:
        first_run = min(runs, key=lambda run: run.start)
        zone = timezone(timedelta(seconds=first_run.utc_offset))
        return f"{datetime.fromtimestamp(first_run.start, zone):%Y-%m-%d %H:%M %Z}"
    if bare := [case for leg in legs for case in leg.bare]:
        first_case = min(bare, key=lambda case: case.start)
        return f"{first_case.start_time:%Y-%m-%d %H:%M}"
    return ""


def _few(word: str, names: Iterable[str]) -> str:
    ordered = sorted(names, key=natural_order)
    more = f" and {len(ordered) - 3} more" if len(ordered) > 3 else ""
    return f"{word} {', '.join(ordered[:3])}{more}" if ordered else ""


class _LegClock:
    """Turns a time into seconds of a leg's wall time, without the pauses between pytest calls.

    The stretches in which cases ran are laid end to end. ``_starts`` has the time at which each
    began, and ``_before`` the length of all those before it. A time within a pause maps to the end
    of the stretch before the pause.
    """

    def __init__(self, stretches: Sequence[Stretch]) -> None:
        self._starts = [start for start, _ in stretches]
        self._before = [0.0, *accumulate(end - start for start, end in stretches)]

    def __call__(self, time: float) -> float:
        index = max(bisect_right(self._starts, time) - 1, 0)
        into_stretch = max(time - self._starts[index], 0.0)
        end_of_stretch = self._before[index + 1]
        return round(min(self._before[index] + into_stretch, end_of_stretch), 3)


class _Logs:
    """The ends of failures' logs go into the page, so that it can be sent on alone.

    ``_folder`` is where the page will lie. Once ``_bytes_left`` are spent, logs are only linked.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes_left = ALL_LOGS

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
        if self._bytes_left > 0 and is_near and real.suffix == ".log" and os.path.isfile(real):
            with suppress(OSError), open(path, "rb") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - LOG_TAIL, 0))
                tail = file.read(LOG_TAIL)
                self._bytes_left -= len(tail)
                text = without_escapes(tail.decode(errors="replace"))
                return f"[...]\n{text}" if size > LOG_TAIL else text
        return ""


class _LegData:
    """One leg's part of the page.

    ``_clock`` gives the position of a time on the timeline. ``_lanes`` numbers the timeline's rows
    by host and device: first the summary's devices, then any other that a case turns out to have
    used. So the lanes are complete only after all cases have been converted.
    """

    def __init__(self, leg: Leg, summary: LegSummary, timeline: Timeline, logs: _Logs) -> None:
        self._leg = leg
        self._summary = summary
        self._timeline = timeline
        self._logs = logs
        self._bare = _in_sequence(leg.bare)
        self._clock = _LegClock(timeline.stretches(leg.runs, self._bare))
        self._lanes = {(use.host, use.device): index for index, use in enumerate(summary.devices)}

    def whole(self) -> dict[str, Any]:
        leg = self._leg
        summary = self._summary
        cases = [self._case(case, None) for case in self._bare]
        cases += [self._case(case, run) for run in leg.runs for case in (*run.cases, *run.unended)]
        busy = {(use.host, use.device): use.busy_seconds for use in summary.devices}
        sizes = sizes_of(leg)
        status: str = summary.status if cases else "empty"
        if any(run.exit_status is None or run.unreached for run in leg.runs):
            status = "unfinished"
        return {
            "name": storable(leg.name),
            "status": status,
            "fails": summary.status == "failure",
            "tally": "; ".join([tally(summary.counts), *leg_problems(leg)]),
            "origin": origin([leg]),
            "wall": summary.wall_seconds,
            "bound": summary.lower_bound_seconds,
            "lanes": [[*place, busy.get(place, 0), sizes.get(place, 0)] for place in self._lanes],
            "cases": cases,
        }

    def _lanes_of(self, holder: Case | Stay) -> list[int]:
        return [self._lanes.setdefault(place, len(self._lanes)) for place in places_of(holder)]

    def _case(self, case: Case, run: Run | None) -> list[Any]:
        fields: list[Any] = [
            case.test,
            RESULTS.index(case.result),
            self._lanes_of(failed_stay(case) if case.flaky else case),
            self._clock(self._timeline.start(case)),
            self._clock(self._timeline.end(case)),
            case.seconds,
            case.level,
        ]
        if details := self._details(case, run):
            fields.append(details)
        return fields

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
            details["file"] = f"{case.file}:{line}" if case.file and line else case.file
            details["command"] = rerun_command(case, run, run.rootdir if run else "")
            details["flaky"] = case.flaky
            details["unfinished"] = case.message == STILL_RUNNING
        if run and (case.failed or len(case.attempts) > 1 or case.attempts[0].logs):
            details["attempts"] = [self._attempt(attempt, case, run) for attempt in case.attempts]
        return {key: value for key, value in details.items() if value}

    def _attempt(self, attempt: Attempt, case: Case, run: Run) -> dict[str, Any]:
        stay = attempt.stay or case.stays[0]
        return {
            "result": attempt.result,
            "seconds": round(attempt.seconds - attempt.startup, 3),
            "startup": round(attempt.startup, 3),
            "peak": attempt.peak_memory,
            "message": attempt.message,
            "place": attempt.place,
            "crowdedOut": attempt.crowded_out,
            "lanes": self._lanes_of(stay),
            "start": self._clock(stay.start),
            "end": self._clock(stay.end),
            "logs": self._logs.of(attempt, run),
        }


def _in_sequence(bare: Sequence[Case]) -> list[Case]:
    """Times are cut to whole seconds, so a case begins where its device's last one has ended."""
    free: dict[tuple[str, str], float] = {}
    cases = []
    for case in sorted(bare, key=attrgetter("start", "sequence")):
        places = places_of(case)
        start = max(case.start, *(free.get(place, 0.0) for place in places))
        if 0 < start - case.start < 1:  # if it is more, they have shared the device
            case = replace(case, start=start)
        free.update(dict.fromkeys(places, case.start + case.seconds))
        cases.append(case)
    return cases
