"""Which pytest is a launcher's rank, and which has merely inherited the variables of one."""

import os
import pty
import shlex
import sys

import pytest

from pytest_ciresults import CiResultsError
from pytest_ciresults.devices.launchers import check_rank_is_known, rank_of

# Starts its command once for each set of variables, as the launcher does whose name it is given.
LAUNCHER = """
import os, subprocess, sys
sets = [dict(each.split("=") for each in text.split()) for text in sys.argv[1].split(";")]
ranks = [subprocess.Popen(sys.argv[2:], env={**os.environ, **each}) for each in sets]
sys.exit(max(rank.wait() for rank in ranks))
"""
VARIABLES = {
    "torchrun": "RANK={0} LOCAL_RANK={0} WORLD_SIZE={1} TORCHELASTIC_RUN_ID=none",
    "deepspeed": "RANK={0} LOCAL_RANK={0} WORLD_SIZE={1} CROSS_RANK=0 LOCAL_SIZE={1}",
    "hydra_pmi_proxy": "PMI_RANK={0} MPI_LOCALRANKID={0} PMI_SIZE={1}",
    "slurmstepd": (
        "SLURM_PROCID={0} SLURM_LOCALID={0} SLURM_STEP_NUM_TASKS={1} SLURM_JOB_ID=7 SLURM_STEP_ID=0"
    ),
}
PYTEST = (sys.executable, "-m", "pytest")
ON_DEVICES = (*PYTEST, "--ci-devices=0-1", "--ci-platform=cpu", "--ci-csv=out.csv")
SUITE = "def test_it(): note('ran', worker=os.environ.get('PYTEST_XDIST_WORKER'))"


def launcher(project, name, size=2, ranks=None):
    project.write_file(name, LAUNCHER)
    sets = [VARIABLES[name].format(rank, size) for rank in ranks or range(size)]
    return (sys.executable, name, ";".join(sets))


def wrapper(project, prelude=""):
    """The last line keeps the shell from replacing itself with its command."""
    project.write_file("wrapper.sh", f'{prelude}\n"$@"\nexit $?\n')
    return ("/bin/sh", "wrapper.sh")


def assert_two_ranks_ran(project, *command):
    project.write(test_suite=SUITE)
    assert project.finish(project.spawn(*command, *ON_DEVICES)).status == 0
    assert [note["worker"] for note in project.notes("ran")] == [None, None]
    assert project.column("Device ID") == {"test_it": "0+1"}


def assert_an_ordinary_run(project, ciresults):
    assert [note["worker"] is not None for note in project.notes("ran")] == [True]
    assert project.journal("warning") == []
    assert ciresults("summary", "out.csv").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIABLES)
def test_a_rank_behind_a_wrapper_script_is_a_rank(project, name):
    assert_two_ranks_ran(project, *launcher(project, name), *wrapper(project))


@pytest.mark.slow
def test_a_wrapper_may_translate_the_variables_for_pytorch(project):
    translating = wrapper(project, "export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_STEP_NUM_TASKS")
    assert_two_ranks_ran(project, *launcher(project, "slurmstepd"), *translating)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outer", "inner"), [("slurmstepd", "hydra_pmi_proxy"), ("torchrun", "slurmstepd")]
)
def test_the_innermost_launcher_counts(project, outer, inner):
    assert_two_ranks_ran(project, *launcher(project, outer, size=1), *launcher(project, inner))


@pytest.mark.slow
def test_an_inner_launcher_of_one_process_starts_an_ordinary_run(project, ciresults):
    project.write(test_suite=SUITE)
    launchers = (
        *launcher(project, "torchrun", ranks=[1]),
        *launcher(project, "hydra_pmi_proxy", size=1),
    )
    project.finish(project.spawn(*launchers, *ON_DEVICES))
    assert_an_ordinary_run(project, ciresults)


@pytest.mark.slow
def test_a_rank_whose_peer_never_leaves_its_wrapper_is_not_green(project, ciresults):
    project.write(
        conftest="from pytest_ciresults.results import rank_files; rank_files.TIME_TO_FINISH = 0.5",
        test_suite=SUITE,
    )
    failing = wrapper(project, '[ "$RANK" = 0 ] || exit 3')
    project.finish(project.spawn(*launcher(project, "torchrun"), *failing, *ON_DEVICES))
    assert "rank 1 never reported" in ciresults("summary", "out.csv").output
    assert ciresults("summary", "out.csv").status == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        "subprocess.run({command!r})",
        "subprocess.run({command!r}, env=without_pytests)",
        "pytest.main({command!r}[3:])",
    ],
    ids=["subprocess", "cleaned environment", "in process"],
)
def test_a_pytest_that_a_ranks_test_starts_is_an_ordinary_run(project, ciresults, start):
    project.write(
        test_suite=SUITE,
        outer=f"""
        without_pytests = {{
            name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")
        }}
        def test_outer(): {start.format(command=list(ON_DEVICES))}
        """,
    )
    project.finish(project.spawn(*launcher(project, "torchrun", ranks=[1]), *PYTEST, "outer.py"))
    assert_an_ordinary_run(project, ciresults)


@pytest.mark.slow
def test_a_pytest_that_is_typed_into_a_tasks_shell_is_an_ordinary_run(project, ciresults):
    project.write(test_suite=SUITE)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{shlex.join(ON_DEVICES)}; exit\n".encode())
    shell = ("/bin/sh", "-c", f"/bin/sh <{os.ttyname(terminal)}")
    project.finish(project.spawn(*launcher(project, "slurmstepd", ranks=[0]), *shell))
    os.close(keyboard)
    os.close(terminal)
    assert_an_ordinary_run(project, ciresults)


@pytest.mark.slow
def test_a_batch_script_that_a_task_has_submitted_is_an_ordinary_run(project, ciresults):
    project.write(test_suite=SUITE)
    project.write_file("slurmstepd: [8.batch]", LAUNCHER)
    variables = VARIABLES["slurmstepd"].format(0, 2)
    project.finish(project.spawn(sys.executable, "slurmstepd: [8.batch]", variables, *ON_DEVICES))
    assert_an_ordinary_run(project, ciresults)


@pytest.mark.slow
def test_msruns_ranks_on_a_second_host_have_that_hosts_devices(project):
    project.write(
        test_suite="def test_it(ci_device): note('ran', rank=ci_device.rank, own=ci_device.id)"
    )
    project.write_file("msrun", LAUNCHER)
    project.env = {
        "ASCEND_RT_VISIBLE_DEVICES": "4,5,6",
        "MS_WORKER_NUM": "4",
        "MS_ROLE": "MS_WORKER",
    }
    ranks = ";".join(f"MS_NODE_ID={rank} DEVICE_ID={rank % 2}" for rank in range(4))
    project.finish(
        project.spawn(
            sys.executable, "msrun", ranks, *PYTEST, "--ci-platform=ascend", "--ci-csv=out.csv"
        )
    )
    assert {note["rank"]: note["own"] for note in project.notes("ran")} == {
        0: "4",
        1: "5",
        2: "4",
        3: "5",
    }


@pytest.mark.parametrize(
    ("name", "variables"),
    [
        ("torchrun", "RANK=5 LOCAL_RANK=1 WORLD_SIZE=8 TORCHELASTIC_RUN_ID=none"),
        ("deepspeed", "RANK=5 LOCAL_RANK=1 WORLD_SIZE=8 CROSS_RANK=1"),
        ("msrun", "MS_NODE_ID=5 DEVICE_ID=1 MS_WORKER_NUM=8 MS_ROLE=MS_WORKER"),
        ("mpirun", "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_SIZE=8"),
        ("mpiexec", "PMI_RANK=5 MPI_LOCALRANKID=1 PMI_SIZE=8"),
        ("srun", "SLURM_PROCID=5 SLURM_LOCALID=1 SLURM_STEP_NUM_TASKS=8"),
        ("the launcher", "RANK=5 LOCAL_RANK=1 WORLD_SIZE=8"),
    ],
)
def test_each_launchers_variables_tell_the_rank(name, variables):
    rank = rank_of(dict(pair.split("=") for pair in variables.split()))
    assert rank.launcher == name
    assert rank.number == 5
    assert rank.local == 1
    assert rank.size == 8


def test_a_worker_that_msrun_has_not_numbered_is_refused():
    unnumbered = {"MS_ROLE": "MS_WORKER", "MS_WORKER_NUM": "16", "DEVICE_ID": "3"}
    with pytest.raises(CiResultsError, match="--node_rank"):
        check_rank_is_known(unnumbered)
    check_rank_is_known({**unnumbered, "MS_NODE_ID": "11"})
    check_rank_is_known(
        {**unnumbered, "PYTEST_CURRENT_TEST": "test_a.py::test_starts_pytest (call)"}
    )


@pytest.mark.parametrize(
    ("rank", "size"), [("2", "2"), ("-1", "2"), ("0", "1"), ("0", "٢"), ("0", "9999999")]
)
def test_variables_that_make_no_sense_make_no_rank(rank, size):
    assert rank_of({"RANK": rank, "WORLD_SIZE": size}) is None


@pytest.mark.slow
def test_msrun_on_several_hosts_without_node_rank_is_a_usage_error(project):
    project.env = {"MS_ROLE": "MS_WORKER", "MS_WORKER_NUM": "16"}
    outcome = project.finish(
        project.spawn("/usr/bin/env", "-u", "PYTEST_CURRENT_TEST", *ON_DEVICES)
    )
    assert outcome.status == 4
    assert "pass --node_rank" in outcome.output
