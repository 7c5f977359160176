"""The one step that a run has on another node. Its Python starts all our processes there."""

from __future__ import annotations

import io
import os
import re
import select
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

from ...compat import execnet
from ...util.clock import now
from ...util.errors import CiResultsError
from .job import SlurmNode
from .latency import PromptOutput

TIME_TO_START = 120.0  # seconds. A site's prolog may run first.
TIME_TO_END = 2.0

_GREETING = "ciresults-step-is-up"
# srun takes nearly all of Slurm's variables for options, and they are those of the whole job.
_OF_SLURM = re.compile(r"S(LURM|RUN)_")
_FINDS_CLUSTER = re.compile(r"SLURM_(CONF|JWT|CLUSTER_NAME|WORKING_CLUSTER|NODE_ALIASES|SPANK)")


def srun_options(job_id: str, node: SlurmNode) -> list[str]:
    """For one task that has all that the job has on the node."""
    options = [
        f"--jobid={job_id}",
        f"--nodelist={node.name}",
        "--nodes=1",
        "--ntasks=1",
        "--job-name=ciresults",
        "--overlap",  # a test's own srun must find the node free
        "--whole",
        "--cpu-bind=none",
        "--mpi=none",
        "--export=ALL",
        "--unbuffered",
    ]
    if node.component is not None:
        options.append(f"--het-group={node.component}")
    # By itself, a step would get one GPU under --gpus-per-task, none under --exclusive, and an
    # error under --gpus.
    devices = node.devices
    if gpus := devices.pop("gpu", 0):
        options.append(f"--gpus={gpus}")
    if devices:
        options.append(f"--gres={','.join(f'{kind}:{count}' for kind, count in devices.items())}")
    if not node.resources:
        options.append("--gres=none")
    return options


def job_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if _OF_SLURM.match(name)}


class Step:
    """An ``srun`` whose input and output become an execnet gateway.

    What it writes to stderr is held until its Python is up. So a failure gives one error with
    Slurm's reason, and not several lines for each node.
    """

    def __init__(self, job_id: str, node: SlurmNode) -> None:
        """It does not wait, so that the steps of all nodes start side by side."""
        self.node = node
        self._started_at = now()
        self._is_cancelled = False
        self.lifeline: execnet.Channel = None
        """The step ends when this closes."""
        environment = {
            name: value
            for name, value in os.environ.items()
            if _FINDS_CLUSTER.match(name) or not _OF_SLURM.match(name)
        }
        python = [sys.executable, "-u", "-c", f"print({_GREETING!r}); {execnet.first_program()}"]
        try:
            self._process = subprocess.Popen(
                ["srun", *srun_options(job_id, node), *python],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,  # srun would end its step at a second Ctrl-C
            )
        except OSError as error:
            raise CiResultsError(f"srun cannot be run ({error.strerror})") from error

    def connect(self, group: execnet.Group) -> execnet.Gateway:
        self._await_greeting()
        threading.Thread(target=self._relay_errors, name="ciresults-srun", daemon=True).start()
        assert self._process.stdout
        output = io.BufferedReader(PromptOutput(self._process.pid, self._process.stdout.fileno()))
        # execnet would wait for ever, as for a node whose file server has stalled.
        time_limit = threading.Timer(TIME_TO_START, self._process.kill)
        time_limit.daemon = True
        time_limit.start()
        try:
            return execnet.proxy_through(self._process, output, group, f"node-{self.node.name}")
        finally:
            time_limit.cancel()

    def _await_greeting(self) -> None:
        """A site's task prolog may print before it."""
        assert self._process.stdout
        assert self._process.stderr
        stdout = self._process.stdout.fileno()
        stderr = self._process.stderr.fileno()
        written = {stdout: b"", stderr: b""}
        open_pipes = set(written)
        poll = select.poll()
        for pipe in open_pipes:
            poll.register(pipe, select.POLLIN)
        limit = self._started_at + TIME_TO_START
        while open_pipes and (ready := poll.poll(max(limit - now(), 0) * 1000)):
            for pipe, _ in ready:
                chunk = os.read(pipe, 65536)
                written[pipe] += chunk
                if not chunk:
                    open_pipes.remove(pipe)
                    poll.unregister(pipe)
            if written[stdout].endswith(f"{_GREETING}\n".encode()):
                return
        errors = written[stderr].decode(errors="replace")
        raise CiResultsError(_why_not_started(errors, has_ended=not open_pipes))

    def _relay_errors(self) -> None:
        """Under ``-s`` this is the output of the node's tests."""
        assert self._process.stderr
        while chunk := os.read(self._process.stderr.fileno(), 65536):
            if self._is_cancelled:  # the rest is srun's complaint about the cancellation
                return
            with suppress(OSError), open(2, "wb", closefd=False) as stderr:
                stderr.write(chunk)

    def cancel(self) -> None:
        """For a step that is still there when pytest ends, as after an error at its start."""
        self._is_cancelled = True
        self._process.terminate()

    def wait(self) -> None:
        try:
            self._process.wait(TIME_TO_END)
        except subprocess.TimeoutExpired:
            self._process.kill()


def _why_not_started(errors: str, has_ended: bool) -> str:
    if "execve()" in errors:
        return (
            f"the interpreter {sys.executable} cannot be run there; "
            "use an environment on a file system that all nodes share"
        )
    # The lines of a task that has failed come before srun's own, which only gives its status.
    lines = [line for line in errors.splitlines() if not re.search(r"cpu binding|: task 0: ", line)]
    said = f" ({lines[-1].strip()})" if lines else ""
    if has_ended:
        return f"srun could not start Python there{said}; check that srun works in this job"
    return f"srun has not started a step in {TIME_TO_START:g} s{said}; check the node with sinfo"
