"""Runs that share a host's devices."""

import itertools

import pytest

from tests.harness import is_alive, wait_until

LOCKING = ("--ci-lock-devices", "--ci-lock-dir=locks")
HOLDS = "def test_holds():\n note('holding'); wait_for('release')"


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param("-n0", marks=pytest.mark.slow),
        pytest.param("--dist=load", marks=pytest.mark.slow),
        "-n2",
    ],
)
def test_a_waiting_run_says_what_for_and_starts_nothing_until_its_turn(project, mode):
    project.write(first=HOLDS, second="note('second')\ndef test_second(): pass")
    first = project.start("first.py", "--ci-devices=0", "--ci-label=nightly", *LOCKING)
    project.wait_for("holding")
    second = project.start("second.py", "--ci-devices=0", mode, *LOCKING)
    wait_until(lambda: "waiting for device 0" in second.log.read_text(), "the notice")
    assert project.notes("second") == []
    assert "in use by nightly" in second.log.read_text()
    project.note("release")
    assert project.finish(first).status == 0
    assert project.finish(second).status == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "-n1"])
def test_a_fork_left_behind_does_not_keep_the_device(project, mode):
    project.write(
        first="def test_forks():\n if not os.fork(): time.sleep(600)",
        second="def test_second(): pass",
    )
    project.record("first.py", "--ci-devices=0", mode, *LOCKING)
    project.record("second.py", "--ci-devices=0", "-n0", *LOCKING)


@pytest.mark.slow
def test_a_killed_runs_device_stays_closed_until_its_worker_is_gone(project):
    project.write(
        first="def test_hangs():\n note('holding'); hang_in_native_code()",
        second="def test_second(): pass\nnote('second')",
    )
    first = project.start("first.py", "--ci-devices=0", *LOCKING)
    (holding,) = project.wait_for("holding")
    second = project.start("second.py", "--ci-devices=0", "-n0", *LOCKING)
    wait_until(lambda: "waiting" in second.log.read_text(), "the notice")
    first.kill()
    project.wait_for("second")
    assert not is_alive(holding["pid"])


@pytest.mark.slow
def test_runs_with_wide_cases_and_nested_pytests_neither_overlap_nor_deadlock(project):
    project.write(
        inner="def test_inner(): pass",
        test_busy=f"""
        def use(ci_device):
            began = time.time(); time.sleep(0.1)
            note("used", ids=ci_device.ids, began=began)
        @pytest.mark.allcards
        def test_wide(ci_device): use(ci_device)
        def test_nested(ci_device):
            options = ["inner.py", "-n0", "--ci-devices=0", *{LOCKING}]
            subprocess.check_call([sys.executable, "-m", "pytest", *options])
            use(ci_device)
        """,
    )
    runs = [project.start(f"--ci-devices={devices}", *LOCKING) for devices in ("0,1", "1,0")]
    assert [project.finish(run).status for run in runs] == [0, 0]
    for one, other in itertools.combinations(project.notes("used"), 2):
        assert not set(one["ids"]) & set(other["ids"]) or one["time"] <= other["began"]
