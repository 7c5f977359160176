"""Workers behind a real sshd on loopback, with keys that the test makes."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from tests.harness import wait_until

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin:/usr/local/sbin")
pytestmark = pytest.mark.skipif(
    not (SSHD and shutil.which("ssh")), reason="needs OpenSSH's server and client"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def client_for(project, port):
    """Returns a ``--tx`` for two workers on the host ``box``."""
    project.write_file(
        "ssh_config",
        f"""
        Host box
            HostName 127.0.0.1
            Port {port}
            User {getpass.getuser()}
            IdentityFile {project.path}/user
            IdentitiesOnly yes
            BatchMode yes
            StrictHostKeyChecking no
            UserKnownHostsFile /dev/null
            LogLevel QUIET
        """,
    )
    (project.path / "bin/ssh").symlink_to(shutil.which("ssh"))
    remote = project.path / "remote" / "suite"
    config = project.path / "ssh_config"
    return f"--tx=2*ssh=box//ssh_config={config}//python={sys.executable}//chdir={remote}"


@pytest.fixture
def box(project):
    """The host has GPUs 4 and 5, and its own checkout of the suite."""
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", project.path / key], check=True
        )
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    port = free_port()
    variables = project.environment()
    project.write_file(
        "sshd_config",
        f"ListenAddress 127.0.0.1:{port}\n"
        f"HostKey {project.path}/host\n"
        f"AuthorizedKeysFile {project.path}/user.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        f"SetEnv CUDA_VISIBLE_DEVICES=4,5 TMPDIR={variables['TMPDIR']} "
        f'"PYTHONPATH={variables.get("PYTHONPATH", "")}" '
        f'"PYTEST_ADDOPTS={variables["PYTEST_ADDOPTS"]}"\n',
    )
    project.spawn(SSHD, "-D", "-e", "-f", project.path / "sshd_config")
    wait_until(lambda: is_listening(port), "sshd to listen")
    return client_for(project, port)


def install(project, **modules):
    project.write(**modules)
    remote = project.path / "remote" / "suite"
    remote.mkdir(parents=True)
    for name in ("pytest.ini", *(f"{module}.py" for module in modules)):
        shutil.copy(project.path / name, remote)
    (remote / "kit.py").write_text(
        (project.path / "kit.py").read_text().replace(".parent", ".parents[2]")
    )


@pytest.mark.slow
def test_pinning_a_crash_a_timeout_and_a_case_on_two_devices(project, box):
    install(
        project,
        test_far="""
        @pytest.mark.parametrize("n", range(4))
        def test_case(n):
            saw = os.environ["CUDA_VISIBLE_DEVICES"]
            note(f"test_case[{n}]", saw=saw, ssh="SSH_CLIENT" in os.environ)
        def test_crash(): ctypes.string_at(0)
        @pytest.mark.ci_needs(timeout=1)
        def test_hang(): hang_in_native_code()
        @pytest.mark.ci_needs(devices=2)
        def test_wide(): assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,5"
        @pytest.mark.ci_needs(isolate=True)
        def test_alone(): assert "SSH_CLIENT" in os.environ
        """,
    )
    project.record("--ci-devices=auto", box, status=1)
    results = project.results()
    devices = project.column("Device ID")
    assert [results.pop(name) for name in ("test_crash", "test_hang")] == ["crash", "timeout"]
    assert list(results.values()) == ["pass"] * 6
    assert devices["test_wide"] == "4+5"
    for note in project.notes():
        assert note["ssh"]
        assert devices[note["name"]] == note["saw"]
    assert "Segmentation fault" in project.message("test_crash")
    assert "in hang_in_native_code" in project.message("test_hang")


@pytest.mark.slow
def test_ranks_span_this_host_and_the_far_one(project, box):
    project.env = {"CUDA_VISIBLE_DEVICES": "0"}
    project.ini("norecursedirs = remote")
    install(
        project,
        test_far="""
        @pytest.mark.ci_needs(devices=3, ranks=True)
        def test_ranks(ci_device):
            names = "RANK LOCAL_RANK GROUP_RANK WORLD_SIZE LOCAL_WORLD_SIZE GROUP_WORLD_SIZE"
            numbers = [int(os.environ[name]) for name in names.split()]
            master = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"], ci_device.port
            note("rank", numbers=numbers, own=ci_device.id, master=master)
            print("said by", ci_device.rank)
            assert ci_device.rank < 2

        @pytest.mark.ci_needs(devices=4, ranks=True)
        def test_too_many(): pass

        @pytest.mark.ci_needs(devices=3)
        def test_one_process(): pass
        """,
    )
    project.record("--ci-devices=auto", "--tx=popen", box, "--ci-logs=logs", status=1)
    ranks = sorted(project.notes("rank"), key=lambda note: note["numbers"])
    assert [(note["numbers"], note["own"]) for note in ranks] == [
        ([0, 0, 0, 3, 1, 2], "0"),
        ([1, 0, 1, 3, 2, 2], "4"),
        ([2, 1, 1, 3, 2, 2], "5"),
    ]
    assert ranks[0]["master"] == ranks[1]["master"] == ranks[2]["master"]
    assert project.message("test_ranks").startswith("rank 2: ")
    for rank, log in enumerate(project.ending("test_ranks")["attempts"][0]["logs"]):
        assert f"said by {rank}" in (project.path / log).read_text()
    assert "needs 4 devices, and the 2 hosts have 3 together" in project.message("test_too_many")
    assert "only a case with ranks=True can span hosts" in project.message("test_one_process")


LOSES_ITS_CONNECTION = """
    import psutil
    def test_before(): pass
    def test_cut():
        server = [each for each in psutil.Process().parents() if each.name().startswith("sshd")]
        listener = next(each for each in server if "-D" in " ".join(each.cmdline()))
        for session in listener.children(recursive=True):
            if session.name().startswith("sshd"): note("session", session=session.pid); session.{}()
        time.sleep(600)
    def test_never(): pass
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "suspend"])
def test_a_lost_connection_costs_the_running_case_and_ends_the_run(project, box, how):
    install(
        project,
        conftest="from pytest_ciresults.controller import hosts\nhosts.TIME_TO_ANSWER = 8",
        test_far=LOSES_ITS_CONNECTION.format(how),
    )
    try:
        outcome = project.record("--ci-devices=4", box.replace("2*", ""), status=1)
    finally:
        if how == "suspend":
            for note in project.notes("session"):
                os.kill(note["session"], signal.SIGKILL)
    assert project.results() == {"test_before": "pass", "test_cut": "crash"}
    assert "1 selected case did not run" in outcome.output
    assert "Traceback" not in outcome.output


@pytest.mark.slow
def test_a_host_that_cannot_be_reached_is_one_line(project):
    outcome = project.run("--ci-csv=out.csv", "--ci-devices=auto", client_for(project, free_port()))
    line = outcome.output.strip().splitlines()[-1]
    assert outcome.status == 4
    assert "cannot reach box" in line
    assert "Traceback" not in outcome.output
