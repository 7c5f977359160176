"""What a run makes of the Slurm job around it."""

from __future__ import annotations

import os
import shutil
from typing import NamedTuple

from ...config.settings import Settings
from ...reports.formatting import duration
from ...util.errors import CiResultsError
from ...util.text import counted
from .job import SlurmJob, find_job


class JobUse(NamedTuple):
    job: SlurmJob | None = None
    """Set if workers can run on other nodes than this process does."""
    deadline: float | None = None
    """In seconds from now. None if the job has no time limit, or the user has chosen a deadline."""
    notices: tuple[str, ...] = ()


def use_of_job(settings: Settings) -> JobUse:
    """Where Slurm's programs are missing, as in many containers, the run stays on this host."""
    if shutil.which("scontrol") is None:
        notice = _only_this_host("scontrol is not on the PATH")
        return JobUse(notices=(notice,) if _has_other_nodes() else ())
    try:
        job = find_job(os.environ)
    except CiResultsError as error:
        about = f"cannot look into Slurm job {os.environ['SLURM_JOB_ID']}: {error}"
        if _has_other_nodes():  # this may be a login node, where no case must run
            raise CiResultsError(
                f"{about}; try again, or unset SLURM_JOB_ID to use only this host"
            ) from error
        return JobUse(notices=(f"{about}; its time limit is not known",))
    notices = []
    deadline = None if "ci_deadline" in settings.given else job.deadline
    if deadline:
        notices.append(f"the deadline is in {duration(deadline)}, before Slurm ends job {job.id}")
    if job.nodes_outside_step:
        unused = counted(job.nodes_outside_step, "node")
        notices.append(
            f"pytest runs in a step, which leaves out {unused} of Slurm job {job.id}; "
            "to use all nodes, start it without srun"
        )
    if job.other_nodes and shutil.which("srun") is None:
        notices.append(_only_this_host("srun is not on the PATH"))
        return JobUse(None, deadline, tuple(notices))
    return JobUse(job if job.other_nodes else None, deadline, tuple(notices))


def _has_other_nodes() -> bool:
    """As far as the variables tell."""
    nodes = os.environ.get("SLURM_JOB_NUM_NODES")
    is_on_only_node = nodes == "1" and "SLURMD_NODENAME" in os.environ
    return nodes is not None and not is_on_only_node


def _only_this_host(cause: str) -> str:
    return f"of Slurm job {os.environ['SLURM_JOB_ID']} only this host is used, as {cause}"
