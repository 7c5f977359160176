"""Workers that die, and cases that pytest-timeout ends."""

import pytest

from tests.harness import is_alive, slow

SCHEDULERS = ["", slow("--dist=load"), slow("--dist=loadfile"), slow("--dist=worksteal")]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_death_in_any_phase_is_one_crash_row_and_the_device_is_taken_again(project, scheduler):
    project.write(
        test_dying="""
        pytestmark = pytest.mark.level1
        @pytest.fixture
        def in_setup(): die()
        @pytest.fixture
        def in_teardown():
            yield
            die()
        def test_setup(in_setup): pass
        def test_call():
            print("last words"); time.sleep(0.1)
            ctypes.string_at(0)
        def test_teardown(in_teardown): pass
        """,
        test_later="def test_later(): assert os.environ['DEVICE_ID'] == '5'",
        test_latest="def test_latest(): pass",
    )
    outcome = project.record("--ci-devices=5", *scheduler.split(), status=1)
    crashes = dict.fromkeys(["test_setup", "test_call", "test_teardown"], "crash")
    assert project.results() == {**crashes, "test_later": "pass", "test_latest": "pass"}
    assert set(project.column("Device ID").values()) == {"5"}
    assert {project.column("Case Level")[name] for name in crashes} == {"level1"}
    assert float(project.column("TimeCost")["test_call"]) >= 0.09
    for text in ("SIGSEGV", "last words", "in test_call"):
        assert text in project.message("test_call")
        assert text in outcome.output


def test_a_replacement_keeps_its_lane_where_nothing_is_pinned(project):
    project.write(test_two="def test_first(): die()\ndef test_second(): pass")
    project.record("-n1", status=1)
    assert project.results() == {"test_first": "crash", "test_second": "pass"}
    assert set(project.column("Device ID").values()) == {"0"}


@pytest.mark.slow
def test_running_out_of_restarts_leaves_a_valid_file(project):
    project.write(test_all="@pytest.mark.parametrize('n', range(9))\ndef test_dies(n): die()")
    outcome = project.record("-n1", "--max-worker-restart=1", status=1)
    assert list(project.results().values()) == ["crash", "crash"]
    assert "7 selected cases did not run" in outcome.output


def test_workers_that_die_while_collecting_fail_the_run(project):
    project.write(test_import="ctypes.string_at(0)")
    outcome = project.record("--ci-devices=0", "--max-worker-restart=1", status=1)
    assert "SIGSEGV" in outcome.output
    assert "the cases did not run" in outcome.output


@pytest.mark.slow
def test_a_fork_left_by_a_crash_neither_hangs_the_run_nor_survives(project):
    project.write(
        test_fork="""
        def test_forks():
            if os.fork() == 0:
                note("fork"); time.sleep(600)
            wait_for("fork"); die()
        def test_after(): pass
        """
    )
    project.record("-n1", status=1)
    assert project.results() == {"test_forks": "crash", "test_after": "pass"}
    assert not is_alive(project.notes("fork")[0]["pid"])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n2", "--ci-devices=0-1"])
def test_a_rerun_after_a_crash_is_still_one_row(project, mode):
    project.plugins = ["rerunfailures"]
    project.write(
        test_flaky="""
        def test_once():
            note("try")
            if noted("try") == 1: die()
        def test_other(): pass
        """
    )
    project.record(mode, "--reruns=1")
    assert project.results() == {"test_once": "pass", "test_other": "pass"}
    assert [attempt["result"] for attempt in project.ending("test_once")["attempts"]] == [
        "crash",
        "pass",
    ]


@pytest.mark.slow
def test_a_crash_whose_rerun_never_comes_fails_the_run(project):
    project.plugins = ["rerunfailures"]
    project.write(test_flaky="def test_once(): die()")
    project.record("-n1", "--reruns=1", "--max-worker-restart=0", status=1)
    assert project.results() == {"test_once": "crash"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "mode", "result"), [("signal", "-n0", "timeout"), ("thread", "-n1", "crash")]
)
def test_pytest_timeout_gives_one_failing_row(project, method, mode, result):
    project.plugins = ["timeout"]
    project.write(
        test_slow="""
        @pytest.mark.timeout(0.3)
        def test_slow(): time.sleep(60)
        def test_rest(): pass
        """
    )
    project.record(mode, f"--timeout-method={method}", status=1)
    assert project.results() == {"test_slow": result, "test_rest": "pass"}
