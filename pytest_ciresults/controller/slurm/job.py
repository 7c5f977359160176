"""What Slurm says of the job around this process: its nodes, and the time that it has left."""

from __future__ import annotations

import re
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ...devices.ancestry import lineage, origin_of
from ...util.errors import CiResultsError

TIME_TO_ANSWER = 30.0  # seconds for scontrol, which itself retries a busy controller
# A run takes up to 20 s to end after its deadline, and the batch script may have more to do.
MARGIN = 60.0
LARGEST_SHARE_OF_MARGIN = 0.25

_NO_LIMIT = 365 * 86400  # what Slurm may show for a job that has none
_INTERACTIVE_STEP = str(0xFFFFFFFA)  # where a site has salloc start its shell on the first node
_ALLOCATED = re.compile(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)$", re.MULTILINE)
_TIMES = re.compile(r"^ +RunTime=(\S+) TimeLimit=(\S+) ", re.MULTILINE)
_DURATION = re.compile(r"(?:(\d+)-)?(\d+):(\d+):(\d+)")
_DEVICES = re.compile(r"(\w+)(?::[^:,()]+)?:(\d+)\(IDX:")  # as in gpu:a100:2(IDX:0-1)


class SlurmNode(NamedTuple):
    name: str
    resources: str = ""
    """The generic resources that the job has there, in Slurm's words."""
    component: int | None = None
    """Set in a heterogeneous job."""

    @property
    def devices(self) -> Counter[str]:
        """How many it has of each kind, such as ``gpu``."""
        counts: Counter[str] = Counter()
        for kind, count in _DEVICES.findall(self.resources):
            counts[kind] += int(count)
        return counts


class SlurmJob(NamedTuple):
    id: str
    nodes: tuple[SlurmNode, ...]
    """Those that this pytest may use."""
    own_node: str | None
    """None in salloc's shell, which is on no node of the job."""
    seconds_left: float | None = None
    """None without a time limit."""
    nodes_outside_step: int = 0

    @property
    def other_nodes(self) -> tuple[SlurmNode, ...]:
        return tuple(node for node in self.nodes if node.name != self.own_node)

    @property
    def deadline(self) -> float | None:
        """In seconds from now."""
        if not self.seconds_left:
            return None
        return self.seconds_left - min(MARGIN, self.seconds_left * LARGEST_SHARE_OF_MARGIN)


def find_job(environ: Mapping[str, str]) -> SlurmJob:
    """It asks Slurm's controller once. The variables alone tell neither devices nor time."""
    job_id = environ["SLURM_JOB_ID"]
    try:
        shown = subprocess.run(
            ["scontrol", "--details", "show", "job", job_id],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_TO_ANSWER,
        )
    except OSError as error:
        raise CiResultsError(f"scontrol cannot be run ({error.strerror})") from error
    except subprocess.TimeoutExpired as error:
        raise CiResultsError(f"scontrol gave no answer in {TIME_TO_ANSWER:g} s") from error
    if shown.returncode:
        cause = (shown.stderr or shown.stdout).strip().rpartition("\n")[2]
        raise CiResultsError(f"scontrol has failed ({cause})")
    return read_job(shown.stdout, environ)


def read_job(shown: str, environ: Mapping[str, str]) -> SlurmJob:
    """``shown`` is from scontrol. It has several records for an array or a heterogeneous job."""
    job_id = environ["SLURM_JOB_ID"]
    nodes: dict[str, SlurmNode] = {}
    times_left = []
    for record in re.split(r"^(?=JobId=)", shown, flags=re.MULTILINE):
        of_component = re.match(rf"JobId=\d+ HetJobId={job_id} HetJobOffset=(\d+) ", record)
        if not (of_component or record.startswith(f"JobId={job_id} ")):
            continue
        component = int(of_component[1]) if of_component else None
        for names, resources in _ALLOCATED.findall(record):
            for name in expand_names(names):
                nodes.setdefault(name, SlurmNode(name, resources, component))
        if (left := _seconds_left(record)) is not None:
            times_left.append(left)
    if not nodes or not re.search(r"^ +JobState=(RUNNING|CONFIGURING) ", shown, re.MULTILINE):
        raise CiResultsError("scontrol shows no node that it is running on")
    own_node = environ.get("SLURMD_NODENAME")
    if own_node not in nodes:
        own_node = None
    allowed = _allowed_names(environ, own_node) or list(nodes)
    usable = tuple(node for name, node in nodes.items() if name in allowed)
    return SlurmJob(
        job_id, usable, own_node, min(times_left, default=None), len(nodes) - len(usable)
    )


def _allowed_names(environ: Mapping[str, str], own_node: str | None) -> Sequence[str]:
    """Inside a step, the user has shared the nodes out. Empty where pytest has the whole job."""
    if own_node is None or environ.get("SLURM_STEP_ID", _INTERACTIVE_STEP) == _INTERACTIVE_STEP:
        return ()
    # A batch script has the variables of the step that has submitted it.
    if origin_of({"SLURM_JOB_ID": environ["SLURM_JOB_ID"]}, lineage()).is_batch_script:
        return ()
    if "SLURM_PTY_PORT" in environ:  # under `srun --pty`, only the first task has the shell
        return list(expand_names(environ.get("SLURM_STEP_NODELIST", own_node)))
    return [own_node]


def _seconds_left(record: str) -> float | None:
    times = _TIMES.search(record)
    if times is None:
        return None
    used, limit = map(_seconds, times.groups())
    if used is None or limit is None or limit >= _NO_LIMIT:
        return None
    return limit - used if used < limit else None  # a site may let jobs run over their limit


def _seconds(duration: str) -> int | None:
    """None for a word such as UNLIMITED."""
    match = _DURATION.fullmatch(duration)
    if match is None:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def expand_names(hostlist: str) -> Iterator[str]:
    """``a[08-09,11],b`` has ``a08``, ``a09``, ``a11`` and ``b``."""
    for pattern in re.findall(r"(?:[^,\[]|\[[^]]*])+", hostlist):
        parts = re.split(r"\[([^]]*)]", pattern)
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        yield from map("".join, product(*choices))


def _numbers(ranges: str) -> list[str]:
    numbers = []
    for entry in ranges.split(","):
        first, _, last = entry.partition("-")
        for number in range(int(first), int(last or first) + 1):
            numbers.append(str(number).zfill(len(first)))
    return numbers
