"""The one record that tells a worker who it is. It arrives before the worker imports any of the user's code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Callable, Literal, NamedTuple

if TYPE_CHECKING:
    from ..config.quarantine import Entry
    from ..devices.launchers import Rank
    from ..devices.survey import Survey
    from ..planning.estimates import Timings
    from .messages import Link
    from .watchdog import Guard


class Address(NamedTuple):
    """How a fresh process finds a case that another process collected."""

    nodeid: str
    occurrence: int
    """Counts from 0 among the cases that share this node id."""
    path: str
    """The case's file, relative to the rootdir."""
    level: str
    timeout: float
    isolated: bool
    ranks: int = 0
    """The most processes that run the case together, one for each device. 0 for an ordinary case."""
    retries: int = 0
    quarantined: bool = False
    """These two are for a process that dies before it can tell them itself."""
    is_retry: bool = False
    is_prelude: bool = False
    """Whether it has its row already, and runs only to leave its state for a later case of its group."""
    is_cut_off: bool = False
    """Whether it may depend on a case that has run in another process."""
    is_alone: bool = True
    """False if other cases may run on its device meanwhile."""


class WorkerConfig(NamedTuple):
    settings: Mapping[str, Any]
    """From ``Settings.portable``."""
    host: Survey | None = None
    """None where the worker needs only the settings, as in a run with only ``--golden-*`` options."""
    slot: int = 0
    """Counts the slots of the host."""
    devices: tuple[str, ...] = ()
    """Empty where nothing is pinned."""
    only: tuple[Address, ...] = ()
    """The cases of a fresh process. A warm worker has none here, and collects the whole suite."""
    rank: int | None = None
    """Set in each of the processes that run one case together."""
    port: int = 0
    """What ``ci_device`` gives all those ranks alike."""
    launched: Rank | None = None
    """Set where the main process looks like a rank of a launcher such as torchrun."""
    asks: bool = False
    """Whether it asks our dispatcher for cases. If not, pytest's or xdist's own loop hands them out."""
    unit: str | None = None
    """The ``--dist`` mode, where it tells our planner which cases to keep together."""
    view: Literal["own", "narrow", "whole", "no device"] = "own"
    """In a run that hides devices: whether it sees fewer than plain pytest would, or all. Or it is a CPU worker."""
    doubts_skips: bool = False
    """Whether a case that skips in the run may get another attempt, where it has more devices or more memory."""
    tells_failures: bool = False
    """Whether it drops its batch after a failure and asks again, so that the dispatcher can step in."""
    replaceable: bool = False
    """Whether a timeout may kill it. If not, each case with a time limit runs in a fresh process."""
    times_imports: bool = False
    """True for all but the first worker of a slot, whose start-up no option could save."""
    is_remote: bool = False
    """Whether its messages cross a network or a proxy. It then begins each case only on a ``Receipt``."""
    is_server: bool = False
    """Whether the process is a bare socket server, which outlives the run."""
    locks: tuple[str, ...] = ()
    """The paths of its devices' locks."""
    shard_timings: Timings | None = None
    done: Mapping[str, int] | None = None
    """Under ``--ci-resume``: the number of good rows of each node id that has a row."""
    quarantine: tuple[Entry, ...] = ()
    shares: bool = False
    """Whether the planner of shared devices runs the run."""

    @property
    def collects_for_itself(self) -> bool:
        """Whether its collection may differ from the run's, which another process decides."""
        return self.view in ("narrow", "no device")


class Connection(NamedTuple):
    """What a process needs in order to run cases. A main process without workers gets one too."""

    briefing: WorkerConfig
    link: Link
    environment: Mapping[str, str] | None = None
    """What the process started with. None for what it has when collection begins."""
    guard: Guard | None = None
    """None in the main process, whose cases have no time limits."""
    imports: Callable[[], Mapping[str, float]] = dict
    """Gives the seconds that the process has spent in importing each package, and stops counting."""
