"""--ci-resume in the state machine: which rows a run takes over, and what becomes of the rest."""

from dataclasses import replace
from unittest import mock

import pytest
from msgspec import structs

from pytest_ciresults.controller.state import events
from pytest_ciresults.controller.state.run import RunState
from pytest_ciresults.protocol import messages
from pytest_ciresults.recording.resumption import Resumption, earlier_run
from tests.controller.state import world as world_module
from tests.controller.state.fake_workers import Case
from tests.made import case, write_run

either_driver = pytest.mark.parametrize("serial", [False, True], ids=["planned", "serial"])


class ResumedWorld(world_module.World):
    """Its workers leave out the cases that have a good row, as real ones do.

    Each of them tells of the file ``uncollected`` before it tells of its cases.
    """

    def __init__(self, earlier, *cases, uncollected=None, **options):
        resumption = Resumption(earlier, 0, has_other_devices=False)
        left = [each for each in cases if not resumption.done.get(each.nodeid)]
        self._selected = cases
        self._uncollected = uncollected
        self._resumed = messages.Resumed(
            done=[each.nodeid for each in cases if each not in left],
            again=[each.nodeid for each in left if each.nodeid in resumption.done],
        )

        def resuming_state(setup):
            return RunState(structs.replace(setup, resumption=resumption))

        with mock.patch.object(world_module, "RunState", resuming_state):
            super().__init__(*left, **options)

    def handle(self, event):
        if isinstance(event, events.Heard) and isinstance(event.message, messages.Collected):
            if self._uncollected:
                super().handle(structs.replace(event, message=self._uncollected))
            event = structs.replace(event, message=event.message._replace(resumed=self._resumed))
        super().handle(event)

    def _do_TakeOver(self, action):
        inherited = action.inherited
        assert not self.rows, "a row comes before those that are taken over"
        self.rows += inherited.cases
        self._started.update(each.sequence for each in (*inherited.cases, *inherited.running))

    @property
    def is_red(self):
        """pytest fails a run for a file that does not import, and for one that selects nothing."""
        is_empty = not self.runs and not self.totals.is_empty_by_design
        return super().is_red or is_empty or bool(self._uncollected)

    def _check_end(self):
        self.cases = self._selected
        super()._check_end()


@pytest.fixture
def earlier(tmp_path):
    """Makes a run with these results. It was killed in the case whose result is "running"."""

    def make(**results):
        cases = [
            case(f"test_suite.py::{name}", "pass" if result == "running" else result)
            for name, result in results.items()
        ]
        run = earlier_run(write_run(tmp_path / "out.csv", *cases, status=None))
        running = [each for each in run.cases if results[each.name] == "running"]
        return replace(
            run,
            cases=tuple(each for each in run.cases if each not in running),
            running=tuple(each.reopened()._replace(earlier=()) for each in running),
        )

    return make


@either_driver
def test_only_cases_without_a_good_row_run_again(earlier, serial):
    killed = earlier(good="pass", skipped="skip", bad="fail", long="running")
    names = ("good", "skipped", "bad", "long", "last")
    world = ResumedWorld(killed, *map(Case, names), serial=serial).run()
    assert sorted(run.name for run in world.runs) == ["bad", "last", "long"]
    assert world.results == {**dict.fromkeys(names, "pass"), "skipped": "skip"}
    assert world.attempts("bad") == ["fail", "pass"]
    assert world.attempts("long") == ["interrupted", "pass"]
    assert "ciresults: resuming with 3 cases to run; 2 done" in world.said
    assert world.totals.selected == 5
    assert not world.is_red


@either_driver
def test_a_run_with_nothing_left_is_green(earlier, serial):
    world = ResumedWorld(earlier(good="pass"), Case("good"), serial=serial).run()
    assert world.runs == []
    assert world.results == {"good": "pass"}
    assert not world.is_red


@pytest.mark.parametrize(("result", "is_flaky"), [("fail", True), ("running", False)])
def test_a_failure_in_the_resumed_run_counts_as_a_rerun_and_a_kill_does_not(
    earlier, result, is_flaky
):
    world = ResumedWorld(earlier(case=result), Case("case")).run()
    assert world.totals.saw_rerun == is_flaky


def test_a_skip_does_not_hide_the_failure_in_the_resumed_run(earlier):
    world = ResumedWorld(earlier(bad="fail"), Case("bad", "skip")).run()
    assert world.row("bad").fails_gate
    assert world.heard_by_pytest("bad") == ["failed"]


def test_a_failure_that_is_not_reached_again_keeps_its_row(earlier):
    cases = [Case("first", "fail"), Case("second")]
    failed = earlier(first="fail", second="fail")
    world = ResumedWorld(failed, *cases, devices=1, maxfail=1).run()
    assert world.runs_of("second") == []
    assert world.results == {"first": "fail", "second": "fail"}


def test_the_row_of_a_case_that_is_no_longer_selected_goes(earlier):
    world = ResumedWorld(earlier(kept="pass", gone="fail"), Case("kept")).run()
    assert world.results == {"kept": "pass"}
    assert "1 row of cases that are not selected will go" in world.said[0]


@either_driver
def test_a_typo_that_selects_nothing_costs_no_row_and_is_not_green(earlier, serial):
    world = ResumedWorld(earlier(good="pass", bad="fail"), serial=serial).run()
    assert world.results == {"good": "pass", "bad": "fail"}
    assert world.totals.selected == 2
    assert not world.totals.is_empty_by_design


def test_a_file_that_fails_to_import_costs_no_row(earlier):
    broken = messages.NotCollected("test_broken.py", failed=True, message="ImportError")
    passed = earlier(collected="pass", hidden="pass")
    world = ResumedWorld(passed, Case("collected"), uncollected=broken).run()
    assert world.results == {"collected": "pass", "hidden": "pass", "": "error"}


def test_an_interrupt_before_the_collection_costs_no_row(earlier):
    world = ResumedWorld(earlier(good="pass", bad="fail"), Case("good"), Case("bad")).interrupt()
    assert world.results == {"good": "pass", "bad": "fail"}
