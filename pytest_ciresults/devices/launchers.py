"""Whether a launcher such as torchrun has started this process, and as which rank."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..util.errors import CiResultsError
from .ancestry import CURRENT_TEST, Origin, Process, lineage, origin_of

MOST_RANKS = 100_000


class _Launcher(NamedTuple):
    """All fields but ``name`` and ``programs`` are the names of variables."""

    name: str
    rank: str
    size: str
    local_rank: str
    local_size: str = ""
    sign: str = ""
    """What tells this launcher from others that set the same ``rank``."""
    launch: tuple[str, ...] = ()
    """What tells one launch from another."""
    programs: tuple[str, ...] = ()
    """What starts its ranks on a host."""


_TORCHRUN = _Launcher(
    name="torchrun",
    rank="RANK",
    size="WORLD_SIZE",
    local_rank="LOCAL_RANK",
    local_size="LOCAL_WORLD_SIZE",
    sign="TORCHELASTIC_RUN_ID",
    launch=("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT"),
    programs=("torchrun", "torch.distributed.", "pt_elastic", "accelerate"),
)
# Wrapper scripts and Kubernetes' training operators set torchrun's main variables too.
_BARE_RANK = _TORCHRUN._replace(name="the launcher", sign="")
_DEEPSPEED = _Launcher(
    name="deepspeed",
    rank="RANK",
    size="WORLD_SIZE",
    local_rank="LOCAL_RANK",
    local_size="LOCAL_SIZE",
    sign="CROSS_RANK",
    launch=("MASTER_PORT",),
    programs=("deepspeed",),
)
_MSRUN = _Launcher(
    name="msrun",
    rank="MS_NODE_ID",
    size="MS_WORKER_NUM",
    local_rank="DEVICE_ID",
    launch=("MS_SCHED_PORT",),
    programs=("msrun", "mindspore.parallel."),
)
_OPEN_MPI = _Launcher(
    name="mpirun",
    rank="OMPI_COMM_WORLD_RANK",
    size="OMPI_COMM_WORLD_SIZE",
    local_rank="OMPI_COMM_WORLD_LOCAL_RANK",
    launch=("PMIX_NAMESPACE",),
    programs=("mpirun", "mpiexec", "orterun", "orted", "prte"),
)
_MPICH = _Launcher(
    name="mpiexec",
    rank="PMI_RANK",
    size="PMI_SIZE",
    local_rank="MPI_LOCALRANKID",
    local_size="MPI_LOCALNRANKS",
    sign="MPI_LOCALRANKID",
    programs=("hydra_pmi_proxy",),
)
_SRUN = _Launcher(
    name="srun",
    rank="SLURM_PROCID",
    size="SLURM_STEP_NUM_TASKS",
    local_rank="SLURM_LOCALID",
    launch=("SLURM_JOB_ID", "SLURM_STEP_ID"),
    programs=("slurmstepd",),
)
# srun can set these as well, so this one comes after it.
_ANY_PMI = _Launcher(name="mpiexec", rank="PMI_RANK", size="PMI_SIZE", local_rank="PMI_LOCAL_RANK")
# The usual nesting, innermost first. It decides where the process tree does not.
_LAUNCHERS = (_TORCHRUN, _DEEPSPEED, _MSRUN, _OPEN_MPI, _MPICH, _SRUN, _ANY_PMI)
LAUNCHER_NAMES = tuple(launcher.name for launcher in _LAUNCHERS)


class Rank(NamedTuple):
    """What this process's variables say. They may be merely inherited, with no other rank."""

    number: int
    size: int
    local: int
    launcher: str
    launch: str
    """The same in all ranks of a launch. Not every launcher makes it differ between launches."""
    has_launcher: bool
    """False where only ``RANK`` and its kin are set, as by Kubernetes' training operators."""
    is_certain: bool
    """Whether a launcher has started this pytest, directly or through wrappers.

    If so, it has started one in every rank. False if a test or an interactive shell stands between
    the two.
    """

    def command(self) -> list[str]:
        """The shortest that starts as many pytest processes."""
        if self.launcher in (_TORCHRUN.name, _BARE_RANK.name):
            return ["torchrun", f"--nproc-per-node={self.size}", "-m", "pytest"]
        if self.launcher == _DEEPSPEED.name:
            return ["deepspeed", f"--num_gpus={self.size}", "--no_local_rank", "--module", "pytest"]
        if self.launcher == _MSRUN.name:
            return [
                "msrun",
                f"--worker_num={self.size}",
                f"--local_worker_num={self.size}",
                "--join=True",
                "pytest",
            ]
        return [self.launcher, "-n", str(self.size), "pytest"]


class _Claim(NamedTuple):
    """What one launcher's variables say. Under nested launchers there are several."""

    launcher: _Launcher
    number: int
    size: int
    origin: Origin

    @property
    def depth(self) -> int:
        return len(self.origin.heirs)

    @property
    def is_from_launcher(self) -> bool:
        return self.origin.setter is not None and self.origin.setter.runs(self.launcher.programs)

    @property
    def is_certain(self) -> bool:
        if self.origin.is_behind_test_or_prompt or self.origin.is_batch_script:
            return False
        if self.is_from_launcher:
            return True
        # The launcher may be out of sight: msrun exits at once by default, and a container hides
        # its host.
        return self.launcher is not _BARE_RANK and not self.origin.is_test_or_prompt


def is_scheduler(environ: Mapping[str, str]) -> bool:
    """msrun runs the command once more than there are ranks."""
    return environ.get("MS_ROLE") == "MS_SCHED"


def check_rank_is_known(environ: Mapping[str, str]) -> None:
    """Without ``--node_rank``, the ranks of several hosts get numbers only in ``init()``."""
    is_worker = environ.get("MS_ROLE") == "MS_WORKER" and CURRENT_TEST not in environ
    size = _whole(environ.get(_MSRUN.size)) or 1
    if is_worker and size > 1 and _MSRUN.rank not in environ:
        raise CiResultsError(
            "msrun has not told this process its rank; pass --node_rank to msrun on each host"
        )


def rank_of(environ: Mapping[str, str], in_own_test: bool = False) -> Rank | None:
    """By the innermost launcher. None if there is none, or if it has started only one process.

    ``in_own_test`` says that the test which is running belongs to the pytest that asks.
    """
    if is_scheduler(environ):
        return _rank_of_scheduler(environ)
    claims = _claims(environ)
    if not claims:
        return None
    claim, deciding = _innermost(claims)
    launcher = claim.launcher
    if claim.size == 1 or not claim.number < claim.size <= MOST_RANKS:
        return None
    local = _whole(environ.get(launcher.local_rank, environ.get(deciding.launcher.local_rank)))
    names = [environ.get(name, "") for name in launcher.launch]
    setter = claim.origin.setter
    if setter and claim.is_from_launcher and _whole(environ.get(launcher.local_size)) == claim.size:
        names.append(setter.identity)  # on one host, all ranks descend from this process
    # A test that calls pytest.main leaves no trace in the process tree.
    own_start = deciding.origin.heirs[0].environ if deciding.origin.heirs else {}
    is_nested = not in_own_test and environ.get(CURRENT_TEST) != own_start.get(CURRENT_TEST)
    return Rank(
        number=claim.number,
        size=claim.size,
        local=claim.number if local is None else local,
        launcher=launcher.name,
        launch=" ".join([launcher.name, str(claim.size), *names]),
        has_launcher=deciding.launcher is not _BARE_RANK,
        is_certain=deciding.is_certain and not is_nested,
    )


def _rank_of_scheduler(environ: Mapping[str, str]) -> Rank | None:
    """The ranks connect to msrun's scheduler, so it must run the same cases in the same way."""
    size = _whole(environ.get(_MSRUN.size)) or 1
    if size == 1:
        return None
    return Rank(
        number=0,
        size=size,
        local=0,
        launcher=_MSRUN.name,
        launch="",
        has_launcher=True,
        is_certain=True,
    )


def _claims(environ: Mapping[str, str]) -> list[_Claim]:
    processes: list[Process] = []
    claims = []
    for launcher in (*_LAUNCHERS, _BARE_RANK):
        number = _whole(environ.get(launcher.rank))
        size = _whole(environ.get(launcher.size))
        if number is None or size is None or (launcher.sign and launcher.sign not in environ):
            continue
        processes = processes or lineage()
        names = filter(None, (launcher.rank, launcher.size, launcher.sign, *launcher.launch))
        origin = origin_of({name: environ.get(name) for name in names}, processes)
        claims.append(_Claim(launcher, number, size, origin))
    return claims


def _innermost(claims: Sequence[_Claim]) -> tuple[_Claim, _Claim]:
    """The claim that numbers this rank, and the one that tells whether it is a rank at all.

    They differ where a wrapper makes ``RANK`` and ``WORLD_SIZE`` from its launcher's variables.
    """
    bare = next((claim for claim in claims if claim.launcher is _BARE_RANK), None)
    others = [claim for claim in claims if claim is not bare]
    if not others:
        return claims[0], claims[0]
    inner = min(
        others, key=lambda claim: (claim.depth, not claim.is_from_launcher, claim.size == 1)
    )
    if bare is None or bare.depth > inner.depth or inner.launcher.rank == bare.launcher.rank:
        return inner, inner
    if inner.size == 1:
        return bare, bare
    # At equal depth, a wrapper has replaced itself with pytest, or the launcher has forwarded
    # stale variables.
    agrees = (bare.number, bare.size) == (inner.number, inner.size)
    if agrees or bare.depth < inner.depth:
        return bare, inner
    return inner, inner


def _whole(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None
