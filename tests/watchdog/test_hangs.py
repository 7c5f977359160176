"""Every state of every process has a clock. Each test leaves a process in one state for ever."""

import itertools
import os
import signal
import sys
import time

import pytest

from pytest_ciresults.watchdog.watching import Sign, Watch
from tests.harness import is_alive, wait_until

TWO = "def test_first(): note('first')\ndef test_second(): pass"
IN_WORKER = "'PYTEST_XDIST_WORKER' in os.environ"
# The product's margins are generous, and the tests should not wait for them.
IMPATIENT = """
from pytest_ciresults.controller.state.setup import Limits
from pytest_ciresults.worker import clocks, process
Limits.start = Limits.stragglers = 1.0
clocks.GRACE = process.TIME_TO_FINISH = 1.0
"""


def warnings_of(project):
    return " ".join(line["message"] for line in project.journal("warning"))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--ci-devices=0", "-n1", "-n0 --ci-isolate"])
def test_a_hang_while_finishing_keeps_the_row_and_is_a_warning(project, mode):
    project.write(
        conftest=IMPATIENT
        + f"def pytest_sessionfinish():\n    if {IN_WORKER}: note('hang'); hang_in_native_code()",
        test_one="def test_one(): pass",
    )
    project.record(*mode.split(), "--ci-timeout=1")
    assert project.results() == {"test_one": "pass"}
    assert len(project.notes("hang")) == 1
    assert "killed after 2 s while finishing" in warnings_of(project)


@pytest.mark.slow
def test_a_replacement_that_hangs_while_starting_does_not_hold_up_the_end(project):
    project.write(
        test_wedged="""
        if noted("died"): note("wedged"); hang_in_native_code()
        def test_dies(): note("died"); die()
        @pytest.mark.parametrize("n", range(8))
        def test_other(n):
            if n >= 4: wait_for("died"); time.sleep(0.6)
        """
    )
    project.record("-n2", status=1)
    assert sorted(project.results().values()) == ["crash"] + ["pass"] * 8
    wait_until(lambda: not project.leftovers(), "all processes to go")


@pytest.mark.slow
def test_a_first_worker_that_hangs_while_starting_does_not_hold_up_xdists_others(project):
    wedged = (
        "if os.environ['DEVICE_ID'] == '1' and not noted('wedged'):\n"
        "    note('wedged'); hang_in_native_code()\n"
    )
    project.write(conftest=IMPATIENT, test_two=wedged + TWO)
    project.record("--ci-devices=0-1", "--dist=load", "--ci-timeout=1")
    assert list(project.results().values()) == ["pass", "pass"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n2", "--ci-devices=0-1"])
def test_a_worker_that_is_slow_just_after_collecting_loses_no_case(project, mode):
    project.write(
        conftest="""
        @pytest.hookimpl(wrapper=True)
        def pytest_collection_finish():
            yield
            if os.environ["PYTEST_XDIST_WORKER"] == "gw1": time.sleep(2)
        """,
        test_two=TWO,
    )
    project.record(mode)
    assert list(project.results().values()) == ["pass", "pass"]


@pytest.mark.slow
def test_a_one_shot_worker_that_hangs_in_an_import_is_a_timeout(project):
    project.write(
        conftest=IMPATIENT,
        test_import=f"""
        def load_driver(): hang_in_native_code()
        if {IN_WORKER}: load_driver()
        @pytest.mark.level1
        @pytest.mark.ci_needs(isolate=True)
        def test_never(): pass
        """,
    )
    project.record("-n0", "--ci-timeout=1", status=1)
    assert project.results() == {"test_never": "timeout"}
    assert project.column("Case Level") == {"test_never": "level1"}
    assert "while starting" in project.message("test_never")
    assert "in load_driver" in project.message("test_never")


BEFORE_THE_LOOP = """
@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    stop(); return (yield)
"""
AFTER_THE_REPORTS = "def pytest_runtest_logfinish(): stop()"
AFTER_THE_CASE = """
from pytest_ciresults.worker.cases import Cases
def hand_back_and_stop(self, hand_back=Cases._hand_back):
    hand_back(self)
    if noted("first"): stop()
Cases._hand_back = hand_back_and_stop
"""


@pytest.mark.parametrize(
    ("mode", "when"),
    [
        ("--ci-devices=0", BEFORE_THE_LOOP),
        pytest.param("-n1", BEFORE_THE_LOOP, marks=pytest.mark.slow),
        pytest.param("-n1", AFTER_THE_REPORTS, marks=pytest.mark.slow),
        pytest.param("--ci-devices=0", AFTER_THE_CASE, marks=pytest.mark.slow),
    ],
    ids=["before its first case", "the same under xdist", "after a case's reports", "after a case"],
)
def test_a_worker_that_is_stopped_outside_a_case_is_replaced(project, mode, when):
    stop = f"def stop():\n    if {IN_WORKER} and not noted('stop'):\n"
    stop += "        note('stop'); os.kill(os.getpid(), signal.SIGSTOP)\n"
    project.write(conftest=IMPATIENT + stop + when, test_two=TWO)
    project.record(mode, "--ci-timeout=1")
    assert project.results() == {"test_first": "pass", "test_second": "pass"}
    assert "killed after 2 s" in warnings_of(project)
    assert not is_alive(project.notes("stop")[0]["pid"])


@pytest.mark.slow
def test_a_worker_may_wait_for_the_controller_for_longer_than_any_limit(project):
    project.write(
        conftest=IMPATIENT + "def pytest_ciresults_device_healthy(): time.sleep(3)",
        test_quick="def test_fails(): assert False\ndef test_after(): pass",
    )
    project.record("--ci-devices=0", "--ci-timeout=0.5", status=1)
    assert project.results() == {"test_fails": "fail", "test_after": "pass"}
    assert warnings_of(project) == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "deed"),
    [
        ("--ci-devices=0", "os.closerange(3, 200)"),
        ("-n1", "os.execv('/bin/sleep', ['sleep', '600'])"),
        ("-n0 --ci-isolate", "os.closerange(3, 200)"),
    ],
)
def test_a_case_that_closes_our_descriptors_is_a_crash(project, mode, deed):
    project.write(test_close=f"def test_closes(): {deed}\ndef test_after(): pass")
    project.record(*mode.split(), status=1)
    assert project.results() == {"test_closes": "crash", "test_after": "pass"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--ci-devices=0", "-n1"])
def test_a_stray_process_that_holds_a_dead_workers_connection_does_not_hold_up_the_run(
    project, mode
):
    project.write(
        test_stray="""
        def test_dies():
            fds = [fd for fd in range(3, 12) if os.path.exists(f"/proc/self/fd/{fd}")]
            env = {"TMPDIR": os.environ["TMPDIR"]}
            subprocess.run("/usr/bin/setsid /bin/sleep 600 &", shell=True, pass_fds=fds, env=env)
            time.sleep(0.2); die()
        def test_after(): pass
        """
    )
    project.record(mode, status=1)
    assert project.results() == {"test_dies": "crash", "test_after": "pass"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "-n1", "--ci-devices=0"])
def test_a_fork_that_comes_back_into_pytest_ends_there(project, ciresults, mode):
    project.write(
        test_fork="""
        @pytest.mark.parametrize("code", [0, 3, None])
        def test_forks(code):
            child = os.fork()
            if child == 0:
                return None if code is None else sys.exit(code)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == (code or 0)
        def test_after(): note("after")
        """
    )
    project.record(mode, "-Wignore")
    assert list(project.results().values()) == ["pass"] * 4
    assert len(project.notes("after")) == 1
    assert ciresults("summary", "out.csv").status == 0


@pytest.mark.slow
def test_a_request_for_a_one_shot_worker_that_overtakes_earlier_reports_is_answered(project):
    """A busy controller hears of the request first, and the waiting worker sends nothing more."""
    project.write(
        conftest=f"""
        def pytest_runtest_logstart(nodeid):
            if nodeid.endswith("first") and not {IN_WORKER}:
                note("busy"); wait_for("ended"); time.sleep(1)
        """,
        test_two="""
        def test_first(): wait_for("busy"); time.sleep(1); note("ended")
        @pytest.mark.ci_needs(isolate=True)
        def test_second(): pass
        """,
    )
    project.record("-n1", "--dist=load")
    assert project.results() == {"test_first": "pass", "test_second": "pass"}


@pytest.mark.slow
def test_sigterm_ends_a_run_whose_test_left_a_thread(project):
    project.write(
        test_thread="""
        import threading
        def test_leaves():
            threading.Thread(target=time.sleep, args=[600]).start()
            note("running"); time.sleep(600)
        """
    )
    process = project.start("--ci-csv=out.csv")
    project.wait_for("running")
    process.terminate()
    began = time.monotonic()
    assert project.finish(process).status == -signal.SIGKILL  # the watchdog's
    assert time.monotonic() - began < 20
    assert project.results() == {"test_leaves": "interrupted"}


@pytest.mark.slow
def test_a_hang_in_a_hook_at_the_end_of_collection_is_still_a_hang_while_starting(project):
    hook = "def pytest_collection_finish():\n    if os.environ['DEVICE_ID'] == '1': time.sleep(600)"
    project.write(conftest=IMPATIENT + hook, test_two=TWO)
    project.record("--ci-devices=0-1")
    assert list(project.results().values()) == ["pass", "pass"]


@pytest.mark.slow
def test_workers_that_leave_without_running_their_cases_are_not_replaced_for_ever(project):
    project.write(
        deep__conftest="@pytest.hookimpl(tryfirst=True)\ndef pytest_runtestloop(): return True",
        deep__test_two=TWO,
    )
    outcome = project.record("--ci-devices=0", "--max-worker-restart=1", status=1)
    assert "2 selected cases did not run" in outcome.output


def test_a_watchdog_that_is_slow_reads_the_dump_of_a_crash_before_it_hears_of_the_death():
    messages, to_watchdog = os.pipe()
    faults, dump = os.pipe()
    os.write(dump, b"Fatal Python error: Aborted")
    os.close(to_watchdog)
    os.close(dump)
    watch = Watch(messages, None)
    watch.on_input(faults, Sign.FAULT)
    assert list(itertools.islice(watch, 2)) == [Sign.FAULT, Sign.DIED]
    os.close(messages)
    os.close(faults)


@pytest.mark.slow
def test_a_worker_that_hangs_in_pythons_own_start_up_does_not_outlive_the_run(project):
    """It has no watchdog yet, and would keep the run's stderr open for whoever reads it."""
    hanging = "import os, time\nif os.environ.get('HANGS'): time.sleep(600)"
    site = project.write_file("site/sitecustomize.py", hanging).parent
    project.install_program("hanging-python", f'HANGS=1 PYTHONPATH={site} {sys.executable} "$@"')
    project.write(conftest=IMPATIENT, test_a="def test_it(): pass")
    hangs = f"--tx=popen//python={project.path}/bin/hanging-python"
    project.record("--ci-devices=0-1", "--ci-platform=cpu", "--tx=popen", hangs)
    assert project.results() == {"test_it": "pass"}
    wait_until(lambda: not project.leftovers(), "all processes to go")
