"""``--ci-shard=auto``: which of a CI's parallel jobs this is."""

from __future__ import annotations

from collections.abc import Mapping

# The variable with the job's number, the number of the first job, and the variable with how many there are.
_JOBS = (
    ("CI_NODE_INDEX", 1, "CI_NODE_TOTAL"),
    ("BUILDKITE_PARALLEL_JOB", 0, "BUILDKITE_PARALLEL_JOB_COUNT"),
    ("SYSTEM_JOBPOSITIONINPHASE", 1, "SYSTEM_TOTALJOBSINPHASE"),
)


def own_part(environ: Mapping[str, str]) -> str:
    """As PART/PARTS. Raises ValueError."""
    if "SLURM_ARRAY_TASK_ID" in environ:
        return _of_slurm_array(environ)
    for number, first, total in _JOBS:
        if environ.get(number) and environ.get(total):
            return f"{int(environ[number]) - first + 1}/{environ[total]}"
    if environ.get("CI_NODE_TOTAL") == "1":  # GitLab, without `parallel`
        return "1/1"
    raise ValueError("this is no parallel job of GitLab, Buildkite or Azure, nor a Slurm array; give PART/PARTS")


def _of_slurm_array(environ: Mapping[str, str]) -> str:
    task, least, most, step, count = (
        int(environ.get(f"SLURM_ARRAY_TASK_{name}") or 1) for name in ("ID", "MIN", "MAX", "STEP", "COUNT")
    )
    tasks = range(least, most + 1, max(step, 1))
    if len(tasks) != count or task not in tasks:
        raise ValueError("the tasks of this Slurm array are not evenly spaced; use one such as --array=0-7")
    return f"{tasks.index(task) + 1}/{count}"
