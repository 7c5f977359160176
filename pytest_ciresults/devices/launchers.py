"""The variables by which launchers such as torchrun tell a process its rank."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

MOST_RANKS = 100_000


class _Launcher(NamedTuple):
    name: str
    rank: str
    size: str
    local_rank: str
    launch: tuple[str, ...]
    """The variables that tell one launch from another."""
    programs: tuple[str, ...]
    """What the command of a rank's parent process has in it."""


# The innermost comes first: srun may start mpirun or torchrun, and never the other way round.
_LAUNCHERS = (
    _Launcher(
        "torchrun",
        "RANK",
        "WORLD_SIZE",
        "LOCAL_RANK",
        ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"),
        ("torchrun", "torch.distributed.run", "torch.distributed.launch"),
    ),
    _Launcher("msrun", "MS_NODE_ID", "MS_WORKER_NUM", "", ("MS_SCHED_PORT",), ("msrun",)),
    _Launcher(
        "mpirun",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_RANK",
        ("PMIX_NAMESPACE",),
        ("mpirun", "mpiexec", "orterun", "prterun"),
    ),
    _Launcher("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ("SLURM_JOB_ID", "SLURM_STEP_ID"), ()),
    _Launcher("mpiexec", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", (), ()),
)


class Rank(NamedTuple):
    """What this process's variables say. They may be merely inherited, with no other rank beside it."""

    number: int
    size: int
    local: int
    launcher: str
    launch: str
    """The same in all ranks of a launch. Not every launcher makes it differ from launch to launch."""
    has_launcher: bool
    """False where only ``RANK`` and its kin are set, as Kubernetes' training operators do in every pod."""
    is_certain: bool
    """Whether the launcher itself has started this very command, and so has started it in every rank."""

    def command(self) -> list[str]:
        """The shortest that starts as many pytest processes."""
        if self.launcher == "torchrun":
            return ["torchrun", f"--nproc-per-node={self.size}", "-m", "pytest"]
        if self.launcher == "msrun":
            return ["msrun", f"--worker_num={self.size}", f"--local_worker_num={self.size}", "--join=True", "pytest"]
        return [self.launcher, "-n", str(self.size), "pytest"]


def variables_of_rank(rank: int, size: int, port: int) -> dict[str, str]:
    """As torchrun sets them on one host."""
    ranks = dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
    sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(size))
    return {**ranks, **sizes, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}


def is_scheduler(environ: Mapping[str, str]) -> bool:
    """msrun runs the command once more than there are ranks."""
    return environ.get("MS_ROLE") == "MS_SCHED"


def rank_of(environ: Mapping[str, str]) -> Rank | None:
    for launcher in _LAUNCHERS:
        number, size = _whole(environ.get(launcher.rank)), _whole(environ.get(launcher.size))
        if number is not None and size is not None:
            if not number < size <= MOST_RANKS or size == 1:
                return None
            local = _whole(environ.get(launcher.local_rank))
            parent = _launching_parent(launcher.programs)
            names = [environ.get(name, "") for name in launcher.launch]
            if parent and _whole(environ.get("LOCAL_WORLD_SIZE")) == size:  # on one host, all ranks have this parent
                names.append(parent)
            launch = " ".join([launcher.name, str(size), *names])
            has_launcher = launcher.rank != "RANK" or "TORCHELASTIC_RUN_ID" in environ
            local = number if local is None else local
            return Rank(number, size, local, launcher.name, launch, has_launcher, bool(parent))
    return None


def _whole(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


def _launching_parent(programs: Sequence[str]) -> str | None:
    """Names the parent process, if it is one of ``programs`` and its command ends in ours."""
    if not programs:
        return None
    import psutil

    try:
        parent = psutil.Process(os.getppid())
        command, began = parent.cmdline(), parent.create_time()
    except psutil.Error:
        return None
    own = sys.argv[1:]
    launchers_own = [os.path.basename(word) for word in command[: len(command) - len(own)]]
    is_launcher = any(word.startswith(tuple(programs)) for word in launchers_own[:4])
    is_ours = launchers_own[-1:] in (["pytest"], ["py.test"]) and command[len(launchers_own) :] == own
    return f"{parent.pid}@{began:.0f}" if is_launcher and is_ours else None
