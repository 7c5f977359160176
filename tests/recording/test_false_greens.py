"""Ways in which a bad run could pass the gate, or lose a result."""

import signal
import sys

import pytest

from tests.harness import failing_gate, slow, wait_until
from tests.made import case, write_run

ONE = "def test_one(): pass"
LOCKING = ("--ci-devices=0", "--ci-lock-devices", "--ci-lock-dir=locks")


@pytest.fixture
def last_night(project, ciresults):
    """A green file lies where the next run will write."""
    project.write(test_one=ONE)
    write_run(project.path / "out.csv", case("test_one.py::test_one"))
    assert ciresults("summary", "out.csv").status == 0
    return (project.path / "out.csv").read_text()


@pytest.mark.parametrize("mode", ["--ci-devices=0", slow("-n1"), slow("-n0")])
def test_a_case_that_passes_after_its_limit_is_a_timeout(project, mode):
    project.write(
        test_woken="def test_woken(): ctypes.PyDLL(None).sleep(30)\ndef test_after(): pass"
    )
    project.record(mode, "--ci-timeout=1", status=1)
    assert project.results() == {"test_woken": "timeout", "test_after": "pass"}


@pytest.mark.slow
def test_a_second_writer_of_one_file_is_refused(project):
    project.write(
        first="def test_fails():\n note('running'); wait_for('refused'); assert False", second=ONE
    )
    first = project.start("first.py", "--ci-csv=out.csv")
    project.wait_for("running")
    for extra in ([], ["--ci-csv-append"]):
        second = project.run("second.py", "--ci-csv=out.csv", *extra)
        assert second.status == 4
        assert "another pytest is writing" in second.output
    project.note("refused")
    assert project.finish(first).status == 1
    assert project.results() == {"test_fails": "fail"}
    assert len(project.journal("run")) == 1
    assert not list(project.path.glob(".out.csv*"))


@pytest.mark.parametrize(
    "mistake", ["--no-such-option", slow("--ci-timeout=soon"), slow("no_such_file.py")]
)
def test_a_usage_error_fails_the_gate_and_keeps_the_earlier_rows(
    project, ciresults, last_night, mistake
):
    assert project.run("--ci-csv=out.csv", mistake).status == 4
    gate = ciresults("summary", "out.csv")
    assert gate.status == 1
    assert "called wrongly" in gate.output
    assert (project.path / "out.csv").read_text().startswith(last_night)
    assert project.run_rows() == ["error"]
    project.record()
    assert ciresults("summary", "out.csv").status == 0
    assert len(project.journal("run")) == 1


@pytest.mark.slow
def test_a_usage_error_fails_the_gate_beside_a_bare_csv_too(project, ciresults, last_night):
    (project.path / "out.journal.jsonl").unlink()
    assert project.run("--ci-csv=out.csv", "--no-such-option").status == 4
    gate = ciresults("summary", "out.csv")
    assert gate.status == 1
    assert "1 passed" in gate.output
    assert "does not belong" not in gate.output


@pytest.mark.slow
def test_sigterm_while_conftest_imports_is_on_record(project, ciresults, last_night):
    project.write(conftest="note('importing'); time.sleep(600)")
    process = project.start("--ci-csv=out.csv")
    project.wait_for("importing")
    assert "did not finish" in failing_gate(ciresults, "out.csv")
    process.terminate()
    assert project.finish(process).status == project.journal("finish")[-1]["exit_status"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "--dist=load", "-n1"])
def test_sigterm_while_waiting_for_a_device_is_on_record(project, ciresults, last_night, mode):
    project.write(holder="def test_holds():\n note('holding'); time.sleep(600)")
    project.start("holder.py", *LOCKING, "-n0")
    project.wait_for("holding")
    waiting = project.start("--ci-csv=out.csv", "--ci-github", *LOCKING, mode)
    wait_until(lambda: "waiting for device" in waiting.log.read_text())
    waiting.terminate()
    assert project.finish(waiting).status == project.journal("finish")[-1]["exit_status"] == 2
    assert "(exit status 2)" in failing_gate(ciresults, "out.csv")
    assert not list(project.path.glob("tmp/ciresults-*"))


@pytest.mark.parametrize(
    ("conftest", "option", "status"),
    [
        ("def pytest_sessionfinish(): raise RuntimeError('late')", "-q", 1),
        slow("def pytest_unconfigure(): raise SystemExit(9)", "-q", 9),
        slow(
            "def pytest_terminal_summary(): os.kill(os.getpid(), signal.SIGTERM); time.sleep(5)",
            "-q",
            2,
        ),
        slow(
            "def pytest_terminal_summary(): os.kill(os.getpid(), signal.SIGINT); time.sleep(5)",
            "-q",
            2,
        ),
        slow("", "--junitxml=/proc/out.xml", 1),
        slow("def pytest_configure(config): config.add_cleanup(lambda: 1 / 0)", "-q", 1),
    ],
)
def test_a_failure_after_the_last_case_is_in_the_journal(
    project, ciresults, conftest, option, status
):
    project.write(conftest=conftest, test_one=ONE)
    project.record(option, status=status)
    assert project.results() == {"test_one": "pass"}
    assert f"(exit status {status})" in failing_gate(ciresults, "out.csv")


@pytest.mark.parametrize("mode", ["-n0", slow("-n1"), slow("--ci-devices=0")])
def test_a_crash_while_python_exits_fails_the_run_everywhere(project, ciresults, mode):
    project.write(test_exit="import atexit\ndef test_unloads(): atexit.register(os.abort)")
    process = project.start("--ci-csv=out.csv", mode)
    assert project.finish(process).status == (-signal.SIGABRT if mode == "-n0" else 1)
    wait_until(lambda: not project.leftovers())
    assert project.journal("finish")[-1]["exit_status"] == process.returncode
    assert "after its last case" in process.log.read_text()
    warning = project.journal("warning")[0]
    assert "SIGABRT" in warning["message"]
    assert warning["message"] in ciresults("summary", "out.csv").output


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--ci-timeout=60", "--ci-isolate", "-n0"])
def test_fail_on_flaky_sees_reruns_in_other_processes(project, mode):
    project.plugins = ["rerunfailures"]
    project.write(test_flaky="def test_flaky():\n note('try'); assert noted('try') == 2")
    project.record("--reruns=2", "--fail-on-flaky", mode, status=7)
    assert project.results() == {"test_flaky": "pass"}


@pytest.mark.slow
def test_a_report_with_a_context_is_not_taken_for_a_subtest(project):
    project.write(
        conftest="""
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport():
            report = yield
            report.context = "mine"
            return report
        """,
        test_one="def test_one(): time.sleep(0.05)",
    )
    project.record()
    assert project.results() == {"test_one": "pass"}
    assert float(project.column("TimeCost")["test_one"]) >= 0.05


@pytest.mark.slow
def test_an_attempt_that_a_plugin_hides_is_still_a_failed_attempt(project):
    project.write(
        conftest="""
        from _pytest.runner import runtestprotocol
        def pytest_runtest_protocol(item, nextitem):
            for hidden in (True, False):
                item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
                for report in runtestprotocol(item, nextitem=nextitem, log=False):
                    if not (hidden and report.failed):
                        item.ihook.pytest_runtest_logreport(report=report)
                item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
            return True
        """,
        test_flaky="def test_flaky():\n note('try'); assert noted('try') == 2",
    )
    project.record("-n1")
    assert [attempt["result"] for attempt in project.ending("test_flaky")["attempts"]] == [
        "fail",
        "pass",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "removed", ["shutil.rmtree(HERE / 'out')", "os.remove(HERE / 'out/all.csv')"]
)
def test_appended_rows_outlast_a_test_that_cleans_up(project, ciresults, removed):
    project.write(
        earlier="def test_earlier(): assert False",
        test_many=f"""
        import shutil
        @pytest.mark.parametrize("n", range(20))
        def test_case(n):
            if n == 10: {removed}
        """,
    )
    assert project.run("earlier.py", "--ci-csv=out/all.csv", "--ci-csv-append").status == 1
    assert project.run("--ci-csv=out/all.csv", "--ci-csv-append").status == 0
    assert list(project.results("out/all.csv").values()) == ["fail"] + ["pass"] * 20
    assert ciresults("validate", "out", "--strict").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "-n1", "--ci-devices=0"])
def test_two_cases_with_one_node_id_keep_their_own_marks(project, mode):
    project.write(
        conftest="""
        def pytest_collection_modifyitems(items):
            for item in items: item._nodeid = "test_twins.py::test_twin"
        """,
        test_twins="""
        @pytest.mark.level0
        def test_a(): pass
        @pytest.mark.level1
        @pytest.mark.ci_needs(isolate=True)
        def test_b(): assert False
        """,
    )
    project.record(mode, status=1)
    assert [(row["Case Level"], row["Result"]) for row in project.rows()] == [
        ("level0", "pass"),
        ("level1", "fail"),
    ]


@pytest.mark.slow
def test_a_program_that_calls_pytest_main_keeps_no_watchdog(project):
    project.write(test_one=ONE)
    program = (
        "import pytest, kit; pytest.main(['--ci-csv=out.csv']); "
        "kit.note('done'); kit.wait_for('seen')"
    )
    process = project.spawn(sys.executable, "-c", program)
    project.wait_for("done")
    wait_until(
        lambda: [each.pid for each in project.leftovers()] == [process.pid], "the watchdog to go"
    )
    project.note("seen")
    assert project.finish(process).status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("needs", "mode"), [("isolate=True", "-n0"), ("devices=2", "--ci-devices=0-1")]
)
def test_a_usage_error_in_a_fresh_process_fails_its_case(project, needs, mode):
    project.write(
        conftest="""
        def pytest_collection_modifyitems(items):
            if not any(item.name == "test_listed" for item in items):
                raise pytest.UsageError("test_listed is gone")
        """,
        test_a=f"@pytest.mark.ci_needs({needs})\ndef test_fresh(): pass",
        test_b="def test_listed(): pass",
    )
    project.record(mode, status=1)
    assert project.results() == {"test_fresh": "crash", "test_listed": "pass"}
    assert "test_listed is gone" in project.message("test_fresh")
