"""--ci-retries, and finding a bad card."""

from xml.etree import ElementTree

import pytest

from pytest_ciresults import load_results, summarize

FAILS_ONCE = """
    def test_first(): note("first")

    {marker}
    def test_flaky():
        note("flaky")
        if noted("flaky") == 1:
            {failure}
"""


def summary_of(project):
    return summarize(load_results(project.path / "out.csv"))


def attempts(project, test):
    return [(each["result"], each["stay"]["devices"]) for each in project.ending(test)["attempts"]]


def test_a_crash_runs_again_in_a_new_process_on_another_device(project):
    project.write(test_a=FAILS_ONCE.format(marker="", failure="die()"))
    outcome = project.record("--ci-devices=0-1", "--ci-retries=2", "--junitxml=junit.xml", "-x")
    first, second = project.notes("flaky")
    assert attempts(project, "test_flaky") == [
        ("crash", [first["device"]]),
        ("pass", [second["device"]]),
    ]
    assert first["device"] != second["device"]
    assert second["pid"] != project.notes("first")[0]["pid"]
    assert project.column("Device ID")["test_flaky"] == second["device"]
    assert [each.test for each in summary_of(project).flaky] == ["test_a.py::test_flaky"]
    assert "flaky: test_a.py::test_flaky" in outcome.output
    assert " 2 passed " in outcome.output
    junit = ElementTree.parse(project.path / "junit.xml")
    assert [len(case) for case in junit.iter("testcase")] == [0, 0]


@pytest.mark.parametrize(
    "mode",
    [
        [],
        pytest.param(["-n1", "--dist=load"], marks=pytest.mark.slow),
        pytest.param(["--ci-devices=0"], marks=pytest.mark.slow),
    ],
    ids=["serial", "xdist", "planned"],
)
def test_the_marker_works_in_every_mode(project, mode):
    project.write(
        test_a=FAILS_ONCE.format(marker="@pytest.mark.ci_needs(retries=1)", failure="assert False")
    )
    project.record("-x", *mode)
    assert [result for result, _ in attempts(project, "test_flaky")] == ["fail", "pass"]
    assert len({note["pid"] for note in project.notes("flaky")}) == 2


@pytest.mark.slow
def test_a_case_that_always_fails_is_reported_once_with_its_command(project):
    project.write(test_a="def test_bad(): note('ran'); assert False\ndef test_good(): pass")
    outcome = project.record("--ci-devices=0-1", "--ci-retries=1", status=1)
    assert len(project.notes("ran")) == 2
    assert " 1 failed, 1 passed " in outcome.output
    device = project.notes("ran")[-1]["device"]
    command = summary_of(project).failures[0].command
    assert command.startswith(f"python -m pytest --ci-platform=cpu --ci-devices={device} ")
    assert f"rerun: {command}" in outcome.output
    assert " 1 failed in " in project.run(*command.split()[3:]).output


@pytest.mark.slow
def test_an_xfail_on_the_retry_does_not_hide_the_failure(project):
    project.write(
        test_a="""
        def test_it():
            note("ran")
            assert noted("ran") > 1
            pytest.xfail("no such card")
        """
    )
    project.record("--ci-retries=1", status=1)
    assert "its retry was skipped: no such card" in project.message("test_it")


@pytest.mark.slow
def test_a_failure_whose_retry_never_comes_reaches_pytest(project):
    project.write(
        test_a="""
        def test_flaky(): wait_for("busy"); assert False, "the first failure"
        def test_stop(): note("busy"); time.sleep(2); pytest.exit("enough")
        """
    )
    outcome = project.record("--ci-devices=0-1", "--ci-retries=1", status=2)
    assert project.results()["test_flaky"] == "fail"
    assert "FAILED test_a.py::test_flaky - AssertionError: the first failure" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reruns", "retries", "failure"),
    [(1, 3, "assert False"), (2, 1, "assert False"), (1, 3, "die()")],
)
def test_attempts_do_not_multiply_with_rerunfailures(project, reruns, retries, failure):
    project.plugins = ["rerunfailures"]
    project.write(test_a=f"def test_bad(): note('ran'); {failure}")
    project.record(f"--reruns={reruns}", f"--ci-retries={retries}", status=1)
    expected = 1 + max(reruns, retries)
    assert len(project.notes("ran")) == expected
    assert len(project.ending("test_bad")["attempts"]) == expected


@pytest.mark.slow
def test_a_failure_neither_splits_a_dependency_group_nor_is_retried_out_of_it(project):
    project.plugins = ["dependency"]
    project.write(
        test_a="""
        @pytest.mark.dependency()
        def test_base(): pass
        @pytest.mark.dependency(depends=["test_base"])
        def test_bad(): note("bad"); assert False
        @pytest.mark.dependency(depends=["test_base"])
        def test_good(): pass
        """,
        test_b="@pytest.mark.parametrize('n', range(20))\ndef test_other(n): time.sleep(0.05)",
    )
    project.record("--ci-devices=0-1", "--ci-retries=1", status=1)
    assert project.results()["test_good"] == "pass"
    assert len(project.notes("bad")) == 1


@pytest.mark.slow
def test_xdists_scheduler_is_refused(project):
    outcome = project.run("-n2", "--dist=load", "--ci-retries=1")
    assert outcome.status == 4
    assert "--ci-retries needs this plugin's scheduler" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(("option", "runs"), [("--ci-resume", 2), ("--ci-quarantine=list.txt", 1)])
def test_the_error_of_a_shared_fixture_is_not_put_down_to_the_last_case(project, option, runs):
    project.write_file("list.txt", "test_a.py::test_unrelated")
    project.write(
        test_a="""
        @pytest.fixture(scope="module")
        def pool():
            yield
            raise RuntimeError("leaked 3 buffers")

        def test_uses(pool): pass
        def test_unrelated(): pass
        """
    )
    for _ in range(runs):
        outcome = project.record("--ci-devices=0", option, status=1)
        assert "leaked 3 buffers" in outcome.output
        assert summary_of(project).status == "failure"


@pytest.mark.slow
@pytest.mark.parametrize("terse", [[], ["-q"], ["--no-header"]])
def test_an_option_that_is_not_used_is_named_once_with_or_without_a_header(project, terse):
    project.write(test_a="def test_it(): pass")
    outcome = project.record("-n0", "--ci-retries=1", *terse)
    assert outcome.output.count("--ci-retries is not used without workers") == 1
