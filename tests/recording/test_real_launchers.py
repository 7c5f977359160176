"""The launchers themselves, each where it is installed."""

import shutil
import socket
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PYTEST = (sys.executable, "-m", "pytest")
OPTIONS = ("--ci-devices=auto", "--ci-platform=cuda", "--ci-csv=out.csv")
SUITE = """
    @pytest.mark.ci_needs(devices=2, ranks=True)
    def test_together(ci_device):
        note("ran", worker=os.environ.get("PYTEST_XDIST_WORKER"))
        wait_for("ran", 2)
    def test_bad_on_one(ci_device): assert ci_device.rank == 0
"""


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def module(name):
    if not find_spec(name.partition(".")[0]):
        pytest.skip(f"{name} is not installed")
    return (sys.executable, "-m", name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def mpich():
    return (
        program("mpiexec.mpich"),
        "-launcher",
        "fork",
        "-localhost",
        "127.0.0.1",
        "-n",
        "2",
        *PYTEST,
    )


def open_mpi():
    options = ("--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo")
    return (program("mpirun.openmpi"), *options, "-n", "2", *PYTEST)


def accelerate():
    address = ("--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}")
    return (
        *module("accelerate.commands.launch"),
        "--multi_gpu",
        "--num_processes=2",
        *address,
        "-m",
        "pytest",
    )


def deepspeed():
    address = ("--master_addr=127.0.0.1", f"--master_port={free_port()}")
    options = ("--hostfile=hostfile", "--no_ssh_check", *address, "--no_local_rank")
    return (*module("deepspeed.launcher.runner"), *options, "--module", "pytest")


def msrun():
    options = (
        "--worker_num=2",
        "--local_worker_num=2",
        f"--master_port={free_port()}",
        "--join=True",
    )
    return (*module("mindspore.parallel.cluster.run"), *options, "pytest")


@pytest.mark.parametrize("launcher", [mpich, open_mpi, accelerate, deepspeed, msrun])
def test_the_ranks_start_no_workers_and_make_one_row_for_each_case(project, ciresults, launcher):
    project.write(test_suite=SUITE)
    project.write_file(
        "hostfile", "localhost slots=2\n"
    )  # without GPUs, DeepSpeed would find one slot
    project.env = {
        "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
        "CUDA_VISIBLE_DEVICES": "0,1",
    }
    assert project.finish(project.spawn(*launcher(), *OPTIONS)).status != 0
    assert project.results() == {"test_together": "pass", "test_bad_on_one": "fail"}
    assert set(project.column("Device ID").values()) == {"0+1"}
    assert {note["worker"] for note in project.notes("ran")} == {None}
    assert [line["exit_status"] for line in project.journal("finish")] == [1]
    assert ciresults("validate", "out.csv").status == 0


def test_a_worker_can_reach_mpich(project):
    project.write(
        test_pmi="""
        def test_it():
            line = int(os.environ["PMI_FD"])
            os.write(line, b"cmd=get_maxes\\n")
            assert os.read(line, 1000).startswith(b"cmd=maxes")
        """
    )
    project.finish(project.spawn(*mpich(), "--ci-timeout=20", "--ci-csv=out.csv"))
    assert project.results() == {"test_it": "pass"}
