"""The run as one page that works offline. Its script draws the timeline and the table of cases."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..results.legs import Results
from ..results.records import FAILING, RESULTS, Case, Run
from ..results.timeline import Timeline
from ..util.text import storable
from . import wording
from .capacity import sizes_of
from .rerun import paths_of, rerun_command
from .summary import Summary
from .words import duration

_PAGE = Path(__file__).with_name("page")


def as_html(results: Results, summary: Summary, folder: Path) -> str:
    """``folder`` is where the page will lie. Its links to logs start there."""
    facts = {"summary": summary, "wording": wording, "duration": duration, "data": _data(results, summary, folder)}
    return render_page("page", ("data", "memory", "timeline", "cases"), **facts)


def render_page(template: str, scripts: Sequence[str], **facts: object) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.get_template(f"{template}.html").render(
        style=(_PAGE / "page.css").read_text(encoding="utf-8"),
        scripts=[(_PAGE / f"{name}.js").read_text(encoding="utf-8") for name in ("dom", *scripts)],
        **facts,
    )
    return storable(page)


def _data(results: Results, summary: Summary, folder: Path) -> dict[str, Any]:
    """Cases as arrays, which data.js names, with places and legs by number to keep a large page small."""
    timeline = Timeline(run for leg in results.legs for run in leg.runs)
    zero = min(map(timeline.start, results.cases), default=0.0)
    legs, cases = [], []
    for number, (leg, told) in enumerate(zip(results.legs, summary.legs)):
        runs = {id(case): run for run in leg.runs for case in run.cases}
        sizes = sizes_of(leg)
        lanes = {(use.host, use.device): index for index, use in enumerate(told.devices)}
        legs.append(
            {
                "name": leg.name,
                "bound": told.lower_bound_seconds,
                "coarse": any(case.utc_offset is None for case in leg.cases),
                "lanes": [
                    [use.host, use.device, use.busy_seconds, sizes.get((use.host, use.device), 0)]
                    for use in told.devices
                ],
            }
        )
        cases += [
            [
                case.test, RESULTS.index(case.result), number, [lanes[case.ip, each] for each in case.devices],
                round(timeline.start(case) - zero, 3), round(timeline.end(case) - zero, 3), case.seconds, case.level,
                case.first_failure if case.flaky else case.message, int(case.flaky),
                *_details(case, runs.get(id(case)), folder),
            ]
            for case in leg.cases
        ]  # fmt: skip
    return {"results": RESULTS, "failing": sorted(FAILING), "legs": legs, "cases": cases}


def _details(case: Case, run: Run | None, folder: Path) -> list[dict[str, Any]]:
    """Nothing for a plain pass."""
    logs = paths_of((path for attempt in case.attempts for path in attempt.logs), run.folder) if run else ()
    command = rerun_command(case, run, run.rootdir if run else "") if case.failed or case.flaky else ""
    links = [f"./{quote(os.fsencode(os.path.relpath(path, folder)))}" for path in logs]
    details = {"quarantined": case.quarantined, "command": command, "logs": links}
    details.update(peak=case.peak_memory, declared=case.declared_memory)
    return [known] if (known := {key: value for key, value in details.items() if value}) else []
