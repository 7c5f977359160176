"""The trends page: what needs a person today, and every case's history."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from ...results.trends.records import Broken, Trends
from ...util.text import counted, natural_order
from ..formatting import exact_duration
from ..html import render_page
from ..tables import Link
from . import wording
from .wording import device_name, run_name, when

MOST_BREAKS = 5  # lines; the older breaks share one more


def trends_as_html(trends: Trends) -> str:
    retired = {leg.name for leg in trends.legs if leg.is_retired}
    lines = (*_of_machines(trends), *_of_breaks(trends, retired), *_of_flaky(trends))
    today = [line for line in lines if line.view.get("leg") not in retired]
    verdicts = {0: "Nothing needs", 1: "1 thing needs"}
    verdict = verdicts.get(len(today), f"{len(today)} things need")
    return render_page(
        "trends",
        ("strips", "histories"),
        data=_data(trends),
        headline=wording.headline(trends),
        verdict=f"{verdict} a person today",
        today=today,
        besides=list(_besides(trends)),
        notes=trends.notes,
        tables=wording.tables(trends),
    )


def _in_leg(trends: Trends, leg: str) -> str:
    return f", in {leg}" if len(trends.legs) > 1 else ""


def _of_machines(trends: Trends) -> Iterator[Link]:
    for runs in trends.bad_runs:
        if not runs.is_over:
            text = f"{runs.share:.0%} of all attempts fail since {when(runs.first_bad)}"
            yield wording.to_runs(text + _in_leg(trends, runs.leg), runs)
    for sick in trends.devices:
        if not sick.is_over:
            name = wording.machine(sick.host, sick.device)
            text = f"The {name} {wording.symptom(sick)} since {sick.first_bad.date[:10]}"
            yield wording.to_device(text + _in_leg(trends, sick.leg), sick)
    latest = {leg.name: leg.runs[-1] for leg in trends.legs}
    for doubt in trends.unclear:
        if not doubt.test and doubt.last_bad == latest[doubt.leg]:
            name = wording.machine(doubt.host, doubt.device)
            text = f"The {name} may be sick: try {counted(doubt.cases, 'failing case')} elsewhere"
            yield wording.to_unclear(text + _in_leg(trends, doubt.leg), doubt)


def _of_breaks(trends: Trends, retired: Container[str]) -> Iterator[Link]:
    """Cases that broke in one run are one piece of work."""
    groups: defaultdict[object, list[Broken]] = defaultdict(list)
    for case in trends.broken:
        if case.leg not in retired:
            groups[case.leg, case.first_bad].append(case)
    breaks = list(groups.values())
    for first, *others in breaks[:MOST_BREAKS]:
        since = f"broken since {when(first.first_bad)}{_in_leg(trends, first.leg)}"
        if others:
            text = f"{first.test} and {len(others)} more are {since}"
            yield Link(
                text,
                finding="broken",
                search=f"since {run_name(first.first_bad)}",
                run=run_name(first.first_bad),
                leg=first.leg,
            )
        else:
            yield wording.to_case(f"{first.test} is {since}", first.test, first.leg)
    if older := sum(map(len, breaks[MOST_BREAKS:])):
        yield Link(f"{counted(older, 'more case')} broke earlier", finding="broken")


def _of_flaky(trends: Trends) -> Iterator[Link]:
    if withheld := sum(bool(case.withheld) for case in trends.flaky):
        text = f"{counted(withheld, 'flaky case')} cannot be quarantined"
        yield Link(text, finding="flaky", search="not quarantined")


def _besides(trends: Trends) -> Iterator[Link]:
    counts = {
        "flaky": len(trends.flaky),
        "slower": len(trends.slower),
        "no longer run": len(trends.lapsed),
        "unclear": sum(bool(each.test) for each in trends.unclear),
    }
    for finding, count in counts.items():
        if count:
            words = "with a failure whose cause is unclear" if finding == "unclear" else finding
            yield Link(f"{counted(count, 'case')} {words}", finding=finding)


def _sentences(trends: Trends) -> Iterator[tuple[Any, str, str]]:
    """Each finding about a case, with its kind as the page's filter names it."""
    for broken in trends.broken:
        since = run_name(broken.first_bad)
        yield broken, "broken", f"Broken since {since}. Last good: {when(broken.last_good)}"
    for flaky in trends.flaky:
        flakes = flaky.failures + flaky.passed_on_retry - flaky.with_other_cause
        withheld = f". Not quarantined: {flaky.withheld}" if flaky.withheld else ""
        yield flaky, "flaky", f"Flaky: {flakes} of its {flaky.runs} runs{withheld}"
    for slower in trends.slower:
        before, after = map(exact_duration, (slower.seconds_before, slower.seconds_after))
        yield slower, "slower", f"Slower since {when(slower.since)}: from {before} to {after}"
    for lapsed in trends.lapsed:
        yield lapsed, "no longer run", f"It {lapsed.how} after {when(lapsed.last_ran)}"
    for mended in reversed(trends.mended):
        yield (
            mended,
            "mended",
            f"Was broken from {when(mended.first_bad)} to {when(mended.last_bad)}",
        )
    for unclear in trends.unclear:
        yield unclear, "unclear", "Unclear: it may be flaky, or have been broken for a moment"
    for renamed in trends.renamed:
        yield renamed, "renamed", f"Was {renamed.was}"


def _data(trends: Trends) -> dict[str, Any]:
    """A million seconds and places are packed into strings, which a browser reads quickly."""
    told: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for finding, kind, sentence in _sentences(trends):
        told[finding.leg, finding.test][kind] = sentence
    slowed = defaultdict(list)
    for sick in trends.devices:
        for test in sick.tests if sick.symptom == "slower" else ():
            name = device_name(sick.host, sick.device)
            span = f"from {when(sick.first_bad)} to {when(sick.last_bad)}"
            told[sick.leg, test]["slow device"] = f"Slower on device {name}, {span}"
            slowed[sick.leg, test].append(name)
    legs = {leg.name: number for number, leg in enumerate(trends.legs)}
    places: dict[tuple[int, ...], str] = {}
    histories = []
    for history in trends.histories:
        seconds = ",".join("" if each is None else f"{each:.10g}" for each in history.seconds)
        own = ",".join(places.setdefault(each, str(len(places))) for each in history.devices)
        row: list[object] = [history.test, legs[history.leg], history.results, seconds, own]
        sentences = told.get((history.leg, history.test), {})
        if sentences or history.causes.strip("-"):
            row += [history.causes, sentences, slowed.get((history.leg, history.test), [])]
        histories.append(row)
    devices = sorted(
        trends.device_histories,
        key=lambda each: (each.leg, natural_order(" ".join(trends.device_names[each.device]))),
    )
    return {
        "legs": [
            {
                "name": leg.name,
                "runs": [
                    {"date": run_name(run), "commit": (run.commit or "")[:10], "source": run.source}
                    for run in leg.runs
                ],
            }
            for leg in trends.legs
        ],
        "devices": [device_name(*each) for each in trends.device_names],
        "places": list(places),
        "histories": histories,
        "deviceHistories": [
            [each.device, legs[each.leg], each.passes, each.failures] for each in devices
        ],
    }
