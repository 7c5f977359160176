"""An exception in the controller costs no row."""

import pytest

pytestmark = pytest.mark.slow


def test_an_interrupt_while_rows_are_taken_over_loses_none(project):
    project.write(
        conftest="""
        from pytest_ciresults.results.journal.lines import JournalLines
        def interrupt_once(*_, cases=JournalLines.cases):
            JournalLines.cases = cases
            raise KeyboardInterrupt
        if noted("ran"): JournalLines.cases = interrupt_once
        """,
        test_a="def test_good(): note('ran')\ndef test_bad(): assert False",
        test_b="pytest.importorskip('not_installed')",
    )
    project.record("--ci-resume", status=1)
    before = project.results()
    assert project.run("--ci-csv=out.csv", "--ci-resume").status == 2
    assert project.results() == before


def test_a_reporter_that_keeps_raising_leaves_a_row_for_each_running_case(project):
    project.write(
        conftest="""
        def pytest_runtest_logreport():
            if "PYTEST_XDIST_WORKER" not in os.environ: raise OSError("the reporter is down")
        """,
        test_a="def test_ends(): wait_for('began')\ndef test_runs(): note('began'); time.sleep(60)",
    )
    outcome = project.run("--ci-csv=out.csv", "--ci-devices=0-1", "--ci-retries=1")
    assert "OSError: the reporter is down" in outcome.output.splitlines()[-1]
    assert project.results() == {"test_ends": "interrupted", "test_runs": "interrupted"}


def test_under_dist_each_a_retry_belongs_to_its_own_workers_row(project):
    project.write(
        test_a="""
        @pytest.mark.ci_needs(retries=1)
        def test_flaky():
            name = f"tried {os.environ['DEVICE_ID']}"
            note(name)
            assert noted(name) > 1
        """
    )
    project.record("--ci-devices=0-1", "--dist=each", "-n2")
    assert [row["Result"] for row in project.rows()] == ["pass", "pass"]


def test_pinning_wins_over_a_variable_that_a_hook_sets_in_the_gateway(project):
    project.write(
        conftest="""
        def pytest_xdist_newgateway(gateway):
            gateway.remote_exec("import os; os.environ['DEVICE_ID'] = '7'").waitclose()
        """,
        test_a="def test_it(): assert os.environ['DEVICE_ID'] == '3'",
    )
    project.record("--ci-devices=3")
    assert project.results() == {"test_it": "pass"}
