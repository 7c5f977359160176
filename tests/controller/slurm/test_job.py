"""Reading what scontrol says of a job, and asking srun for a node's share of it."""

import pytest

from pytest_ciresults.controller.slurm.job import SlurmNode, expand_names, read_job
from pytest_ciresults.controller.slurm.step import srun_options
from pytest_ciresults.util.errors import CiResultsError


def record(first="JobId=7", nodes=("n[1-2]", "gpu:2(IDX:0-1)"), limit="01:00:00", state="RUNNING"):
    lines = [
        f"{first} JobName=tests",
        f"   JobState={state} Reason=None Dependency=(null)",
        f"   RunTime=00:10:00 TimeLimit={limit} TimeMin=N/A",
        "   NumNodes=2 NumCPUs=2 NumTasks=2 CPUs/Task=1 ReqB:S:C:T=0:0:*:*",
    ]
    for names, resources in zip(nodes[::2], nodes[1::2]):
        lines.append(f"     Nodes={names} CPU_IDs=0-3 Mem=0 GRES={resources}")
    return "\n".join([*lines, "   WorkDir=/srv/tests", "", ""])


def job_of(shown, **variables):
    return read_job(shown, {"SLURM_JOB_ID": "7", **variables})


def names(nodes):
    return [node.name for node in nodes]


@pytest.mark.parametrize(
    ("hostlist", "expanded"),
    [
        ("login", "login"),
        ("a[08-10,12],b", "a08 a09 a10 a12 b"),
        ("n[9-10]", "n9 n10"),
        ("r[1-2]n[1,3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
    ],
)
def test_lists_of_hosts(hostlist, expanded):
    assert list(expand_names(hostlist)) == expanded.split()


def test_a_batch_script_is_on_one_node_and_sallocs_shell_on_none():
    assert names(job_of(record(), SLURMD_NODENAME="n1").other_nodes) == ["n2"]
    assert names(job_of(record()).other_nodes) == ["n1", "n2"]
    assert job_of(record(), SLURMD_NODENAME="of-an-outer-job").own_node is None


@pytest.mark.parametrize(
    ("variables", "usable"),
    [
        ({"SLURM_STEP_ID": "3"}, ["n2"]),
        ({"SLURM_STEP_ID": "4294967290"}, ["n1", "n2", "n3"]),
        (
            {"SLURM_STEP_ID": "0", "SLURM_PTY_PORT": "1", "SLURM_STEP_NODELIST": "n[2-3]"},
            ["n2", "n3"],
        ),
    ],
    ids=["a task", "salloc's interactive step", "srun --pty"],
)
def test_inside_a_step(variables, usable):
    job = job_of(record(nodes=("n[1-3]", "")), SLURMD_NODENAME="n2", **variables)
    assert names(job.nodes) == usable
    assert job.nodes_outside_step == 3 - len(usable)


def test_the_other_tasks_of_an_array_are_not_this_job():
    other = record("JobId=71 ArrayJobId=7 ArrayTaskId=0", ("n9", ""), limit="00:11:00")
    job = job_of(other + record("JobId=7 ArrayJobId=7 ArrayTaskId=1"))
    assert names(job.nodes) == ["n1", "n2"]
    assert job.seconds_left == 3000


def test_a_heterogeneous_job_has_the_nodes_of_all_components_and_the_shortest_time():
    first = record("JobId=7 HetJobId=7 HetJobOffset=0", ("n1", ""))
    job = job_of(first + record("JobId=8 HetJobId=7 HetJobOffset=1", ("n2", ""), "00:20:00"))
    assert job.nodes == (SlurmNode("n1", "", 0), SlurmNode("n2", "", 1))
    assert job.seconds_left == 600


@pytest.mark.parametrize("shown", [record(state="COMPLETED"), record(nodes=()), ""])
def test_a_job_that_does_not_run_has_no_nodes(shown):
    with pytest.raises(CiResultsError, match="no node"):
        job_of(shown)


@pytest.mark.parametrize(
    ("limit", "deadline"),
    [
        ("1-00:10:00", 86400 - 60),
        ("00:11:00", 45),
        ("UNLIMITED", None),
        ("365-00:00:00", None),
        ("Partition_Limit", None),
        ("00:09:00", None),
    ],
)
def test_the_deadline_leaves_a_margin(limit, deadline):
    assert job_of(record(limit=limit)).deadline == deadline


@pytest.mark.parametrize(
    ("resources", "options"),
    [
        ("gpu:2(IDX:0-1)", ["--gpus=2"]),
        ("gpu:a100:2(IDX:0,2),gpu:1g.5gb:3(IDX:4-6)", ["--gpus=5"]),
        ("npu:910b:8(IDX:0-7)", ["--gres=npu:8"]),
        ("gpu:1(IDX:3),nic:2(IDX:0-1)", ["--gpus=1", "--gres=nic:2"]),
        ("mps(CNT:50)", []),
        ("", ["--gres=none"]),
    ],
)
def test_a_step_asks_for_the_devices_of_its_node(resources, options):
    asked = srun_options("7", SlurmNode("n1", resources))
    assert [option for option in asked if option.startswith(("--gpus", "--gres"))] == options
