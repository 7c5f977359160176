"""A fresh process has its device to itself. A file lock plays a framework's memory pool."""

import pytest

POOL = """
    import fcntl
    def take_the_pool():
        if not hasattr(sys, "pool"):
            sys.pool = open(HERE / f"device{os.environ['DEVICE_ID']}.pool", "w")
            fcntl.flock(sys.pool, fcntl.LOCK_EX | fcntl.LOCK_NB)
    @pytest.mark.parametrize("n", range(4))
    def test_before(n): take_the_pool(); time.sleep(0.1)
"""
AFTER = """
    @pytest.mark.parametrize("n", range(4))
    def test_after(n): take_the_pool(); time.sleep(0.1)
"""


@pytest.mark.parametrize(
    "mode",
    [
        ["--ci-devices=0-1"],
        pytest.param(["--ci-devices=0", "--dist=loadfile"], marks=pytest.mark.slow),
    ],
    ids=["alone", "in a group"],
)
def test_an_isolated_case_runs_beside_no_worker(project, mode):
    project.write(
        test_a=f"""{POOL}
    @pytest.mark.ci_needs(isolate=True)
    def test_isolated(): assert not hasattr(sys, "pool"); take_the_pool(){AFTER}"""
    )
    project.record(*mode)
    assert list(project.results().values()) == ["pass"] * 9
    assert len(project.ending("test_isolated")["attempts"]) == 1


@pytest.mark.slow
def test_a_retry_runs_beside_no_worker(project):
    project.write(
        test_a=f"""{POOL}
    def test_flaky():
        was_fresh = not hasattr(sys, "pool")
        take_the_pool()
        note("tried")
        assert noted("tried") > 1 and was_fresh{AFTER}"""
    )
    project.record("--ci-devices=0", "--ci-retries=1")
    assert [each["result"] for each in project.ending("test_flaky")["attempts"]] == ["fail", "pass"]
    assert list(project.results().values()) == ["pass"] * 9
