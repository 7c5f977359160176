"""What has been released keeps working: its stored files open whole, and its names stay."""

import json

import pytest_ciresults
from pytest_ciresults import load_hits, load_results, render_summary, summarize, validate
from tests.harness import REPOSITORY

VERSION1 = REPOSITORY / "tests/data/formats/version1"
RELEASED_NAMES = """
    Attempt Case CiDevice CiResultsError Comparison Difference Finding GoldenWatchpoints Hit
    HitParameter Leg Results Run Summary Validation Watchpoint compare_hits diff_results dump_hits
    evaluate_dump evaluate_watchpoints export_results load_hits load_results merge_results
    render_summary summarize validate write_report
"""


def without_new_keys(today, stored):
    if isinstance(stored, dict):
        return {key: without_new_keys(today[key], value) for key, value in stored.items()}
    if isinstance(stored, list) and len(today) == len(stored):
        return list(map(without_new_keys, today, stored))
    return today


def test_files_of_version_1_open_whole():
    findings = {file.kind: file.findings for file in validate(VERSION1)}
    assert findings == {"results": (), "golden": (), "summary": (), "timings": ()}
    stored = json.loads((VERSION1 / "summary.json").read_text())
    today = json.loads(render_summary(summarize(load_results(VERSION1)), "json"))
    assert without_new_keys(today, stored) == stored
    assert len(load_hits(VERSION1 / "every_layer_learns_expected.json")) == 6


def test_released_names_stay():
    assert set(RELEASED_NAMES.split()) <= set(pytest_ciresults.__all__)
