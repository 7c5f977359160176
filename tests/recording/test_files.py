"""The result file: bad paths, a full disk, appending, and a pytest started by a test."""

import resource

import pytest

from pytest_ciresults.results.csv.layout import HEADER
from tests.harness import failing_gate, slow

EARLIER = (
    f"{HEADER}8_92_9_212,ASCEND,1,test_old,test_old,0,pass,1.000,"
    "2025-01-07 00:52:56,2025-01-07 00:52:56,level0"
)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--ci-csv=bin", "it is a folder"),
        slow("--ci-csv=out.csv/below.csv", "a file stands where its folder should be"),
        slow("--ci-csv=/proc/out.csv", "cannot write /proc/out.csv"),
        slow("--ci-csv=out.csv --ci-devices=3-1", "runs backwards"),
        slow("--ci-csv=out.csv --ci-devices=auto --ci-platform=cpu", "found no device"),
        slow("--ci-csv=out.csv --ci-platform=tpu", "choose one of"),
        slow("--ci-csv=out.csv --ci-timeout=soon", "give a time"),
        slow("--ci-csv-append", "also pass --ci-csv"),
    ],
)
def test_bad_input_is_one_line_and_costs_no_row(project, arguments, cause):
    project.write(test_one="def test_one(): note('ran')")
    earlier = project.write_file("out.csv", EARLIER)
    outcome = project.run(*arguments.split())
    assert outcome.status == 4
    (line,) = outcome.output.strip().splitlines()
    assert cause in line
    assert earlier.read_text().startswith(EARLIER)
    assert len(project.rows()) == 1
    assert project.notes() == []


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--collect-only", "--setup-plan", "--fixtures"])
def test_a_call_that_runs_no_case_writes_nothing(project, option):
    project.write(test_one="def test_one(): pass")
    assert project.run("--ci-csv=new/out.csv", option).status == 0
    assert not (project.path / "new").exists()


def test_rows_are_there_while_the_run_goes_on_and_outlast_a_cleaned_folder(project):
    project.write(
        test_live="""
        import shutil
        def test_first(): pass
        def test_second():
            assert ",test_first,0,pass," in (HERE / "a/b/out.csv").read_text()
            shutil.rmtree(HERE / "a"); os.chdir("/")
        """
    )
    assert project.run("--ci-csv=a/b/out.csv").status == 0
    assert project.results("a/b/out.csv") == {"test_first": "pass", "test_second": "pass"}
    assert len(project.journal("end", "a/b/out.journal.jsonl")) == 2


@pytest.mark.parametrize("mode", [slow("-n0"), "--ci-csv-append"])
def test_a_full_disk_fails_the_run_but_not_its_tests(project, mode):
    project.write(test_many="@pytest.mark.parametrize('n', range(200))\ndef test_case(n): pass")
    # At the limit, Python would leave torn .pyc files to other tests.
    project.env = {"PYTHONDONTWRITEBYTECODE": "1"}
    outcome = project.run(
        "--ci-csv=out.csv",
        "-q",
        mode,
        "-pno:cacheprovider",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
    )
    assert outcome.status == 3
    assert "200 passed" in outcome.output
    assert "could not write all results" in outcome.output
    assert 10 < len(project.rows()) < 200
    assert all(line["exit_status"] for line in project.journal("finish"))


@pytest.mark.slow
def test_calls_append_in_turn_and_at_once(project):
    project.write(
        test_many="""
        @pytest.mark.parametrize("n", range(20))
        def test_case(n):
            if n == 0: note("began")
            wait_for("began", 3); time.sleep(0.005 * (os.getpid() % 3))
        """
    )
    project.write_file("out.csv", EARLIER)
    calls = [
        project.start("--ci-csv=out.csv", "--ci-csv-append", f"--ci-env-type=CALL{n}")
        for n in range(3)
    ]
    assert [project.finish(call).status for call in calls] == [0, 0, 0]
    project.record("--ci-csv-append", "--ci-env-type=LAST", "-n2")
    rows = project.rows()
    assert [rows[0]["Module"], rows[-1]["Env Type"], len(rows)] == ["test_old", "LAST", 81]
    starts = {
        (line["env_type"], line["nodeid"].split("::")[1]): line["time"]
        for line in project.journal("start")
    }
    times = [starts[row["Env Type"], row["Module"]] for row in rows[1:]]
    assert times == sorted(times)
    assert len(project.journal("finish")) == 4


@pytest.mark.slow
def test_appending_refuses_another_layout(project):
    project.write(test_one="def test_one(): pass")
    foreign = project.write_file("out.csv", "id,status\n1,passed\n")
    outcome = project.run("--ci-csv=out.csv", "--ci-csv-append")
    assert outcome.status == 4
    assert foreign.read_text() == "id,status\n1,passed\n"
    assert "is not a result file" in outcome.output
    assert not (project.path / "out.journal.jsonl").exists()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["addopts", "ini"])
def test_a_pytest_started_by_a_test_ignores_inherited_options(project, source):
    if source == "ini":
        project.ini("ci_csv = out.csv", "addopts = --ci-devices=3,4 --ci-platform=cpu")
    else:
        project.env = {"PYTEST_ADDOPTS": "--ci-csv=out.csv --ci-devices=3,4 --ci-platform=cpu"}
    project.write(
        conftest="def pytest_ciresults_devices(): return [3, 4]",
        inner="def test_inner(): assert os.environ['DEVICE_ID'] == os.environ['PARENT']",
        test_outer="""
        def start(*options):
            env = {**os.environ, "PARENT": os.environ["DEVICE_ID"]}
            command = [sys.executable, "-m", "pytest", "inner.py", *options]
            return subprocess.run(command, env=env).returncode
        def test_inherits(): assert start() == 0
        def test_own_file(): assert start("--ci-csv=own.csv") == 0
        def test_same_file(): assert start("--ci-csv=out.csv") == 4
        """,
    )
    assert project.run().status == 0
    assert sorted(project.results()) == ["test_inherits", "test_own_file", "test_same_file"]
    assert len(project.journal("run")) == 1
    assert project.column("Device ID", "own.csv") == {
        "test_inner": project.column("Device ID")["test_own_file"]
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("conftest", "mode", "status"),
    [
        ("import no_such_framework", "-q", 4),
        ("def pytest_configure(): raise RuntimeError('no driver')", "--ci-csv-append", 3),
        ("def pytest_sessionstart(): pytest.exit('no device', returncode=1)", "--ci-devices=0", 1),
    ],
)
def test_a_run_that_breaks_at_start_up_cannot_pass_for_the_one_before(
    project, ciresults, conftest, mode, status
):
    project.write(conftest=conftest, test_one="def test_one(): pass")
    project.write_file("out.csv", EARLIER)
    assert project.run("--ci-csv=out.csv", mode).status == status
    assert project.journal("finish")[0]["exit_status"] == status
    assert len(project.rows()) == (1 if mode == "--ci-csv-append" else 0)
    assert f"(exit status {status})" in failing_gate(ciresults, "out.csv")


@pytest.mark.slow
def test_appended_shards_pass_the_gate_only_when_all_are_there(project, ciresults):
    project.write(
        **dict.fromkeys(("test_a", "test_b"), "def test_one(): pass\ndef test_two(): pass")
    )
    for part, status in [(1, 1), (2, 0)]:
        calls = [
            project.start(
                f"test_{x}.py", "--ci-csv=out.csv", "--ci-csv-append", f"--ci-shard={part}/2"
            )
            for x in "ab"
        ]
        assert [project.finish(call).status for call in calls] == [0, 0]
        gate = ciresults("summary", "out.csv")
        assert gate.status == status
        assert gate.output.count("missing shard") == status
        assert "splits" not in gate.output
    assert len({(row["Case Name"], row["Module"]) for row in project.rows()}) == 4


@pytest.mark.parametrize("mode", [[], slow(["--ci-csv-append"])])
def test_a_file_that_holds_no_results_is_never_overwritten(project, mode):
    project.write(test_a="def test_a(): pass")
    outcome = project.run(*mode, "--ci-csv", "test_a.py")
    assert outcome.status == 4
    assert "is not a result file" in outcome.output
    assert (project.path / "test_a.py").read_text().endswith("def test_a(): pass")


@pytest.mark.slow
def test_a_path_that_would_hide_the_ini_file_is_refused(project, tmp_path_factory):
    project.write(test_a="def test_a(): pass")
    elsewhere = tmp_path_factory.mktemp("elsewhere") / "out.csv"
    assert project.run("--ci-csv", elsewhere).status == 0
    outcome = project.run("--ci-csv", elsewhere)
    assert outcome.status == 4
    assert f"write --ci-csv={elsewhere}" in outcome.output
