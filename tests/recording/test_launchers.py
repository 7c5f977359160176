"""pytest under a launcher: every rank is a pytest of its own, and all write one file."""

import sys

import pytest

from tests.harness import DUMPS, slow

LAUNCHERS = {
    "torchrun": "RANK={0} LOCAL_RANK={0} WORLD_SIZE={1} TORCHELASTIC_RUN_ID=none",
    "srun": (
        "SLURM_PROCID={0} SLURM_LOCALID={0} SLURM_STEP_NUM_TASKS={1} SLURM_JOB_ID=7 SLURM_STEP_ID=0"
    ),
    "a pod": "RANK={0} WORLD_SIZE={1}",
}
IMPATIENT = """
    from pytest_ciresults.results import rank_files
    rank_files.TIME_TO_FINISH = 1.5
    rank_files.TIME_TO_BE_JOINED = 0
"""
SUITE = """
    def test_good(): note("began"); wait_for("began", 2)
    def test_bad(ci_device): assert ci_device.rank == 0
    def test_skips_on_one(ci_device): ci_device.rank or pytest.skip("not here")
"""
# As the real one, it is the parent of its ranks, and its command ends in theirs.
TORCHRUN = """
import os, subprocess, sys
ranks = []
for n in sys.argv[1]:
    env = {**os.environ, "RANK": n, "LOCAL_RANK": n, "WORLD_SIZE": "2"}
    ranks.append(subprocess.Popen([sys.executable, *sys.argv[2:]], env=env))
sys.exit(max(rank.wait() for rank in ranks))
"""


def start_rank(project, rank, *arguments, size=2, launcher="torchrun"):
    before = project.env
    project.env = {
        **before,
        **dict(each.split("=") for each in LAUNCHERS[launcher].format(rank, size).split()),
    }
    process = project.start("--ci-csv=out.csv", "--ci-platform=cpu", *arguments)
    project.env = before
    return process


def launch(project, *arguments, ranks=(0, 1), **options):
    return [
        project.finish(each).status
        for each in [start_rank(project, n, *arguments, **options) for n in ranks]
    ]


def torchrun(project, ranks, *arguments):
    project.write_file("torchrun", TORCHRUN)
    options = ("--ci-csv=out.csv", "--ci-platform=cpu", *arguments)
    return project.finish(
        project.spawn(sys.executable, "torchrun", ranks, "-m", "pytest", *options)
    )


@pytest.mark.parametrize("launcher", ["torchrun", slow("srun"), slow("a pod")])
def test_all_ranks_make_one_row_with_the_worst_result(project, ciresults, launcher):
    project.write(test_suite=SUITE)
    assert launch(project, launcher=launcher) == [0, 1]
    assert project.results() == {
        "test_good": "pass",
        "test_bad": "fail",
        "test_skips_on_one": "pass",
    }
    assert set(project.column("Device ID").values()) == {"0+1"}
    assert project.message("test_bad").startswith("rank 1: AssertionError: assert 1 == 0")
    assert [line["exit_status"] for line in project.journal("finish")] == [1]
    assert ciresults("validate", "out.csv").status == 0
    assert ciresults("summary", "out.csv").status == 1
    assert not list(project.path.glob(".*ranks*"))


@pytest.mark.slow
def test_a_second_launch_replaces_the_first_or_adds_to_it(project, ciresults):
    project.write(test_suite=SUITE)
    project.env = {"CUDA_VISIBLE_DEVICES": "4,6"}
    assert launch(project, "--ci-platform=cuda") == [0, 1]
    assert launch(project, "--ci-platform=cuda", "-k", "good") == [0, 0]
    assert launch(project, "--ci-platform=cuda", "-k", "skips", "--ci-csv-append") == [0, 0]
    assert project.column("Device ID") == {"test_good": "4+6", "test_skips_on_one": "4+6"}
    assert len(project.journal("finish")) == 2
    assert ciresults("summary", "out.csv").status == 0


@pytest.mark.slow
def test_a_usage_error_keeps_the_earlier_rows_and_fails_the_gate(project, ciresults):
    project.write(test_one="def test_one(): pass")
    project.record()
    assert launch(project, "absent.py") == [4, 4]
    assert project.results() == {"test_one": "pass"}
    assert "was called wrongly" in ciresults("summary", "out.csv").output


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_is_killed_leaves_an_unfinished_run(project, ciresults, victim):
    body = f"def test_dies(ci_device): ci_device.rank == {victim} and die()"
    project.write(test_suite=SUITE.partition("    def test_bad")[0] + f"    {body}")
    assert sorted(launch(project)) == [-9, 1]
    assert project.results() == {"test_good": "pass", "test_dies": "crash"}
    assert project.message("test_dies").startswith(f"rank {victim}: crash")
    assert "did not finish" in ciresults("summary", "out.csv").output


@pytest.mark.slow
def test_rows_are_there_when_all_ranks_are_killed(project, ciresults):
    project.write(test_suite=SUITE + "    def test_long(): note('long'); time.sleep(600)")
    ranks = [start_rank(project, n) for n in (0, 1)]
    project.wait_for("long", 2)
    for rank in ranks:
        rank.kill()
        rank.wait()
    assert project.results() == {
        "test_good": "pass",
        "test_bad": "fail",
        "test_skips_on_one": "pass",
    }
    assert "still running: test_suite.py::test_long" in ciresults("summary", "out.csv").output


@pytest.mark.slow
def test_a_rank_that_never_reports_leaves_an_unfinished_run(project, ciresults):
    project.write(conftest=IMPATIENT, test_suite=SUITE)
    launch(project, "-k", "good", size=4)
    assert project.journal("finish") == []
    assert ciresults("summary", "out.csv").status == 1
    assert [line["message"] for line in project.journal("warning")] == ["ranks 2-3 never reported"]


@pytest.mark.slow
def test_the_only_rank_that_a_launcher_got_going_is_not_taken_for_alone(project, ciresults):
    project.write(conftest=IMPATIENT, test_one="def test_one(): pass")
    assert "rank 1 never reported" in torchrun(project, "0").output
    assert project.results() == {"test_one": "pass"}
    assert ciresults("summary", "out.csv").status == 1


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torchrun", "a pod"])
def test_a_pytest_that_only_inherits_the_variables_is_an_ordinary_run(project, ciresults, launcher):
    project.write(conftest=IMPATIENT, test_one="def test_one(): assert noted('fixed')")
    assert launch(project, ranks=[3], size=8, launcher=launcher) == [1]
    assert project.message("test_one").startswith("AssertionError")
    project.note("fixed")
    assert launch(project, ranks=[3], size=8, launcher=launcher) == [0]
    assert project.results() == {"test_one": "pass"}
    assert ciresults("summary", "out.csv").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_rank_that_comes_after_the_other_has_left_still_counts(project, ciresults, order):
    project.write(conftest=IMPATIENT, test_suite=SUITE)
    for rank in order:
        launch(project, "-k", "bad", ranks=[rank])
    assert project.results() == {"test_bad": "fail"}
    assert project.column("Device ID") == {"test_bad": "0+1"}
    assert ciresults("validate", "out.csv").status == 0


@pytest.mark.slow
def test_tasks_of_an_srun_with_commands_of_their_own_are_runs_of_their_own(project, ciresults):
    project.write(conftest=IMPATIENT, test_two="def test_0(): pass\ndef test_1(): pass")
    tasks = [
        start_rank(project, n, "--ci-csv-append", f"-k=test_{n}", launcher="srun") for n in (0, 1)
    ]
    assert [project.finish(task).status for task in tasks] == [0, 0]
    assert len(project.rows()) == 2
    assert len(project.journal("finish")) == 2
    assert ciresults("summary", "out.csv").status == 0


@pytest.mark.slow
def test_msruns_scheduler_is_no_rank(project):
    project.write(test_one="def test_one(): pass")
    project.env = {"MS_ROLE": "MS_SCHED", "MS_WORKER_NUM": "2"}
    assert project.run("--ci-csv=out.csv", "--ci-platform=cpu").status == 0
    assert not (project.path / "out.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("csv", [["--ci-csv=out.csv"], []])
def test_one_rank_speaks_to_github_for_all_and_one_writes_goldens(project, csv):
    hits = str(DUMPS / "range" / "golden.json")
    checking = f"""
    def test_hits(golden_watchpoints):
        golden_watchpoints.check({hits!r}); note("checked"); wait_for("checked", 2)
    """
    project.write(test_suite=SUITE + checking)
    project.env = {"GITHUB_OUTPUT": str(project.path / "outputs")}
    project.write_file("torchrun", TORCHRUN)
    options = ["--ci-github", "--golden-update", "--ci-platform=cpu", *csv]
    output = project.finish(
        project.spawn(sys.executable, "torchrun", "01", "-m", "pytest", *options)
    ).output
    assert [
        line for line in (project.path / "outputs").read_text().split() if "status" in line
    ] == ["status=failure"]
    assert output.count("created: golden") == 1
    assert output.count("only rank 0 writes goldens") == 1


@pytest.mark.slow
def test_the_launcher_meets_the_needs_of_cases_and_shares_out_the_devices(project):
    project.write(
        test_needs="""
        @pytest.mark.ci_needs(devices=2, ranks=True)
        def test_two(): note("ran", worker=os.environ.get("PYTEST_XDIST_WORKER"))
        @pytest.mark.ci_needs(devices=4, ranks=True)
        def test_four(): pass
        """
    )
    assert (
        "--ci-devices is not used"
        in torchrun(project, "01", "--ci-devices=0-1", "--ci-skip-unmet").output
    )
    assert project.results() == {"test_two": "pass", "test_four": "skip"}
    assert [note["worker"] for note in project.notes("ran")] == [None, None]


@pytest.mark.slow
def test_a_rank_that_collects_nothing_fails_the_run(project):
    project.write(
        conftest="""
        def pytest_collection_modifyitems(items):
            if os.environ["RANK"] == "1": items.clear()
        """,
        test_a="def test_it(): time.sleep(1)",
    )
    launch(project)
    assert project.journal("finish")[-1]["exit_status"] == 1
    assert [line["message"] for line in project.journal("warning")] == ["rank 1 collected no case"]


@pytest.mark.slow
def test_a_failure_beside_a_skip_says_that_the_ranks_disagreed(project):
    project.write(
        test_a="""
        def test_it(ci_device):
            if ci_device.rank == 0:
                pytest.skip("not here")
            wait_for("next")
            raise ConnectionResetError
        def test_next(): note("next")
        """
    )
    torchrun(project, "01")
    assert project.results() == {"test_it": "fail", "test_next": "pass"}
    assert "The ranks disagreed: rank 0 skipped it" in project.message("test_it")
