"""The processes that collect a standalone run: one that lists the files, and one for each file."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from ...protocol import messages
from ...protocol.worker_config import Role
from ...util.text import counted, one_line
from .actions import FailCollection, Inform, Remark, Steps
from .tree import Tree
from .workers import Assignment, Worker, Workers, new_worker

if TYPE_CHECKING:
    from ...planning.events import Reservation
    from .exits import ProcessExit
    from .setup import Setup
    from .table import Table


class Collectors:
    """Files are collected as the lister finds them. One whose process ends too soon is an error.

    Together these processes stand for the all-devices collection. They see what plain pytest
    would, and take no lock.

    Attributes:
        is_whole: Whether every file has been collected, or is still to be.
        has_failed: Whether the lister has ended too soon, or their host is lost.
    """

    def __init__(
        self, setup: Setup, table: Table, workers: Workers, slot: int, reservation: Reservation
    ) -> None:
        assert setup.scheduling
        assert setup.scheduling.standalone
        self._setup = setup
        self._table = table
        self._workers = workers
        self._slot = slot
        self._reservation = reservation
        self._most_at_once = setup.scheduling.standalone.collectors
        # Where pinning hides nothing, they share the fork server of the slot's own cases.
        self._devices = reservation.parts[0].names if setup.scheduling.hides_devices else ()
        self._found: list[messages.FoundFile] = []
        self._waiting: deque[int] = deque()
        self._running: dict[Worker, int] = {}
        self.lister = self._new_worker(Role.LISTER)
        self.tree = Tree(setup.scheduling.standalone, setup.scheduling.hides_devices)
        self.is_whole = True
        self.has_failed = False

    def _new_worker(self, role: Role) -> Worker:
        assignment = Assignment({}, self._reservation)
        return new_worker(
            self._setup, role, self._slot, self._devices, sees_all=True, assignment=assignment
        )

    @property
    def are_done(self) -> bool:
        return self.lister.exit is not None and not self._running

    def on_found_file(self, found: messages.FoundFile) -> None:
        self._waiting.append(len(self._found))
        self._found.append(found)

    def start_more(self) -> Steps:
        while self._waiting and len(self._running) < self._most_at_once:
            number = self._waiting.popleft()
            worker = self._new_worker(Role.COLLECTOR)
            worker.file = self._found[number].path
            self._running[worker] = number
            yield from self._workers.start(worker)

    def on_listed(self, listed: messages.Listed) -> Steps:
        self.is_whole &= not listed.ruled_out
        line = f"collecting {counted(len(self._found), 'file')}, each in a process of its own"
        if listed.ruled_out:
            line += f"; -m selects nothing in {listed.ruled_out} more"
        yield Inform(line)
        if listed.cause_of_doubt:
            cause = f"{listed.cause_of_doubt} could give a case any mark"
            yield Inform(one_line(f"{listed.doubted} of them are imported because {cause}"))

    def on_collected(self, worker: Worker, collected: messages.Collected) -> Steps:
        if worker is not self.lister:
            self.tree.add(self._running[worker], collected)
        return self._workers.shut_down(worker)

    def on_exit(self, worker: Worker, exit: ProcessExit, time: float) -> Steps:
        number = self._running.pop(worker, None)
        if worker.has_collected:
            return
        self.is_whole = False
        if worker.was_shut_down:
            return
        if number is None or exit.is_unreachable:  # no file is to blame
            if not self.has_failed:
                yield Remark("the suite's files could not all be collected", fails_run=True)
            self.has_failed = True
            return
        nodeid = self._found[number].nodeid
        if nodeid not in self._table.uncollected:
            why = _why_it_ended(exit)
            yield from self._table.add_uncollected(
                worker, messages.NotCollected(nodeid, True, why), time
            )
            yield FailCollection(nodeid, why)


def _why_it_ended(exit: ProcessExit) -> str:
    finishing = exit.finishing
    if finishing is None or exit.postmortem.timed_out:
        return exit.describe()
    if finishing.cause == "internal error":  # as after sys.exit, with all of pytest's own frames
        *frames, error = finishing.details.strip().split("\n")
        return "\n".join([f"its import has ended pytest with {error}", *frames[-2:]])
    return finishing.details or f"its import has ended pytest, with status {finishing.status}"
