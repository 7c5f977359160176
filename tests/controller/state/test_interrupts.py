"""Ctrl-C, SIGTERM and the deadline may land anywhere in the state machine."""

import inspect
import itertools
import sys

import pytest

from pytest_ciresults.controller.state import events
from tests.controller.state.fake_workers import KILLED, Case
from tests.controller.state.world import World


def serial_run():
    return World(Case("good"), Case("bad", "fail"), serial=True)


def planned_run():
    def needs_two(each):
        return "skip" if len(each.devices) == 1 else "fail"

    flaky = Case("flaky", ["crash", "pass"], retries=1)
    return World(flaky, Case("needs_two", needs_two), hides_devices=True)


def interrupt_at_call(world, number):
    """Python looks for signals as it enters a function. False if the run has fewer calls."""
    calls = itertools.count(1)

    def trace(frame, *_):
        code = frame.f_code
        is_ours = "controller/state/" in code.co_filename and "tests/" not in code.co_filename
        if is_ours and not code.co_flags & inspect.CO_GENERATOR and next(calls) == number:
            raise KeyboardInterrupt

    def handle(event, now, handle=world.state.handle):
        earlier = sys.gettrace()
        sys.settrace(trace)
        try:
            return handle(event, now)
        finally:
            sys.settrace(earlier)

    world.state.handle = handle
    try:
        while not world.is_over:
            world.step()
    except KeyboardInterrupt:
        return True
    finally:
        del world.state.handle
    return False


@pytest.mark.parametrize(
    "new_world", [serial_run, pytest.param(planned_run, marks=pytest.mark.slow)]
)
def test_an_interrupt_at_any_call_gives_each_begun_test_one_row_and_no_false_skip(new_world):
    for number in itertools.count(1):
        world = new_world()
        if not interrupt_at_call(world, number):
            break
        assert "skip" not in world.interrupt().results.values()
    assert number > 100


def test_a_retry_that_dies_in_its_start_as_the_run_ends_gives_no_second_row():
    world = World(Case("wide", ["fail", "pass"], retries=1, job={"devices": 2}))
    world.run_until(lambda: sum(each.worker.is_fresh for each in world.processes) == 2)
    retry = world.processes[-1]
    retry.outbox.clear()
    retry.end(KILLED)
    assert isinstance(retry.outbox[0], events.WentDown)
    world.handle(retry.outbox.popleft())
    assert world.interrupt().results == {"wide": "fail"}


def test_without_our_scheduler_the_death_of_a_waiting_worker_is_not_retried():
    world = World(Case("it", "hang", retries=1), serial=True)
    world.run_until(lambda: world.runs).processes[0].end(KILLED)
    world.run_until(lambda: world.rows)
    assert world.results == {"it": "crash"}
    assert world.said == []
