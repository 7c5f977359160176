"""How long the ranks of a case wait for each other."""

import pytest

from pytest_ciresults.controller.state.setup import Limits
from tests.controller.state import world as world_module
from tests.controller.state.fake_workers import Case, Process
from tests.controller.state.world import run


class LateInBody(Process):
    """Rank 1 stays in the test's body for longer than it would be given after a real failure."""

    def _sleep(self, seconds):
        delay = 2 * Limits.ranks_catch_up if self.worker.rank == 1 else 0
        return super()._sleep(seconds + delay)


class LateInTeardown(Process):
    """Rank 1 tears down for longer than any limit on ranks."""

    def _before_teardown(self, has_failed):
        yield from super()._before_teardown(has_failed)
        if self.worker.rank == 1:
            yield self._sleep(2 * (Limits.ranks_agree + Limits.ranks_tear_down))


def on_two_ranks(does):
    return Case("it", does, ranks=True, job={"devices": 2})


@pytest.mark.parametrize("first", ["xfail", "lost peer"])
def test_a_rank_that_is_slow_to_fail_is_still_heard(monkeypatch, first):
    monkeypatch.setattr(world_module, "Process", LateInBody)
    world = run(on_two_ranks(lambda execution: "fail" if execution.rank == 1 else first))
    assert world.results == {"it": "fail"}
    assert world.joined.leader == 1


def test_ranks_that_all_skip_may_take_their_time_to_tear_down(monkeypatch):
    monkeypatch.setattr(world_module, "Process", LateInTeardown)
    world = run(on_two_ranks("skip"))
    assert world.results == {"it": "skip"}
    assert world.time > Limits.ranks_agree + Limits.ranks_tear_down


def test_a_death_after_a_failed_subtest_ends_the_other_ranks():
    def does(execution):
        if execution.rank == 0:
            return "hang"
        execution.process._report(case, "call", outcome="failed", subtest="part")
        return "crash"

    case = on_two_ranks(does)
    assert run(case).results == {"it": "crash"}
