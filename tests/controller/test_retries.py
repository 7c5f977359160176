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


@pytest.mark.parametrize(
    ("failure", "result"),
    [("assert False", "fail"), ("die()", "crash"), ("time.sleep(60)", "timeout")],
)
def test_a_failure_runs_again_in_a_new_process_on_another_device(project, failure, result):
    project.write(test_a=FAILS_ONCE.format(marker="", failure=failure))
    outcome = project.record(
        "--ci-devices=0-1", "--ci-retries=2", "--ci-timeout=3", "--junitxml=junit.xml", "-x"
    )
    first, second = project.notes("flaky")
    assert attempts(project, "test_flaky") == [
        (result, [first["device"]]),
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
    "mode", [[], ["-n1", "--dist=load"], ["--ci-devices=0-1"], ["--ci-devices=0", "--ci-isolate"]]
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
    outcome = project.record("--ci-devices=0-1", "--ci-retries=2", status=1)
    assert len(project.notes("ran")) == 3
    assert " 1 failed, 1 passed " in outcome.output
    device = project.notes("ran")[-1]["device"]
    command = f"pytest --ci-platform=cpu --ci-devices={device} test_a.py::test_bad"
    assert f"rerun: {command}" in outcome.output
    assert summary_of(project).failures[0].command == command
    assert " 1 failed in " in project.run(*command.split()[1:]).output


@pytest.mark.slow
def test_a_case_with_two_devices_is_retried_on_two_others(project):
    project.write(
        test_a=FAILS_ONCE.format(marker="@pytest.mark.ci_needs(devices=2)", failure="assert False")
    )
    project.record("--ci-devices=0-3", "--ci-retries=1")
    (_, first), (_, second) = attempts(project, "test_flaky")
    assert sorted(first + second) == ["0", "1", "2", "3"]


@pytest.mark.slow
@pytest.mark.parametrize("way_out", ["skip", "xfail"])
def test_a_skip_on_the_retry_does_not_hide_the_failure(project, way_out):
    project.write(
        test_a=f"""
        def test_it():
            note("ran")
            assert noted("ran") > 1
            pytest.{way_out}("no such card")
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
@pytest.mark.parametrize(("reruns", "retries"), [(1, 3), (2, 1)])
@pytest.mark.parametrize("failure", ["assert False", "die()"])
def test_attempts_do_not_multiply_with_rerunfailures(project, reruns, retries, failure):
    project.plugins = ["rerunfailures"]
    project.write(test_a=f"def test_bad(): note('ran'); {failure}")
    project.record(f"--reruns={reruns}", f"--ci-retries={retries}", status=1)
    expected = 1 + max(reruns, retries)
    assert len(project.notes("ran")) == expected
    assert len(project.ending("test_bad")["attempts"]) == expected


@pytest.mark.slow
def test_retries_stop_once_the_build_is_plainly_broken(project):
    project.write(
        test_a="@pytest.mark.parametrize('n', range(60))\ndef test_bad(n): note('ran'); assert False"
    )
    outcome = project.record("--ci-devices=0-1", "--ci-retries=1", status=1)
    assert list(project.results().values()) == ["fail"] * 60
    assert 70 <= len(project.notes("ran")) <= 76
    assert "so no more failures were retried" in outcome.output
    assert "retired" not in outcome.output


@pytest.mark.slow
def test_a_bad_card_is_retired_after_a_handful_of_cases(project):
    project.write(
        test_a="""
        @pytest.mark.parametrize("n", range(100))
        def test_case(n):
            note("ran")
            assert os.environ["DEVICE_ID"] != "2"
            time.sleep(0.25)
        """
    )
    outcome = project.record("--ci-devices=0-3", "--ci-retries=1")
    assert list(project.results().values()) == ["pass"] * 100
    assert sum(note["device"] == "2" for note in project.notes("ran")) == 3
    evidence = (
        "was retired: 3 cases in a row failed there and passed elsewhere (test_a.py::test_case["
    )
    assert evidence in outcome.output
    assert [
        each.message[:8] for each in summary_of(project).warnings if evidence in each.message
    ] == ["device 2"]


@pytest.mark.slow
def test_a_spoilt_process_does_not_condemn_its_card(project):
    project.write(
        test_a="""
        spoilt = []

        @pytest.mark.parametrize("n", range(30))
        def test_case(n):
            if os.environ["DEVICE_ID"] == "1" and not noted("spoilt"):
                spoilt.append(note("spoilt"))
            assert not spoilt
            time.sleep(0.2)
        """
    )
    assert "retired" not in project.record("--ci-devices=0-1", "--ci-retries=1").output
    assert len(summary_of(project).flaky) == 2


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
def test_a_case_on_all_devices_is_not_retried_on_fewer(project):
    project.write(
        conftest="def pytest_ciresults_device_healthy(device): return device != '1'",
        test_a="""
        @pytest.mark.ci_needs(devices="all")
        def test_all(): note("all"); assert noted("all") > 1
        @pytest.mark.parametrize("n", range(6))
        def test_one(n): time.sleep(0.2)
        """,
    )
    project.record("--ci-devices=0-2", "--ci-retries=2", status=1)
    assert len(project.notes("all")) == 1


@pytest.mark.slow
def test_a_retry_does_not_wait_for_a_device_that_another_run_has(project):
    project.write(
        test_a=FAILS_ONCE.format(marker="", failure="assert False"),
        hold="def test_it(): note('held'); time.sleep(600)",
    )
    locking = ("--ci-lock-devices", "--ci-lock-dir=locks")
    project.start("hold.py", "--ci-devices=1", *locking)
    project.wait_for("held")
    project.record("--ci-devices=0-1", "--ci-retries=1", *locking)
    assert attempts(project, "test_flaky") == [("fail", ["0"]), ("pass", ["0"])]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--ci-retries=1", "--ci-resume", "--ci-quarantine=list.txt"])
def test_the_error_of_a_shared_fixture_is_not_put_down_to_the_last_case(project, option):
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
    for _ in range(2):
        outcome = project.record("--ci-devices=0", option, status=1)
        assert "leaked 3 buffers" in outcome.output
        assert summary_of(project).status == "failure"


@pytest.mark.slow
@pytest.mark.parametrize("terse", [[], ["-q"], ["--no-header"]])
def test_an_option_that_is_not_used_is_named_once_with_or_without_a_header(project, terse):
    project.write(test_a="def test_it(): pass")
    outcome = project.record("-n0", "--ci-retries=1", *terse)
    assert outcome.output.count("--ci-retries is not used without workers") == 1
