"""``--ci-shard=auto``: which of a CI's parallel jobs this is.

GitLab and Azure number the legs of a matrix with the same variables as parallel jobs. A leg must
run the whole suite.
"""

from __future__ import annotations

from collections.abc import Mapping

_WHOLE_SUITE = "1/1"
# The variable with the job's number, counted from 0, and the variable with how many there are.
_NEVER_A_MATRIX = (
    ("BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT"),
    ("CIRCLE_NODE_INDEX", "CIRCLE_NODE_TOTAL"),
)


def own_part(environ: Mapping[str, str]) -> str:
    """As PART/PARTS. Raises ValueError."""
    of_ci = _of_gitlab(environ) or _of_azure(environ) or _of_other_ci(environ)
    if "SLURM_ARRAY_TASK_ID" in environ:
        # The job may have submitted the array, or the array may run the CI's jobs.
        if of_ci not in (None, _WHOLE_SUITE):
            raise ValueError(
                "this is both a parallel job of a CI and a task of a Slurm array; give PART/PARTS"
            )
        return _of_slurm_array(environ)
    if of_ci is None:
        raise ValueError(
            "this is no parallel job of GitLab, Buildkite, Azure or CircleCI, "
            "nor a Slurm array; give PART/PARTS"
        )
    return of_ci


def _of_gitlab(environ: Mapping[str, str]) -> str | None:
    """Only a job's name tells the two apart.

    ``parallel: 2`` names its jobs ``test 1/2`` and so on, and a matrix ``test: [cuda, 3.12]``.
    """
    number = environ.get("CI_NODE_INDEX")
    total = environ.get("CI_NODE_TOTAL")
    if total == "1":
        return _WHOLE_SUITE
    if not (number and total):
        return None
    part = f"{number}/{total}"
    return part if _sign_of_matrix(environ, "CI_JOB_NAME").endswith(f" {part}") else _WHOLE_SUITE


def _of_azure(environ: Mapping[str, str]) -> str | None:
    number = environ.get("SYSTEM_JOBPOSITIONINPHASE")
    total = environ.get("SYSTEM_TOTALJOBSINPHASE")
    if not (number and total):
        return None
    if total == "1":
        return _WHOLE_SUITE
    strategy = _sign_of_matrix(environ, "SYSTEM_PARALLELEXECUTIONTYPE")
    return f"{number}/{total}" if strategy.lower() == "multimachine" else _WHOLE_SUITE


def _sign_of_matrix(environ: Mapping[str, str], name: str) -> str:
    """The variable that tells a parallel job from a leg. A container may not have been given it."""
    if not environ.get(name):
        raise ValueError(
            f"without {name}, a parallel job looks like a leg of a matrix; "
            "pass it on, or give PART/PARTS"
        )
    return environ[name]


def _of_other_ci(environ: Mapping[str, str]) -> str | None:
    for number, total in _NEVER_A_MATRIX:
        if environ.get(number) and environ.get(total):
            return f"{int(environ[number]) + 1}/{environ[total]}"
    return None


def _of_slurm_array(environ: Mapping[str, str]) -> str:
    task, least, most, step, count = (
        int(environ.get(f"SLURM_ARRAY_TASK_{name}") or 1)
        for name in ("ID", "MIN", "MAX", "STEP", "COUNT")
    )
    tasks = range(least, most + 1, max(step, 1))
    if len(tasks) != count or task not in tasks:
        raise ValueError(
            "the tasks of this Slurm array are not evenly spaced; use one such as --array=0-7"
        )
    return f"{tasks.index(task) + 1}/{count}"
