"""The environment of a rank that we start ourselves."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import NamedTuple

# What places a process in a launch. The user's settings, such as OMPI_MCA_btl, and Slurm's job
# are not among them.
_OF_A_LAUNCH = re.compile(
    r"TORCHELASTIC_\w+|NODE_RANK"
    r"|CROSS_RANK|CROSS_SIZE|LOCAL_SIZE"
    r"|MS_(ROLE|NODE_ID|WORKER_NUM|SCHED_HOST|SCHED_PORT)|RANK_ID|RANK_SIZE"
    r"|OMPI_(COMM_WORLD_\w+|UNIVERSE_SIZE|MCA_(ess|orte)\w*)|PMIX_(?!MCA_)\w+"
    r"|PMI_\w+|MPI_LOCAL(RANKID|NRANKS)"
    r"|SLURM_(PROCID|LOCALID|NODEID|GTIDS|NTASKS|NPROCS|TASK_PID|STEP\w+)"
)
# torchrun sets this too, unless the user has.
_DEFAULTS = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}


def names_in_environment() -> list[str]:
    """A remote call, as a rank inherits the environment of its own host."""
    return list(os.environ)


class RankLayout(NamedTuple):
    """Where a rank is among the others. The ranks of a host have consecutive numbers."""

    hosts: tuple[int, ...]
    """For each rank, any number that stands for its host."""
    rank: int

    @property
    def local_rank(self) -> int:
        return self.rank - self.hosts.index(self.hosts[self.rank])

    @property
    def local_size(self) -> int:
        return self.hosts.count(self.hosts[self.rank])


def variables_of_rank(
    layout: RankLayout, address: str, port: int, inherited: Collection[str]
) -> dict[str, str | None]:
    """As torchrun sets them. ``address`` and ``port`` are where rank 0 is reached.

    ``inherited`` names the variables that the rank would start with. Those of an outer launcher
    get None, which removes them.
    """
    defaults = {name: value for name, value in _DEFAULTS.items() if name not in inherited}
    hosts = list(dict.fromkeys(layout.hosts))
    return {
        **dict.fromkeys(filter(_OF_A_LAUNCH.fullmatch, inherited)),
        **defaults,
        **dict.fromkeys(("RANK", "ROLE_RANK"), str(layout.rank)),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), str(len(layout.hosts))),
        "LOCAL_RANK": str(layout.local_rank),
        "LOCAL_WORLD_SIZE": str(layout.local_size),
        "GROUP_RANK": str(hosts.index(layout.hosts[layout.rank])),
        "GROUP_WORLD_SIZE": str(len(hosts)),
        "ROLE_NAME": "default",
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port),
        "TORCHELASTIC_RUN_ID": f"ciresults-{port}",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        "TORCHELASTIC_USE_AGENT_STORE": "False",  # there is no agent, so rank 0 serves the store
    }
