"""What a worker is told of its role, before it imports any of the user's code."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

if TYPE_CHECKING:
    from ..config.quarantine import Entry
    from ..devices.launchers import Rank
    from ..devices.rank_variables import RankLayout
    from ..devices.survey import Survey
    from ..planning.estimates import Timings
    from .forkserver import Libraries
    from .messages import Link
    from .watchdog import WatchdogHandle


class Traits(NamedTuple):
    """What may differ in a case when fewer devices are in view, as ``Collected`` has it."""

    verdict_of_marks: str | None
    counts: int | None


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
    """The most processes that run the case together, one on each device. 0 for most cases."""
    retries: int = 0
    quarantined: bool = False
    """These two are for a process that dies before it can tell them itself."""
    is_retry: bool = False
    is_prelude: bool = False
    """Whether it has its row already, and runs only for a later case of its group."""
    is_cut_off: bool = False
    """Whether it may depend on a case that has run in another process."""
    is_alone: bool = True
    """False if other cases may run on its device meanwhile."""
    traits: Traits | None = None
    """Set where no pinned worker has collected it, so that its own process must compare."""


class Role(Enum):
    """What a process is for."""

    MAIN = auto()
    """It is the main process of a run without workers, and pytest's own loop runs its cases."""
    XDIST = auto()
    """xdist has started it, and hands it its cases."""
    WARM = auto()
    """It collects the whole suite, and asks our scheduler for case after case."""
    FRESH = auto()
    """It is started for particular cases."""
    RANK = auto()
    """It is one of the fresh processes that run a case together."""
    COLLECTOR = auto()
    """It makes the all-devices collection, or one file's part of it, and runs nothing."""
    LISTER = auto()
    """It names the files of a standalone run, and imports none."""

    @property
    def only_collects(self) -> bool:
        return self in (Role.COLLECTOR, Role.LISTER)


class View(Enum):
    """How many devices a process sees, of those that plain pytest would."""

    ALL = auto()
    """Or the run does not care, as under ``--ci-no-widen``."""
    SOME = auto()
    NONE = auto()


class Transport(Enum):
    LOCAL = auto()
    REMOTE = auto()
    """Its messages cross a network or a proxy."""
    SERVER = auto()
    """The process is itself a bare socket server, which outlives the run."""


class RunConfig(NamedTuple):
    """What all processes of a run are told alike."""

    settings: Mapping[str, Any]
    """From ``Settings.portable``."""
    launched: Rank | None = None
    """Set where the main process looks like a rank of a launcher such as torchrun."""
    unit: str | None = None
    """The ``--dist`` mode, where it tells our planner which cases to keep together."""
    shard_timings: Timings | None = None
    done: Mapping[str, int] | None = None
    """Under ``--ci-resume``: the number of good rows of each node id that has a row."""
    quarantine: tuple[Entry, ...] = ()
    shares: bool = False
    """Whether the planner of shared devices runs the run."""
    doubts_skips: bool = False
    """Whether a case that skips may get another attempt, with more devices or more memory."""
    tells_failures: bool = False
    """Whether a warm worker drops its batch after a failure, for the controller to step in."""
    replaces_workers: bool = True
    pool_sizes: tuple[int, ...] = ()
    """For each host of our scheduler, how many devices one case can have there."""


class WorkerConfig(NamedTuple):
    role: Role
    run: RunConfig
    host: Survey | None = None
    """None where the process needs only ``run``, as with only ``--golden-*`` options."""
    slot: int = 0
    """Counts the slots of the host."""
    devices: tuple[str, ...] = ()
    """Empty where nothing is pinned."""
    view: View = View.ALL
    transport: Transport = Transport.LOCAL
    cases: tuple[Address, ...] = ()
    """Those of a fresh process."""
    collects_all: bool = False
    """Whether a fresh process collects the whole suite, and not only the files of its cases."""
    file: str = ""
    """In a standalone run: the one that it collects, relative to the rootdir."""
    layout: RankLayout | None = None
    """Set for a rank."""
    port: int = 0
    """What ``ci_device`` gives all ranks of a case alike."""
    locks: tuple[str, ...] = ()
    """The paths of its devices' locks."""
    temp_root: str | None = None
    """The parent of its ``basetemp``, if its host does not see the one that xdist names."""
    times_imports: bool = False
    exits_quickly: bool = False
    """If it is a fork: whether it may skip the teardown of what was preloaded."""

    @property
    def rank(self) -> int | None:
        return self.layout.rank if self.layout else None

    @property
    def is_fresh(self) -> bool:
        return self.role in (Role.FRESH, Role.RANK)

    @property
    def asks_for_cases(self) -> bool:
        """If not, pytest's or xdist's own loop hands them out."""
        return self.role not in (Role.MAIN, Role.XDIST)

    @property
    def has_own_collection(self) -> bool:
        """Whether its collection may differ from the run's, which another process decides."""
        return self.view is not View.ALL

    @property
    def is_server(self) -> bool:
        return self.transport is Transport.SERVER

    @property
    def is_replaceable(self) -> bool:
        """Whether a timeout may kill it. If not, a case with a limit gets a one-shot worker."""
        return self.role is not Role.MAIN and not self.is_server and self.run.replaces_workers

    @property
    def waits_for_receipts(self) -> bool:
        return self.transport is not Transport.LOCAL


class Connection(NamedTuple):
    """What a process needs in order to run cases. A main process without workers gets one too."""

    config: WorkerConfig
    link: Link
    environment: Mapping[str, str] | None = None
    """What the process started with. None for what it has when collection begins."""
    watchdog: WatchdogHandle | None = None
    """None in the main process, whose cases have no time limits."""
    import_seconds: Callable[[], Mapping[str, float]] = dict
    """Gives what the process has spent on importing each package, and stops counting."""
    libraries: Callable[[], Libraries] = tuple
    """Gives the known libraries that it has imported, and stops watching."""
