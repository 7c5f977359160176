"""What explain reads from a journal, and what of that it trusts."""

from dataclasses import replace

import pytest

from pytest_ciresults.explain.failures import failures_in
from pytest_ciresults.explain.signature import signature_of
from pytest_ciresults.explain.trust import recorded_command
from pytest_ciresults.results.load import Leg, Results
from pytest_ciresults.results.records import Attempt, Host, Invocation, Run, Start, Stay
from pytest_ciresults.util.errors import CiResultsError


def failing(message, place="call, tests/test_a.py:7", result="fail"):
    return signature_of(Attempt(result, message=message, place=place))


CRASH = 'crash: the process died of {} (worker gw{})\n\n  File "/{}/a.py", line 3 in {}'


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (failing("assert 1 == 2"), failing("AssertionError: assert {'a'} == 4"), True),
        (failing("assert 1 == 2"), failing("assert 1 == 2", "call, tests/test_a.py:9"), False),
        (failing("assert 1 == 2"), failing("assert 1 == 2", "call, /ci/test_a.py:7"), True),
        (failing("assert 1 == 2"), failing("rank 3: assert 1 == 2"), True),
        (failing("OSError: no /tmp/x1 at 0x7f"), failing("OSError: no /tmp/y at 0xab"), True),
        (failing("RuntimeError: out of memory"), failing("RuntimeError: shapes differ"), False),
        (failing("KeyError: 'a'"), failing("ValueError: 'a'"), False),
        (failing("KeyError: 'a'"), failing("KeyError: 'a'", "setup, test_a.py:7", "error"), False),
        (failing("timeout: 5 s", "call", "timeout"), failing("timeout: 6 s", "", "timeout"), True),
    ],
)
def test_the_same_failure(one, other, is_same):
    assert one.matches(other, is_same_code=True) == is_same


@pytest.mark.parametrize(
    ("words", "is_same"),
    [
        (("SIGSEGV", 5, "desk", "f"), True),
        (("SIGKILL", 0, "ci", "f"), False),
        (("SIGSEGV", 0, "ci", "g"), False),
    ],
)
def test_the_same_crash(words, is_same):
    recorded = failing(CRASH.format("SIGSEGV", 0, "ci", "f"), result="crash")
    assert recorded.matches(failing(CRASH.format(*words), result="crash"), True) == is_same


@pytest.mark.parametrize(
    ("message", "lines_moved", "is_same"),
    [("assert 1 == 2", 0, True), ("assert 1 == 3", 2, True), ("assert 1 == 3", 0, False)],
)
def test_in_other_code_the_line_may_have_moved(message, lines_moved, is_same):
    moved = failing(message, "call, tests/test_a.py:9")
    assert failing("assert 1 == 2").matches(moved, False, lines_moved) == is_same


def case(name, began, worker="gw0", device="0", result="pass", seconds=1.0, ip="a"):
    start = Start(began, began, f"{name}.py::{name}", "", 1, "", ip, "GPU", (device,), worker)
    return start.ended(began + seconds, (Attempt(result),), seconds, 0)


def results_of(*cases, **fields):
    host = Host("a", "a", "GPU", "cuda", ("0", "1"))
    run = Run("1", 0.0, 0, cases=cases, **{"hosts": (host,), **fields})
    return Results((Leg("leg", cases, (run,)),), ())


def circumstances(results):
    (failure,) = failures_in(results, "victim")
    return [
        (each.kind, each.file[:-3]) for each in failure.circumstances() if each.kind != "import"
    ]


def test_the_cases_of_its_process_and_those_on_its_device():
    results = results_of(
        case("of_a_dead_worker", 0, worker="gw9"),
        case("before", 1),
        case("sharing", 2, worker="gw1", seconds=5),
        case("other_device", 3, worker="gw2", device="1", seconds=5),
        case("other_host", 3, worker="gw3", ip="b", seconds=5),
        case("victim", 4, result="fail"),
        case("after", 5),
    )
    assert circumstances(results) == [("earlier", "before"), ("beside", "sharing")]


@pytest.mark.parametrize("worker", ["gw0", ""], ids=["now", "in an older journal"])
def test_a_retried_case_is_explained_by_its_first_attempt(worker):
    first = Attempt("fail", stay=Stay("a", ("0",), 4, 5, worker=worker))
    retry = Attempt("pass", stay=Stay("a", ("1",), 8, 9, worker=worker and "gw5"))
    victim = replace(case("victim", 4, "gw5", "1"), attempts=(first, retry))
    results = results_of(case("before", 1), case("elsewhere", 2, "gw1", "1"), victim)
    assert circumstances(results) == [("earlier", "before")]


def test_workers_without_devices_are_all_beside_each_other():
    other = case("other", 3, worker="gw2", device="1", seconds=5)
    results = results_of(other, case("victim", 4, result="fail"), hosts=())
    assert circumstances(results) == [("beside", "other")]


def test_a_case_that_was_crowded_out_is_explained_when_it_is_named():
    first = Attempt("fail", stay=Stay("a", ("0",), 4, 5, worker="gw0"), crowded_out=True)
    again = Attempt("pass", stay=Stay("a", ("0",), 8, 9, worker="gw0"))
    victim = replace(case("victim", 4), attempts=(first, again))
    results = results_of(case("hog", 3, worker="gw1", seconds=5), victim)
    assert circumstances(results) == [("beside", "hog")]
    assert failures_in(results, None) == []


def test_naming_a_test():
    results = results_of(
        case("add", 0, result="fail"), case("add2", 1, result="crash"), case("ok", 2)
    )
    for name in ("add", "add.py::add", "tests/add.py::add"):
        assert failures_in(results, name)[0].case.name == "add"
    for name, message in [
        ("ad", "fits add.py::add, add2"),
        ("ok", "has not failed"),
        ("x", "is no"),
    ]:
        with pytest.raises(CiResultsError, match=message):
            failures_in(results, name)


@pytest.mark.parametrize(
    ("option", "is_doubtful"),
    [
        (("--randomly-seed=5",), False),
        (("-p", "no:randomly"), False),
        (("-m", "slow and not gpu"), False),
        (("--import-mode=importlib",), False),
        (("-p", "plugin"), True),
        (("-p", "no:a", "-p", "plugin"), True),
        (("-p no:a",), True),
        (("-m", "@arguments"), True),
        (("--runxfail", "setup.py"), True),
        (("--pythonwarnings=error::module.Warning",), True),
        (("--override-ini=addopts=-pplugin",), True),
        (("--golden-update",), True),
        (("--runslow",), True),
    ],
)
def test_options_that_need_consent(option, is_doubtful):
    recorded = recorded_command(Run("1", 0.0, 0, invocation=Invocation((option,))))
    assert recorded.doubtful == ([option] if is_doubtful else [])


def test_the_journals_command_is_only_compared_with_known_ones():
    torchrun = ("torchrun", "--nproc-per-node=2", "-m", "pytest")
    recorded = recorded_command(Run("1", 0.0, 0, command=(*torchrun, "--ci-timeout=5", "-pplugin")))
    assert (recorded.launcher, recorded.doubtful) == (torchrun, [("-pplugin",)])
    for command in [("sh", "-c", "pytest"), ("torchrun", "script.py", "-m", "pytest")]:
        with pytest.raises(CiResultsError, match="never records"):
            recorded_command(Run("1", 0.0, 0, command=command))
