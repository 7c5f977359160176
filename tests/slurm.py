"""A real, private Slurm cluster on loopback, with stand-in GPUs. Benchmarks use it too."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

PROGRAMS = ("slurmctld", "slurmd", "munged", "srun", "unshare")
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
TIME_TO_START = 60  # seconds

SETTINGS = """
ClusterName=tests
SlurmUser=root
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
GresTypes=gpu
PartitionName=tests Nodes=ALL Default=YES
"""


def why_no_cluster():
    """None if one can be started."""
    if not all(shutil.which(program, path=SEARCH_PATH) for program in PROGRAMS):
        return "Slurm is not installed"
    if os.geteuid():
        return "Slurm's daemons need root"
    return None


def can_hide_files():
    return subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0


class SlurmCluster:
    """The nodes are n1, n2 and so on, and ``gpus`` has the number of each.

    With ``local_folder``, every node but the first sees an empty folder of its own there.
    """

    def __init__(self, gpus=(2, 2), local_folder=None, settings=""):
        self.nodes = {f"n{number}": count for number, count in enumerate(gpus, 1)}
        self._local_folder = local_folder
        self._settings = settings
        self._daemons = {}

    def __enter__(self):
        # The path of a socket must be short, so this is not in a test's own folder.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.variables = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        with ExitStack() as unless_started:
            unless_started.callback(self.__exit__)
            self._write_settings()
            self._start_daemons()
            unless_started.pop_all()
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._daemons)):
            self.kill(name)
        shutil.rmtree(self.folder)

    def _write_settings(self):
        folder = self.folder
        folder.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        port, *node_ports = free_ports(1 + len(self.nodes))
        lines = [SETTINGS.format(host=host, port=port, folder=folder), self._settings]
        devices = []
        for (name, gpus), port in zip(self.nodes.items(), node_ports):
            (folder / name).mkdir()
            address = f"NodeHostname={host} NodeAddr=127.0.0.1 Port={port}"
            lines.append(f"NodeName={name} {address} CPUs=8 Gres=gpu:{gpus}")
            for number in range(gpus):
                (folder / name / f"gpu{number}").symlink_to(os.devnull)
                devices.append(f"NodeName={name} Name=gpu File={folder}/{name}/gpu{number}")
        (folder / "slurm.conf").write_text("\n".join([*lines, ""]))
        (folder / "gres.conf").write_text("\n".join([*devices, ""]))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)

    def _start_daemons(self):
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={self.folder}/munge.{suffix}" for option, suffix in files.items()]
        self._start("munge", "munged", "--foreground", "--force", *options)
        self._wait_until((self.folder / "munge.socket").exists)
        self._start("controller", "slurmctld", "-D")
        for name in self.nodes:
            hiding = []
            if self._local_folder and name != "n1":
                mount = 'mount -t tmpfs none "$0" && exec "$@"'
                hiding = ["unshare", "--mount", "sh", "-c", mount, self._local_folder]
            self._start(name, *hiding, "slurmd", "-D", "-N", name)
        idle = ["sinfo", "--noheader", "--states=idle", "--responding", "--format=%D"]
        self._wait_until(lambda: self.ask(*idle) == str(len(self.nodes)))

    def _start(self, name, *command):
        with open(self.folder / f"{name}.log", "wb") as log:
            self._daemons[name] = subprocess.Popen(
                command,
                env={"PATH": SEARCH_PATH, **self.variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _wait_until(self, condition):
        limit = time.monotonic() + TIME_TO_START
        while not condition():
            if time.monotonic() > limit:
                logs = (log.read_text()[-1000:] for log in self.folder.glob("*.log"))
                raise TimeoutError("the cluster has not started:\n" + "\n".join(logs))
            time.sleep(0.05)

    def ask(self, *command):
        """What one of Slurm's commands prints."""
        environment = {"PATH": SEARCH_PATH, **self.variables}
        return subprocess.run(
            command, env=environment, capture_output=True, text=True
        ).stdout.strip()

    def steps(self):
        """The names of those that are running, without the batch script's."""
        names = self.ask("squeue", "--steps", "--noheader", "--format=%j").split()
        return [name for name in names if name != "batch"]

    def kill(self, name):
        """A daemon, and for a node all that runs on it, as a power cut would."""
        daemon = self._daemons.pop(name)
        doomed = [psutil.Process(daemon.pid), *self._processes_on(name)]
        for process in doomed:
            with suppress(psutil.Error):
                process.suspend()
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()
        daemon.wait()

    def _processes_on(self, node):
        """Its tasks have this cluster's variables, and each step has a socket in its folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                variables = process.environ()
                is_ours = variables.get("SLURM_CONF") == self.variables["SLURM_CONF"]
                if is_ours and variables.get("SLURMD_NODENAME") == node:
                    found.append(process)
                elif process.name() == "slurmstepd":
                    sockets = (each.laddr for each in process.net_connections("unix"))
                    if any(path.startswith(f"{self.folder}/{node}/") for path in sockets):
                        found.append(process)
        return found


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]
