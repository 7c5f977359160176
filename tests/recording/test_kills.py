"""Runs that are cancelled or killed."""

import os
import signal

import pytest

from tests.harness import is_alive, slow, wait_until

SUITE = """
    def test_first(): pass
    def test_second(): pass
    def test_third():
        command = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
        child = subprocess.Popen(command, start_new_session=True)
        note("hanging", child=child.pid)
        {hang}
    def test_never(): pass
"""
IN_PYTHON = "time.sleep(600)"
IN_NATIVE_CODE = "hang_in_native_code()"


def start_hanging(project, hang, *arguments):
    project.write(test_run=SUITE.format(hang=hang))
    process = project.start("--ci-csv=out.csv", *arguments)
    (note,) = project.wait_for("hanging")
    wait_until(lambda: (project.path / "out.journal.jsonl").read_text().count('"start"') == 3)
    return process, note


@pytest.mark.parametrize("mode", [slow("-n0"), "-n1"])
def test_sigkill_leaves_the_finished_rows_and_names_the_running_case(project, mode):
    process, note = start_hanging(project, IN_NATIVE_CODE, mode)
    process.kill()
    process.wait()
    assert project.results() == {"test_first": "pass", "test_second": "pass"}
    assert project.journal("start")[-1]["nodeid"] == "test_run.py::test_third"
    assert len(project.journal("end")) == 2
    assert project.journal("finish") == []
    wait_until(lambda: not is_alive(note["pid"]), "the worker to go")
    if mode == "-n1":
        wait_until(lambda: not project.leftovers(), "all processes to go")
        assert not list(project.path.glob("tmp/ciresults-*"))


@pytest.mark.parametrize(
    ("hang", "mode", "kill", "number"),
    [
        slow(IN_PYTHON, "-n0", os.killpg, signal.SIGINT),
        (IN_PYTHON, "-n0", os.kill, signal.SIGTERM),
        slow(IN_PYTHON, "-n1", os.killpg, signal.SIGINT),
        (IN_PYTHON, "--ci-devices=0", os.killpg, signal.SIGTERM),
        slow(IN_NATIVE_CODE, "-n0", os.kill, signal.SIGTERM),
        slow(IN_NATIVE_CODE, "--ci-csv-append", os.killpg, signal.SIGINT),
        slow(IN_NATIVE_CODE, "--ci-devices=0", os.kill, signal.SIGTERM),
    ],
)
def test_a_cancelled_run_ends_and_marks_the_running_case(project, hang, mode, kill, number):
    process, note = start_hanging(project, hang, mode)
    kill(process.pid, number)
    assert project.finish(process).status != 0
    assert project.results() == {
        "test_first": "pass",
        "test_second": "pass",
        "test_third": "interrupted",
    }
    (finish,) = project.journal("finish")
    assert finish["exit_status"] == 2
    assert finish["unreached"] == 1
    assert not is_alive(note["pid"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "number"), [("--ci-devices=0", signal.SIGTERM), ("-n0", signal.SIGINT)]
)
def test_a_cancelled_run_keeps_its_summary_though_the_disk_is_slow(project, mode, number):
    project.write(
        conftest="""
        def pytest_keyboard_interrupt():
            def slow_fsync(fd, fsync=os.fsync):
                os.fsync = fsync
                # As in a real fsync, no signal handler runs.
                ctypes.CDLL(None).system(b"/bin/sleep 5")
                note("synced")
            os.fsync = slow_fsync
        """
    )
    process, _ = start_hanging(project, IN_PYTHON, mode)
    process.send_signal(number)
    outcome = project.finish(process)
    assert outcome.status == 2
    assert len(project.notes("synced")) == 1
    assert "interrupted: test_run.py::test_third" in outcome.output
    assert "handles.py" not in outcome.output


@pytest.mark.slow
def test_a_cancelled_run_that_hangs_while_it_reports_is_ended(project):
    project.write(conftest="def pytest_terminal_summary(): hang_in_native_code()")
    process, _ = start_hanging(project, IN_PYTHON, "-n0")
    process.send_signal(signal.SIGINT)
    assert project.finish(process).status == -signal.SIGKILL
    assert project.journal("finish")[0]["exit_status"] == 2


@pytest.mark.slow
def test_the_time_after_sigterm_counts_from_the_signal_though_its_handler_is_late(project):
    project.write(
        conftest="""
        def pytest_terminal_summary():
            try:
                ctypes.CDLL(None).system(b"kill $PPID; /bin/sleep 14")
            finally:
                ctypes.CDLL(None).system(b"/bin/sleep 12")
                note("outlived")
        """,
        test_run="def test_case(): pass",
    )
    assert project.run("--ci-csv=out.csv", "-n0").status == -signal.SIGKILL
    assert project.notes("outlived") == []


@pytest.mark.slow
def test_a_cancelled_worker_tears_down_its_fixtures(project):
    project.write(
        conftest="""
        @pytest.fixture(scope="session", autouse=True)
        def server():
            yield
            note("stopped")
        """
    )
    process, _ = start_hanging(project, IN_PYTHON, "--ci-devices=0")
    process.terminate()
    assert project.finish(process).status == 2
    assert project.notes("stopped")


@pytest.mark.slow
def test_tests_keep_their_own_signals_and_forks(project):
    project.write(
        test_signals="""
        import multiprocessing
        def test_own_interrupt():
            with pytest.raises(KeyboardInterrupt):
                os.kill(os.getpid(), signal.SIGINT); time.sleep(5)
        @pytest.mark.filterwarnings("ignore::DeprecationWarning")
        def test_forks_die_of_sigterm():
            for _ in range(20):
                fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
                fork.start(); fork.terminate(); fork.join()
                assert fork.exitcode == -signal.SIGTERM
        def test_no_stray_child():
            with pytest.raises(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)
        """
    )
    project.record()
    wait_until(lambda: not project.leftovers(), "the watchdog to go")
