"""Timings never make a run slower: cases stay with their costly fixtures, and waste shows."""

import json

import pytest

MODELS = """
    @pytest.fixture(scope="session", params=["bert", "t5", "vit", "gpt"])
    def model(request): note("load"); time.sleep(0.4)
    @pytest.mark.parametrize("n", range(4))
    def test_case(model, n): time.sleep(0.04 + 0.01 * n)
"""
CLASS = """
    class Test{}(unittest.TestCase):
        @classmethod
        def setUpClass(cls): note("load"); time.sleep(0.4)
        def test_0(self): time.sleep(0.04)
        def test_1(self): time.sleep(0.05)
        def test_2(self): time.sleep(0.06)
        def test_3(self): time.sleep(0.07)
"""
CLASSES = "    import unittest" + "".join(CLASS.format(name) for name in "ABCD")
NOTES_THE_PLAN = """
    from pytest_ciresults.planning import events, planner
    def noting(self, event, now, handle=planner.Planner.handle):
        if isinstance(event, events.Planned):
            note("planned", seconds=[each.seconds for each in event.fixtures])
        return handle(self, event, now)
    planner.Planner.handle = noting
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "history"),
    [(MODELS, "cache"), (CLASSES, "journal")],
    ids=["parameters", "setUpClass"],
)
def test_cases_stay_with_their_fixtures_on_a_first_and_a_second_run(project, source, history):
    """A planner that ignores the 4 fixtures needs 8 set-ups or more.

    A stalled worker's batch is rightly shared, so the exact counts are tested in the simulation.
    """
    project.write(conftest=NOTES_THE_PLAN, test_costly=source)
    project.record("--ci-devices=0-1")
    assert len(project.notes("load")) <= 6
    (project.path / "notes.jsonl").unlink()
    options = [] if history == "cache" else ["--ci-history=out.csv"]
    project.record("--ci-devices=0-1", *options)
    assert len(project.notes("load")) <= 6
    (plan,) = project.notes("planned")
    costly = [seconds for seconds in plan["seconds"] if seconds and seconds >= 0.4]
    assert len(costly) == 4


@pytest.mark.slow
def test_a_worker_whose_first_case_is_announced_late_keeps_its_module(project):
    source = """
        @pytest.fixture(scope="module")
        def model(): note("load", module=__name__); time.sleep(1.5)
        @pytest.mark.parametrize("n", range({}))
        def test_case(model, n): time.sleep(0.05)
        """
    project.write(test_long=source.format(6), test_short=source.format(1))
    project.record("--ci-devices=0")
    (project.path / "notes.jsonl").unlink()
    project.write(
        conftest="""
        from pytest_ciresults.worker import loop
        def announce_late(*arguments, announce=loop.announce_case):
            note("claimed")
            wait_for("claimed", 2)
            announce(*arguments)
        loop.announce_case = announce_late
        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop():
            if os.environ.get("DEVICE_ID") == "1":
                wait_for("claimed"); time.sleep(1)
            return (yield)
        """
    )
    project.record("--ci-devices=0-1")
    assert {each["module"] for each in project.notes("load")[:2]} == {"test_long", "test_short"}


@pytest.mark.slow
def test_the_bound_counts_a_fixture_once_and_the_summary_names_it(project, ciresults):
    project.write(test_costly=MODELS.replace(', "t5", "vit", "gpt"', ""))
    project.record("--ci-devices=0-1", "--dist=load")
    summary = json.loads(ciresults("summary", "out.csv", "--format=json").output)
    (fixture,) = summary["fixtures"]
    assert fixture["fixture"] == "model[bert]"
    assert fixture["setups"] == 2
    assert fixture["repeated_seconds"] >= 0.4
    busy = sum(use["busy_seconds"] for use in summary["legs"][0]["devices"])
    longest = max(float(row["TimeCost"]) for row in project.rows())
    bound = max((busy - fixture["repeated_seconds"]) / 2, longest)
    assert summary["lower_bound_seconds"] == pytest.approx(bound, abs=0.005)
    assert "model[bert]" in ciresults("summary", "out.csv").output
