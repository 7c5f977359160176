"""The first code to run in a step. execnet sends its source, so it can import nothing of ours."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from zlib import crc32

_OF_THIS_NODE = ("SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_TOPOLOGY_")


def digests_of(paths: Iterable[str]) -> dict[str, int]:
    """Of those that can be read. A folder's is 0."""
    digests = {}
    for path in paths:
        if os.path.isdir(path):
            digests[path] = 0
            continue
        with suppress(OSError), open(path, "rb") as file:
            digests[path] = crc32(file.read())
    return digests


def leave_step(job_variables: Mapping[str, str]) -> None:
    """Have Slurm's variables say what they say to pytest, but for the facts of this node.

    With those of our step, a test's own srun would take the job for one task on one node.
    """
    gpus = os.environ.get("SLURM_STEP_GPUS")
    for name in list(os.environ):
        if name.startswith(("SLURM_", "SRUN_")) and not name.startswith(_OF_THIS_NODE):
            del os.environ[name]
    for name, value in job_variables.items():
        if not name.startswith((*_OF_THIS_NODE, "SLURM_JOB_GPUS")):
            os.environ[name] = value
    if gpus:
        os.environ["SLURM_JOB_GPUS"] = gpus


if __name__ == "__channelexec__":
    channel = globals()["channel"]
    variables, wanted = channel.receive()
    leave_step(variables)
    channel.send(digests_of(wanted))
    with suppress(EOFError):
        channel.receive()
    os._exit(0)  # pytest is gone, and execnet would keep its workers on their devices for 15 s
