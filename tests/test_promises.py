"""What has been released keeps working: its stored files open whole, and its names stay."""

import json

import pytest_ciresults
from pytest_ciresults import dump_hits, load_hits, load_results, render_summary, summarize, validate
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
    today["notes"] = [note for note in today["notes"] if "ciresults explain" not in note]
    assert without_new_keys(today, stored) == stored
    assert len(load_hits(VERSION1 / "every_layer_learns_expected.json")) == 6
    assert len(load_hits(VERSION1 / "training_expected.json")) == 12


def test_a_golden_of_version_2_opens_whole(tmp_path):
    stored = VERSION1.with_name("version2") / "one_step_expected.json"
    dump_hits(load_hits(stored), tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == stored.read_text()


def test_released_names_stay():
    assert set(RELEASED_NAMES.split()) <= set(pytest_ciresults.__all__)
