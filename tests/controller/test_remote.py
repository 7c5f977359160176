"""Workers on other hosts, through real execnet gateways on loopback."""

import os
import signal
import socket
from datetime import datetime
from textwrap import dedent

import pytest

from tests.harness import start_server
from tests.made import case, write_run

NAMES_ITS_HOST = "def pytest_ciresults_environment(): return os.environ.get('HOST_NAME'), None"
# xdist copies all of pytest to each host, which takes 10 s over the slow connection.
NO_RSYNC = """
    from xdist.workermanage import NodeManager
    NodeManager.rsync_roots = lambda self, gateway: None
"""
TAKING_TURNS = """
    @pytest.mark.parametrize("n", range(4))
    def test_case(n):
        note("began", host=os.environ["HOST_NAME"], saw=os.environ["CUDA_VISIBLE_DEVICES"], n=n)
        wait_for("began", 2)
"""


def path_that_runs(project, source):
    """A PYTHONPATH under which Python runs ``source`` first, and still finds the same plugin."""
    folders = [str(project.write_file("site/sitecustomize.py", source).parent)]
    if "PYTHONPATH" in os.environ:
        folders.append(os.environ["PYTHONPATH"])
    return os.pathsep.join(folders)


def test_each_row_names_its_own_host_and_device_whatever_its_clock_says(project):
    project.write(conftest=NAMES_ITS_HOST, test_remote=TAKING_TURNS)
    early = start_server(project, "early", skew=-86400, CUDA_VISIBLE_DEVICES="4,5")
    late = start_server(project, "late", skew=86400, CUDA_VISIBLE_DEVICES="7")
    project.env = {"LC_ALL": "C.UTF-8"}
    here = f"//chdir={project.path}"
    outcome = project.record(
        "--ci-devices=auto", "--ci-no-widen", f"--tx={early}{here}", f"--tx={late}{here}"
    )
    truth = {f"test_case[{note['n']}]": (note["host"], note["saw"]) for note in project.notes()}
    places = {row["Module"]: (row["Environment IP"], row["Device ID"]) for row in project.rows()}
    assert places == truth
    assert set(truth.values()) == {("early", "4"), ("late", "7")}
    for row in project.rows():
        assert row["Env Type"].startswith("GPU_")
        assert abs(datetime.fromisoformat(row["Start Time"]) - datetime.now()).total_seconds() < 600
    assert "ciresults: early: devices 4,5 (cuda)" in outcome.output


@pytest.mark.slow
def test_a_host_without_the_device_is_a_usage_error(project):
    project.write(test_remote=TAKING_TURNS)
    server = start_server(project, "small", CUDA_VISIBLE_DEVICES="0")
    write_run(project.path / "out.csv", case("earlier"))
    project.env = {"LC_ALL": "C.UTF-8"}
    outcome = project.run(
        "--ci-csv=out.csv", "--ci-devices=0-1", f"--tx={server}//chdir={project.path}"
    )
    assert outcome.status == 4
    assert project.results() == {"earlier": "pass"}
    assert "device 1 is outside" in outcome.output


def test_a_lost_host_costs_one_case_and_neither_the_summary_nor_the_goldens(project, proxies):
    project.write(
        test_remote="""
        from pytest_ciresults import Hit
        @pytest.mark.parametrize("n", range(4))
        def test_case(n, golden_watchpoints):
            if os.environ["HOST_NAME"] == "doomed":
                note("lost"); os.kill(os.getppid(), signal.SIGKILL); time.sleep(60)
            wait_for("lost")
            golden_watchpoints.check([Hit("node", n, 0, 1)])
        """
    )
    hosts = []
    for name in ("doomed", "sound"):
        hosts += [
            f"--px=id={name}//{start_server(project, name)}",
            f"--tx=popen//via={name}//chdir={project.path}",
        ]
    outcome = project.record("--ci-devices=0", "--golden-update", *hosts, status=1)
    assert sorted(project.results().values()) == ["crash", "pass", "pass", "pass"]
    assert "3 created" in outcome.output
    assert "Traceback" not in outcome.output


@pytest.fixture
def proxies(request):
    if "px" not in vars(request.config.option):
        pytest.skip("--px needs xdist 3.7")


@pytest.fixture
def layout():
    return "two machines"


@pytest.fixture
def slow_and_sound_host(project, layout, proxies):
    """The options for two proxies. A process behind the first, ``doomed``, can take it down."""
    project.write(no_rsync=NO_RSYNC)
    project.ini("addopts = -p no_rsync")
    options = []
    variables = {}
    if layout == "two machines":
        renaming = "import os, socket; socket.gethostname = lambda: os.environ['HOST_NAME']"
        variables["PYTHONPATH"] = path_that_runs(project, renaming)
    for name, lag in (("doomed", 0.05), ("sound", 0)):
        server = start_server(project, name, lag=lag, **variables)
        options += [f"--px=id={name}//{server}", f"--tx=popen//via={name}//chdir={project.path}"]
    return options


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "mode"),
    [
        ("two machines", []),
        ("two machines", ["--dist=load"]),
        ("two ways to one machine", ["--ci-isolate"]),
    ],
    ids=["planned", "xdist", "isolated"],
)
def test_a_case_that_takes_its_host_down_at_once_is_a_crash_however_slow_the_network(
    project, slow_and_sound_host, mode
):
    project.write(
        test_remote="""
        @pytest.mark.parametrize("n", range(4))
        def test_case(n):
            if os.environ["HOST_NAME"] == "doomed":
                note("lost", n=n); os.kill(int(os.environ["SERVER_PID"]), signal.SIGKILL); die()
            wait_for("lost")
        """
    )
    outcome = project.record("--ci-devices=0", *slow_and_sound_host, *mode, status=1)
    results = project.results()
    (lost,) = project.notes("lost")
    assert results.pop(f"test_case[{lost['n']}]") == "crash"
    if mode == ["--dist=load"]:
        # xdist has told the sound worker to finish, so nobody takes the lost worker's second case.
        assert list(results.values()) == ["pass"] * 2
        assert "1 selected case did not run" in outcome.output
    else:
        assert list(results.values()) == ["pass"] * 3
        assert "did not run" not in outcome.output
    assert "<Gateway" not in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "mode"),
    [
        ("two ways to one machine", "--ci-devices=0"),
        ("two ways to one machine", "--dist=load"),
        ("two machines", "--dist=worksteal"),
        ("two machines", "--dist=loadfile"),
    ],
)
def test_a_host_that_is_lost_while_it_collects_does_not_hang_the_run(
    project, slow_and_sound_host, mode
):
    project.write(
        test_remote="""
        if os.environ["HOST_NAME"] == "doomed":
            os.kill(int(os.environ["SERVER_PID"]), signal.SIGKILL); die()
        def test_case(): pass
        """
    )
    if mode == "--ci-devices=0":
        project.record(*slow_and_sound_host, mode)
        assert project.results() == {"test_case": "pass"}
    else:
        outcome = project.record(*slow_and_sound_host, mode, status=1)
        assert project.results() == {}
        assert "as no worker was left" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("dist", ["load", "loadfile"])
def test_the_others_run_the_suite_of_a_host_that_is_lost_once_it_has_collected(
    project, slow_and_sound_host, dist
):
    """Not under worksteal, which tells all idle workers to finish when one dies."""
    project.write(
        conftest="""
        def pytest_xdist_node_collection_finished(node):
            if node.gateway.spec.via == "doomed":
                os.kill(int(pathlib.Path("pid").read_text()), signal.SIGKILL)
        def pytest_testnodedown():
            note("down")
        """,
        test_remote="""
        if os.environ["HOST_NAME"] == "doomed":
            pathlib.Path("pid").write_text(os.environ["SERVER_PID"])
        else:
            wait_for("down")
        def test_one(): pass
        def test_two(): pass
        """,
    )
    project.record(*slow_and_sound_host, f"--dist={dist}")
    assert project.results() == {"test_one": "pass", "test_two": "pass"}


def losing_the_doomed_host_after(collections):
    return f"""
        @pytest.hookimpl(trylast=True)
        def pytest_collection_finish():
            if os.environ.get("HOST_NAME") == "doomed":
                wait_for("xdist has it", {collections})
                os.kill(int(os.environ["SERVER_PID"]), signal.SIGKILL); time.sleep(60)
        def pytest_xdist_node_collection_finished():
            note("xdist has it")
        def pytest_testnodedown():
            note("down")
        """


@pytest.mark.slow
def test_under_dist_each_the_cases_of_a_host_that_is_lost_as_it_ends_collecting_count(
    project, slow_and_sound_host
):
    """xdist has that host's collection, and the plugin does not."""
    project.write(
        conftest=losing_the_doomed_host_after(1),
        test_remote="""
        if os.environ["HOST_NAME"] == "sound": wait_for("down")
        def test_one(): pass
        def test_two(): pass
        """,
    )
    outcome = project.record(*slow_and_sound_host, "--dist=each", status=1)
    assert project.results() == {"test_one": "pass", "test_two": "pass"}
    assert "2 selected cases did not run" in outcome.output


@pytest.mark.slow
def test_under_dist_each_a_host_with_no_cases_does_not_hide_those_of_a_lost_one(
    project, slow_and_sound_host
):
    selecting_none = """
        def pytest_collection_modifyitems(items):
            if "HOST_NAME" not in os.environ:
                wait_for("xdist has it", 2); wait_for("down"); items.clear()
        """
    project.write(
        conftest=losing_the_doomed_host_after(2) + selecting_none,
        test_remote="def test_one(): pass",
    )
    outcome = project.record(*slow_and_sound_host, "--tx=popen", "--dist=each", status=1)
    assert "1 selected case did not run" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("hook", ["pytest_configure_node", "pytest_sessionstart"])
def test_an_error_in_a_hook_is_not_blamed_on_a_host(project, proxies, hook):
    project.write(
        conftest=f"def {hook}(): open('settings.json')", test_remote="def test_case(): pass"
    )
    hosts = [
        f"--px=id=one//{start_server(project, 'one')}",
        f"--tx=popen//via=one//chdir={project.path}",
    ]
    outcome = project.run("--ci-csv=out.csv", "--dist=load", *hosts)
    assert outcome.status == 3
    assert "cannot reach" not in outcome.output
    assert "No such file or directory: 'settings.json'" in outcome.output


def assert_loss_at_the_start_is_named(project, name, *hosts):
    project.write(
        conftest="""
        def pytest_xdist_newgateway(gateway):
            if gateway.spec.via != "sound":
                gateway.remote_exec("import os; os.kill(int(os.environ['SERVER_PID']), 9)")
                gateway.join()
        """,
        test_remote="def test_case(): pass",
    )
    outcome = project.run("--ci-csv=out.csv", "--dist=load", *hosts)
    assert outcome.status == 4
    assert "Traceback" not in outcome.output
    assert f"ERROR: cannot reach {name}: the connection closed" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "order"), [("two machines", 1), ("two ways to one machine", -1)]
)
def test_a_host_that_is_lost_while_xdist_starts_its_worker_is_a_usage_error(
    project, slow_and_sound_host, order
):
    project.ini()  # xdist's copying is the first thing to meet the lost host
    assert_loss_at_the_start_is_named(project, "doomed", *slow_and_sound_host[::order])


@pytest.mark.slow
def test_a_bare_socket_server_that_is_lost_while_xdist_starts_its_worker_is_a_usage_error(project):
    server = start_server(project, "bare")
    assert_loss_at_the_start_is_named(
        project, server.partition("=")[2], f"--tx={server}//chdir={project.path}"
    )


@pytest.mark.slow
@pytest.mark.parametrize("slow_end", ["controller", "server"])
def test_messages_that_share_a_socket_do_not_mix(project, proxies, slow_end):
    """A full buffer makes a socket send in parts. Here every message goes in two."""
    in_parts = """
        import os, socket, time
        def send_in_parts(self, data, send=socket.socket.sendall):
            send(self, data[:5]); time.sleep(0.002); send(self, data[5:])
        socket.socket.sendall = send_in_parts
        """
    project.write(test_remote="@pytest.mark.parametrize('n', range(100))\ndef test_case(n): pass")
    variables = {}
    if slow_end == "server":
        variables["PYTHONPATH"] = path_that_runs(project, dedent(in_parts))
    else:
        project.write(conftest=in_parts)
    server = start_server(project, "one", **variables)
    project.record(
        "--ci-devices=0-2", f"--px=id=one//{server}", f"--tx=3*popen//via=one//chdir={project.path}"
    )
    assert list(project.results().values()) == ["pass"] * 100


@pytest.mark.slow
def test_a_channel_that_is_freed_during_a_write_does_not_hang_the_run(project, proxies):
    """The garbage collector may run at any moment, and a freed channel writes to the socket."""
    project.write(
        conftest="""
        import socket
        def pytest_xdist_newgateway(gateway):
            garbage = [gateway._io.iochan.gateway.newchannel()]
            def send_after_collecting(self, data, send=socket.socket.sendall):
                garbage.clear(); send(self, data)
            socket.socket.sendall = send_after_collecting
        """,
        test_remote="def test_case(): pass",
    )
    server = start_server(project, "one")
    project.record(
        "--dist=load", f"--px=id=one//{server}", f"--tx=popen//via=one//chdir={project.path}"
    )
    assert project.results() == {"test_case": "pass"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--dist=worksteal"]])
def test_a_host_whose_host_agent_dies_is_used_no_more(project, proxies, mode):
    project.write(
        test_remote="""
        import psutil
        def test_kills_the_agent():
            for other in psutil.Process(os.getppid()).children():
                if any(file.path.endswith(".lock") for file in other.open_files()): other.kill()
            time.sleep(3)
        @pytest.mark.parametrize("n", range(3))
        def test_unlocked(n): pass
        """
    )
    host = [
        f"--px=id=a//{start_server(project, 'a')}",
        f"--tx=popen//via=a//chdir={project.path}",
        *mode,
    ]
    outcome = project.record(
        "--ci-devices=0", "--ci-lock-devices", "--ci-lock-dir=locks", *host, status=2 if mode else 1
    )
    assert "its devices are no longer used" in outcome.output
    assert project.results() == {"test_kills_the_agent": "pass"}


@pytest.mark.slow
def test_a_proxy_that_cannot_be_reached_is_one_line(project, proxies):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        proxy = f"--px=id=a//socket=127.0.0.1:{unused.getsockname()[1]}"
        outcome = project.run("--ci-devices=0", proxy, "--tx=popen//via=a")
    line = outcome.output.strip().splitlines()[-1]
    assert outcome.status == 4
    assert "cannot reach" in line
    assert "Traceback" not in outcome.output


@pytest.mark.slow
def test_a_bare_socket_server_outlives_a_timeout(project):
    project.write(test_remote="def test_hangs(): hang_in_native_code()\ndef test_after(): pass")
    server = f"--tx={start_server(project, 'bare')}//chdir={project.path}"
    project.record("--ci-devices=0", "--ci-timeout=1", server, status=1)
    assert project.results() == {"test_hangs": "timeout", "test_after": "pass"}


@pytest.mark.slow
def test_a_bare_socket_server_takes_a_new_worker_after_one_that_started_fresh_processes(project):
    project.write(
        test_remote="""
        def test_flaky():
            if not noted("failed"): note("failed"); assert 0
        def test_after(): pass
        """
    )
    server = f"--tx={start_server(project, 'bare')}//chdir={project.path}"
    project.record("--ci-devices=0", "--ci-retries=1", "--ci-timeout=60", server)
    assert project.results() == {"test_flaky": "pass", "test_after": "pass"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", [["--dist=load"], []])
def test_a_crash_that_takes_the_only_bare_socket_server_down_still_ends_in_a_summary(project, mode):
    project.write(test_remote="def test_dies(): die()\ndef test_after(): pass")
    server = f"--tx={start_server(project, 'bare')}//chdir={project.path}"
    outcome = project.record("--ci-devices=0", server, *mode, status=1)
    assert project.results() == {"test_dies": "crash"}
    assert "cannot start a worker on bare" in outcome.output


@pytest.mark.slow
def test_reruns_work_in_a_worker_that_cannot_reach_the_controllers_loopback(project):
    project.plugins = ["rerunfailures"]
    project.write(
        conftest="""
        import socket
        closed = socket.socket(); closed.bind(("127.0.0.1", 0))
        @pytest.hookimpl(trylast=True)
        def pytest_configure_node(node): node.workerinput["sock_port"] = closed.getsockname()[1]
        """,
        test_flaky="def test_flaky():\n note('try'); assert noted('try') == 2",
    )
    project.record("--ci-devices=0", "--reruns=1")
    attempts = project.ending("test_flaky")["attempts"]
    assert [attempt["result"] for attempt in attempts] == ["fail", "pass"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["--ci-devices=0", "--dist=load"])
def test_a_worker_with_a_private_temp_folder_runs_its_cases(project, mode):
    """The controller finds nothing under the names that the worker tells, as in a container."""
    project.write(
        conftest="""
        from pytest_ciresults.protocol import scratch
        scratch.attach = lambda folder, attach=scratch.attach: attach(f"{folder}-outside")
        """,
        test_a="def test_one(): pass\ndef test_dies(): die()\ndef test_two(): pass",
    )
    output = project.record("--tx=popen", mode, status=1).output
    assert project.results() == {"test_one": "pass", "test_dies": "crash", "test_two": "pass"}
    assert "a worker's temp folder cannot be seen from outside" in output


@pytest.mark.slow
def test_a_host_that_falls_silent_does_not_hold_up_the_others(project, slow_and_sound_host):
    """The sound host runs its cases while the other's proxy is stopped, and only then wakes it."""
    project.write(
        test_remote="""
        @pytest.mark.parametrize("n", range(12))
        def test_case(n):
            if os.environ["HOST_NAME"] == "doomed" and not noted("stopped"):
                os.kill(int(os.environ["SERVER_PID"]), signal.SIGSTOP)
                note("stopped", server=int(os.environ["SERVER_PID"]))
            elif os.environ["HOST_NAME"] == "sound":
                wait_for("stopped"); time.sleep(1); note("sound")
        """
    )
    process = project.start("--ci-csv=out.csv", "--ci-devices=0", *slow_and_sound_host)
    (stopped,) = project.wait_for("stopped")
    try:
        project.wait_for("sound", 5)
    finally:
        os.kill(stopped["server"], signal.SIGCONT)
    outcome = project.finish(process)
    assert outcome.status == 0
    assert list(project.results().values()) == ["pass"] * 12
    assert "lost the connection" not in outcome.output
