"""Timings never make a run slower: cases stay with their costly fixtures, and waste shows."""

import json

import pytest

MODELS = """
    @pytest.fixture(scope="session", params=["bert", "t5", "vit", "gpt"])
    def model(request): note("load"); time.sleep(0.4)
    @pytest.mark.parametrize("n", range(4))
    def test_case(model, n): time.sleep(0.04 + 0.01 * n)
"""
CLASSES = "import unittest\n" + "".join(
    f"class Test{name}(unittest.TestCase):\n    @classmethod\n    def setUpClass(cls): note('load'); time.sleep(0.4)\n"
    + "".join(f"    def test_{n}(self): time.sleep({0.04 + 0.01 * n})\n" for n in range(4))
    for name in "ABCD"
)


@pytest.mark.parametrize("source", [MODELS, CLASSES], ids=["parameters", "setUpClass"])
@pytest.mark.parametrize("history", ["cache", "journal", "bare CSV"])
def test_cases_stay_with_their_fixtures_on_a_first_and_a_second_run(project, source, history):
    """A planner that ignores the 4 fixtures needs 8 set-ups or more.

    A stalled worker's batch is rightly shared, so the exact counts are tested on the simulation's clock.
    """
    project.write(test_costly=source)
    project.record("--ci-devices=0-1")
    assert len(project.notes("load")) <= 6
    (project.path / "notes.jsonl").unlink()
    if history == "bare CSV":
        (project.path / "out.journal.jsonl").unlink()
    project.record("--ci-devices=0-1", *["--ci-history=out.csv"] * (history != "cache"))
    assert len(project.notes("load")) <= 6


def test_the_bound_counts_a_fixture_once_and_the_summary_names_it(project, ciresults):
    project.write(test_costly=MODELS.replace(', "t5", "vit", "gpt"', ""))
    project.record("--ci-devices=0-1", "--dist=load")
    summary = json.loads(ciresults("summary", "out.csv", "--format=json").output)
    (fixture,) = summary["fixtures"]
    assert (fixture["fixture"], fixture["setups"], fixture["repeated_seconds"] >= 0.4) == ("model[bert]", 2, True)
    busy = sum(use["busy_seconds"] for use in summary["legs"][0]["devices"])
    longest = max(float(row["TimeCost"]) for row in project.rows())
    bound = max((busy - fixture["repeated_seconds"]) / 2, longest)
    assert summary["lower_bound_seconds"] == pytest.approx(bound, abs=0.005)
    assert "model[bert]" in ciresults("summary", "out.csv").output
