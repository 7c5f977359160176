"""The one flag in the jobs of a real Slurm cluster."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from pytest_ciresults import load_results
from tests.harness import Outcome, is_alive, slow, wait_until
from tests.slurm import SlurmCluster, can_hide_files, why_no_cluster

pytestmark = pytest.mark.skipif(bool(why_no_cluster()), reason=str(why_no_cluster()))

TWO_NODES = ("--nodes=2", "--gres=gpu:2")
# With a graphics driver, Slurm's masks alone do not tell the vendor.
PLATFORM = ("-o", "ci_platform=cuda") if os.path.exists("/dev/dri") else ()
PYTEST = (sys.executable, "-m", "pytest", "--ci-devices=auto", *PLATFORM)
RECORDING = (*PYTEST, "--ci-csv=out.csv")
EVERY_DEVICE = {("n1", "0"), ("n1", "1"), ("n2", "0"), ("n2", "1")}

WHERE = """
def where(name="case", **facts):
    variables = {"node": "SLURMD_NODENAME", "gpus": "CUDA_VISIBLE_DEVICES"}
    note(name, **{key: os.environ[name] for key, name in variables.items()}, **facts)
"""


@pytest.fixture
def start_cluster(project):
    with ExitStack() as stack:

        def start(*arguments, **options):
            cluster = stack.enter_context(SlurmCluster(*arguments, **options))
            project.env = {**cluster.variables, "PATH": os.environ["PATH"]}
            return cluster

        yield start


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()


def write_cases(project, count, then=""):
    """They all run at once, so each needs a worker of its own."""
    project.write(
        test_a=f"""{WHERE}
@pytest.mark.parametrize("number", range({count}))
def test_a(number):
    where()
    wait_for("case", {count})
    {then}
"""
    )


def submit(project, *options, command=RECORDING):
    wrapped = f"--wrap=exec {shlex.join(map(str, command))}"
    assert (
        project.finish(project.spawn("sbatch", "--output=job.txt", *options, wrapped)).status == 0
    )


def finish_batch(project, also="FAILED"):
    """``sbatch --wait`` would ask only every half minute."""

    def exit_status():
        shown = subprocess.check_output(
            ["scontrol", "show", "job", "1"], env=project.env, text=True
        )
        is_over = re.search(rf"JobState=(COMPLETED|FAILED|CANCELLED|{also})", shown)
        return is_over and re.search(r"ExitCode=(\d+)", shown)

    status = int(wait_until(exit_status, "the job to end")[1])
    outcome = Outcome(status, (project.path / "job.txt").read_text())
    print(outcome.output)
    return outcome


def sbatch(project, *options, command=RECORDING):
    submit(project, *options, command=command)
    return finish_batch(project)


def salloc(project, *options, command=RECORDING):
    return project.finish(project.spawn("salloc", "--quiet", *options, *command))


def places(project):
    """Where the cases say that they ran, which the rows must say too."""
    seen = {(note["node"], note["gpus"]) for note in project.notes("case")}
    assert seen == {(row["Environment IP"], row["Device ID"]) for row in project.rows()}
    return seen


@pytest.mark.parametrize("launch", [salloc, slow(sbatch)])
def test_every_device_of_every_node_is_used_through_one_step_for_each(project, cluster, launch):
    write_cases(project, 4)
    project.write(
        test_b="""
        @pytest.mark.parametrize("number", range(3))
        @pytest.mark.ci_needs(isolate=True)
        def test_b(number): pass

        def test_steps():
            command = ["squeue", "--steps", "--noheader", "--format=%i"]
            note("steps", ids=subprocess.check_output(command, text=True).split())
        """
    )
    outcome = launch(project, *TWO_NODES)
    assert outcome.status == 0
    assert places(project) == EVERY_DEVICE
    assert "Slurm job 1: 4 devices on 2 nodes" in outcome.output
    assert "n1, n2: devices 0,1 (cuda)" in outcome.output
    assert "n2 device 1: " in outcome.output
    steps = ["1.0", "1.1"] if launch is salloc else ["1.0", "1.batch"]
    assert sorted(project.notes("steps")[0]["ids"]) == steps
    assert {host["name"] for host in project.journal("host")} == {"n1", "n2"}
    wait_until(lambda: not project.leftovers(), "all processes to end")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "missing"),
    [
        ("--nodes=2 --gpus=3", {("n2", "1")}),
        ("--nodes=1 --gres=gpu:2 : --nodes=1 --gres=gpu:1", {("n2", "1")}),
        ("--nodes=2 --ntasks=4 --gpus-per-task=1", set()),
        ("--nodes=2 --exclusive", set()),
        ("--nodes=2 --gres=gpu:2 --ntasks-per-gpu=2", set()),
    ],
)
def test_each_way_of_asking_for_gpus(project, cluster, options, missing):
    write_cases(project, 4 - len(missing))
    assert salloc(project, *options.split()).status == 0
    assert places(project) == EVERY_DEVICE - missing


@pytest.mark.slow
def test_a_node_without_devices_is_left_out(project, start_cluster):
    start_cluster((0, 2))
    write_cases(project, 2)
    outcome = salloc(project, "--nodelist=n1", ":", "--nodelist=n2", "--gres=gpu:2")
    assert outcome.status == 0
    assert "no worker runs on node n1: --ci-devices=auto found no device" in outcome.output
    assert {note["node"] for note in project.notes("case")} == {"n2"}


@pytest.mark.slow
def test_a_job_without_devices_is_one_error(project, cluster):
    write_cases(project, 1)
    outcome = salloc(project, "--nodes=2")
    assert outcome.status == pytest.ExitCode.USAGE_ERROR
    assert outcome.output.count("found no device") == 1
    assert "on nodes n1, n2: " in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", [[], ["--dist=load", "--ci-no-widen"]])
def test_n_counts_the_workers_of_all_nodes(project, cluster, scheduler):
    write_cases(project, 2)
    assert salloc(project, *TWO_NODES, command=[*RECORDING, "-n2", *scheduler]).status == 0
    assert places(project) == {("n1", "0"), ("n2", "0")}


@pytest.mark.slow
def test_a_test_that_calls_srun_sees_the_whole_job_from_any_node(project, cluster):
    project.env["SLURM_LABELIO"] = "1"  # it would put a label before each line of our messages
    ask = "subprocess.check_output(['srun', 'printenv', 'SLURMD_NODENAME'], text=True)"
    write_cases(project, 4, f"assert sorted({ask}.split()) == ['0:', '1:', 'n1', 'n2']")
    assert sbatch(project, *TWO_NODES).status == 0
    assert places(project) == EVERY_DEVICE


@pytest.mark.slow
def test_what_a_sites_prolog_prints_does_no_harm(project, start_cluster):
    prolog = project.write_file("prolog", "#!/bin/sh\necho print Welcome to the cluster\n")
    prolog.chmod(0o755)
    start_cluster(settings=f"TaskProlog={prolog}")
    write_cases(project, 4)
    assert salloc(project, *TWO_NODES).status == 0


@pytest.mark.slow
def test_the_tasks_of_an_srun_are_ranks_of_one_run(project, cluster):
    project.write(test_a="def test_a(): note('case')")
    outcome = project.finish(project.spawn("srun", *TWO_NODES, *RECORDING))
    assert outcome.status == 0
    assert len(project.notes("case")) == 2
    assert project.results() == {"test_a": "pass"}
    assert "start pytest without srun" in outcome.output


@pytest.mark.slow
def test_a_step_keeps_to_its_node_and_says_so(project, cluster):
    write_cases(project, 2)
    outcome = salloc(project, *TWO_NODES, command=["srun", "-N1", "-n1", "-wn2", *RECORDING])
    assert outcome.status == 0
    assert {note["node"] for note in project.notes("case")} == {"n2"}
    assert "leaves out 1 node of Slurm job 1" in outcome.output


@pytest.mark.slow
def test_no_case_runs_in_a_shell_that_is_on_no_node(project, cluster):
    write_cases(project, 1)
    outcome = salloc(project, *TWO_NODES, command=[*RECORDING, "-n0"])
    assert outcome.status == pytest.ExitCode.USAGE_ERROR
    assert "srun --nodes=1 --ntasks=1 --pty" in outcome.output
    assert not project.notes()


@pytest.mark.slow
def test_without_slurms_programs_the_run_stays_on_its_node_and_says_so(project, cluster):
    write_cases(project, 2)
    outcome = sbatch(project, *TWO_NODES, command=[shutil.which("env"), "PATH=", *RECORDING])
    assert outcome.status == 0
    assert "only this host is used, as scontrol is not on the PATH" in outcome.output


@pytest.mark.slow
class TestFilesOfOneNode:
    @pytest.fixture
    def local(self, project, start_cluster):
        if not can_hide_files():
            pytest.skip("no mount namespace can be made here")
        folder = project.path / "local"
        folder.mkdir()
        start_cluster(local_folder=folder)
        return folder

    def test_a_checkout_that_a_node_cannot_see(self, project, local):
        project.write(local__test_a="def test_a(): note('case')")
        outcome = sbatch(project, *TWO_NODES)
        assert outcome.status == pytest.ExitCode.USAGE_ERROR
        assert f"ERROR: on node n2: {local}/test_a.py cannot be seen there" in outcome.output
        assert "srun:" not in outcome.output
        assert not project.notes()

    def test_another_checkout_at_the_same_path(self, project, local):
        project.write(local__test_a="def test_a(): note('case')")
        copy = f"srun -N1 -n1 -wn2 sh -c 'echo pass > {local}/test_a.py'"
        command = ["sh", "-c", f"{copy} && {shlex.join(RECORDING)}"]
        outcome = salloc(project, *TWO_NODES, command=command)
        assert f"ERROR: on node n2: {local}/test_a.py has other content there" in outcome.output
        assert not project.notes()

    def test_an_interpreter_that_a_node_cannot_see(self, project, local):
        write_cases(project, 1)
        (local / "venv").symlink_to(sys.prefix)
        python = local / "venv" / os.path.relpath(sys.executable, sys.prefix)
        outcome = salloc(project, *TWO_NODES, command=[python, *RECORDING[1:]])
        assert outcome.status == pytest.ExitCode.USAGE_ERROR
        assert f"ERROR: on node n2: the interpreter {python} cannot be run" in outcome.output
        assert "srun:" not in outcome.output
        assert not project.notes()

    @pytest.mark.parametrize("options", [[], ["--basetemp=local/base"]])
    def test_each_run_has_a_temp_folder_on_each_node(self, project, local, options):
        project.env["PYTEST_DEBUG_TEMPROOT"] = str(local)
        project.write(
            conftest="""
            @pytest.fixture(autouse=True)
            def uses(tmp_path):
                note("temp", node=os.environ["SLURMD_NODENAME"], root=str(tmp_path.parents[1]))
            """
        )
        write_cases(project, 4)
        for _ in range(2):
            (project.path / "notes.jsonl").unlink(missing_ok=True)
            assert salloc(project, *TWO_NODES, command=[*RECORDING, *options]).status == 0
            (root,) = {note["root"] for note in project.notes("temp") if note["node"] == "n2"}
        assert os.path.basename(root) == ("base" if options else "pytest-1")


@pytest.mark.slow
def test_nothing_runs_in_sallocs_shell_if_slurm_gives_no_answer(project, cluster):
    project.install_program("scontrol", "echo 'Socket timed out' >&2; exit 1")
    project.env["PATH"] = f"{project.path / 'bin'}:{project.env['PATH']}"
    write_cases(project, 1)
    outcome = salloc(project, *TWO_NODES)
    assert outcome.status == pytest.ExitCode.USAGE_ERROR
    assert "cannot look into Slurm job 1: scontrol has failed (Socket timed out)" in outcome.output


@pytest.mark.slow
def test_a_lock_folder_that_nodes_share_is_refused(project, cluster):
    write_cases(project, 4)
    command = [*RECORDING, "--ci-lock-devices", "--ci-lock-dir=locks"]
    outcome = salloc(project, *TWO_NODES, command=command)
    assert outcome.status == pytest.ExitCode.USAGE_ERROR
    assert "would wait for itself" in outcome.output


@pytest.mark.slow
def test_a_failure_names_its_node(project, cluster, ciresults):
    write_cases(project, 4, "assert os.environ['SLURMD_NODENAME'] == 'n1'")
    assert salloc(project, *TWO_NODES).output.count("  on: n2\n") == 2
    assert ciresults("summary", "out.csv").output.count("  on: n2\n") == 2


@pytest.mark.slow
class TestEnds:
    @pytest.mark.parametrize("retries", [0, 1])
    def test_a_node_that_dies_costs_only_its_running_cases(self, project, cluster, retries):
        project.write(
            conftest="from pytest_ciresults.controller import hosts\nhosts.TIME_TO_ANSWER = 15"
        )
        write_cases(project, 4, "wait_for('go')")
        project.write(
            test_b="@pytest.mark.parametrize('n', range(6))\ndef test_b(n): wait_for('go')"
        )
        command = [*RECORDING, f"--ci-retries={retries}", "test_a.py", "test_b.py"]
        submit(project, *TWO_NODES, "--no-kill", command=command)
        wait_until(lambda: (project.path / "out.journal.jsonl").exists(), "the journal")
        wait_until(lambda: len(project.journal("start")) == 4, "a case on each device")
        lost = {line["nodeid"] for line in project.journal("start") if line["ip"] == "n2"}
        cluster.kill("n2")
        for _ in range(4):
            project.note("case")
        project.note("go")
        outcome = finish_batch(project, also="COMPLETING")  # Slurm still waits for the dead node
        assert "lost the connection to n2" in outcome.output
        cases = load_results(project.path / "out.csv").cases
        assert len(cases) == 10
        for case in cases:
            attempts = [attempt.result for attempt in case.attempts]
            if case.test in lost:
                assert attempts == ["crash", "pass"][: retries + 1]
                assert case.attempts[0].message.startswith("crash: its host was lost")
            else:
                assert attempts == ["pass"]
        assert outcome.status == 1 - retries

    def test_a_case_that_no_longer_fits_is_never_skipped(self, project, cluster):
        write_cases(project, 4, "wait_for('go')")
        project.write(test_b="@pytest.mark.ci_needs(devices=4, ranks=True)\ndef test_b(): pass")
        submit(project, *TWO_NODES, "--no-kill", command=[*RECORDING, "--ci-skip-unmet"])
        project.wait_for("case", 4)
        cluster.ask("scancel", "1.0")
        wait_until(lambda: len(project.journal("end")) == 2, "the cases of the lost node")
        project.note("go")
        outcome = finish_batch(project)
        assert project.results()["test_b"] == "error"
        assert "needs 4 devices, and too few are left" in project.message("test_b")
        assert re.search(
            "rerun: python -m pytest --ci-devices=auto .*test_b.py::test_b", outcome.output
        )

    def test_the_nodes_are_soon_free_when_pytest_is_killed(self, project, cluster):
        project.write(conftest="note('pytest')")
        write_cases(project, 4, "time.sleep(60)")
        stay = ["sh", "-c", f"{shlex.join(RECORDING)}; sleep 60"]
        project.spawn("salloc", *TWO_NODES, *stay)
        workers = [note["pid"] for note in project.wait_for("case", 4)]
        os.kill(project.notes("pytest")[0]["pid"], signal.SIGKILL)
        wait_until(lambda: not (cluster.steps() or any(map(is_alive, workers))), "the steps to end")
        assert cluster.ask("squeue", "--noheader", "--format=%T") == "RUNNING"

    def test_scancel_leaves_a_whole_csv(self, project, cluster, ciresults):
        write_cases(project, 4, "time.sleep(60)")
        submit(project, *TWO_NODES)
        project.wait_for("case", 4)
        cluster.ask("scancel", "1")
        finish_batch(project)
        wait_until(lambda: project.journal("finish"), "the run's last line")
        assert len(project.rows()) == 4
        assert set(project.results().values()) <= {"interrupted", "crash"}
        assert ciresults("validate", "out.csv").status == 0
        assert ciresults("summary", "out.csv").status == 1
        wait_until(lambda: not project.leftovers(), "all processes to end")

    def test_ctrl_c_in_sallocs_shell_lets_every_node_tear_down(self, project, cluster):
        fixture = "@pytest.fixture(autouse=True)\ndef held():\n    yield\n    note('torn down')"
        project.write(conftest=f"note('pytest')\n{fixture}")
        write_cases(project, 4, "time.sleep(60)")
        job = project.spawn("salloc", "--quiet", *TWO_NODES, "setsid", "--wait", *RECORDING)
        project.wait_for("case", 4)
        os.killpg(project.notes("pytest")[0]["pid"], signal.SIGINT)
        outcome = project.finish(job)
        assert outcome.status == pytest.ExitCode.INTERRUPTED
        assert set(project.results().values()) == {"interrupted"}
        assert len(project.notes("torn down")) == 4
        assert "srun:" not in outcome.output

    def test_a_requeued_job_resumes(self, project, cluster):
        project.write(
            test_a="""
            @pytest.mark.parametrize("number", range(4))
            def test_quick(number): note("quick")
            """,
            test_b="""
            def test_long():
                note("long")
                if "SLURM_RESTART_COUNT" not in os.environ:
                    time.sleep(60)
            """,
        )
        submit(project, *TWO_NODES, "--requeue", command=[*RECORDING, "--ci-resume"])
        project.wait_for("long")
        wait_until(lambda: len(project.journal("end")) == 4, "the quick cases")
        cluster.ask("scontrol", "requeue", "1")
        wait_until(lambda: cluster.ask("squeue", "--noheader", "--format=%T") == "PENDING")
        cluster.ask("scontrol", "update", "JobId=1", "StartTime=now")
        assert finish_batch(project).status == 0
        assert set(project.results().values()) == {"pass"}
        assert len(project.notes("quick")) == 4
        assert len(project.notes("long")) == 2

    def test_the_run_ends_in_good_order_before_the_jobs_time_does(self, project, cluster):
        write_cases(project, 4, "time.sleep(120)")
        outcome = salloc(project, *TWO_NODES, "--time=1")
        assert outcome.status == pytest.ExitCode.INTERRUPTED
        assert "the deadline ended 4 running cases" in outcome.output
        assert "exceeded its time limit" not in outcome.output

    def test_a_deadline_of_the_users_own_wins(self, project, cluster):
        write_cases(project, 1)
        outcome = salloc(project, *TWO_NODES, "--time=1", command=[*RECORDING, "--ci-deadline=0"])
        assert outcome.status == 0
        assert "the deadline is" not in outcome.output


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_a_pytorch_all_reduce_across_nodes_of_different_sizes(project, cluster):
    project.env["GLOO_SOCKET_IFNAME"] = "lo"
    project.write(
        test_a="""
        import torch
        import torch.distributed as dist

        @pytest.mark.ci_needs(devices=3, ranks=True)
        def test_a():
            dist.init_process_group("gloo")
            total = torch.tensor([dist.get_rank() + 1])
            dist.all_reduce(total)
            dist.destroy_process_group()
            note("rank", node=os.environ["SLURMD_NODENAME"], total=total.item())
        """
    )
    assert sbatch(project, "--nodes=2", "--gpus=3").status == 0
    ranks = sorted((note["node"], note["total"]) for note in project.notes("rank"))
    assert ranks == [("n1", 6), ("n1", 6), ("n2", 6)]
    assert project.journal("start")[0]["other_hosts"] == [{"ip": "n2", "devices": ["0"]}]
