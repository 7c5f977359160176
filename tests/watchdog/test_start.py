"""Without its watchdog no time limit would hold, so a process must not run cases."""

import sys

import pytest

from pytest_ciresults.protocol.watchdog import PROCESS_TREE_VARIABLE
from pytest_ciresults.util.errors import CiResultsError
from pytest_ciresults.watchdog import handles

FAILURE = "the watchdog process could not start"


@pytest.fixture
def start_watchdog(monkeypatch, request):
    """Starts a watchdog's process, but leaves this process's signal handlers alone."""
    monkeypatch.setenv(PROCESS_TREE_VARIABLE, "")

    def start(module):
        watchdog = handles._WatchdogHandle(module, {}, files=[], own_session=True)
        request.addfinalizer(watchdog._close)
        return watchdog

    return start


def test_an_import_that_fails_is_named(start_watchdog):
    watchdog = start_watchdog("absent")
    with pytest.raises(CiResultsError, match=f"{FAILURE}.*ModuleNotFoundError.*watchdog.absent"):
        watchdog.confirm_started()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo first >&2; echo no libpython >&2; exit 1", ": no libpython;"),
        ("kill -KILL $$", "it ended without a message"),
    ],
)
def test_a_python_that_dies_at_once_is_an_error(
    start_watchdog, monkeypatch, tmp_path, script, cause
):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    watchdog = start_watchdog("of_main")
    with pytest.raises(CiResultsError, match=f"{FAILURE}.*{cause}"):
        watchdog.confirm_started()


def test_only_the_confirmation_waits_for_a_python_that_hangs(start_watchdog, monkeypatch):
    wait_for_guard = "import json, os; os.read(json.loads(os.environ['%s'])['messages'], 1)"
    monkeypatch.setattr(handles, "_BOOT", wait_for_guard % handles._ARGUMENTS_VARIABLE)
    monkeypatch.setattr(handles, "TIME_FOR_WATCHDOG_TO_START", 0.1)
    watchdog = start_watchdog("of_main")
    with pytest.raises(CiResultsError, match=r"it gave no answer for 0\.1 s"):
        watchdog.confirm_started()


@pytest.mark.parametrize(
    ("watchdog", "mode"),
    [
        pytest.param("of_main", "-n0", marks=pytest.mark.slow),
        pytest.param("of_main", "-n1", marks=pytest.mark.slow),
        pytest.param("of_main", "--ci-devices=0-1", marks=pytest.mark.slow),
        ("of_worker", "--ci-devices=0-1"),
        pytest.param("of_worker", "-n1 --dist=load", marks=pytest.mark.slow),
        pytest.param("of_worker", "-n0 --ci-isolate", marks=pytest.mark.slow),
    ],
)
def test_no_case_runs_without_a_watchdog(project, watchdog, mode):
    project.write(
        break_watchdog=f"""
        from pytest_ciresults.watchdog import handles
        handles._BOOT = "assert not '{{module}}'.endswith('{watchdog}'), 'broken'; " + handles._BOOT
        """,
        test_one="def test_one(): note('ran')",
    )
    outcome = project.run("-p", "break_watchdog", "--ci-csv=out.csv", *mode.split())
    assert outcome.status != 0
    assert FAILURE in outcome.output
    assert "AssertionError: broken" in outcome.output
    assert "INTERNALERROR" not in outcome.output
    assert project.notes("ran") == []
