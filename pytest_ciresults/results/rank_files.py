"""The result files of a pytest that is one of several ranks, as under torchrun."""

from __future__ import annotations

import fcntl
import glob
import hashlib
import io
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable

from ..devices.launchers import Rank
from ..util.clock import now
from ..util.errors import CiResultsError
from .appending import INTERRUPTED, AppendedFiles, lock_of, read_rows, replace_run
from .journal.decoding import decode_line
from .journal.lines import JournalLines, journal_path
from .rank_results import name_ranks
from .ranks import JointRun
from .records import Case, Run, Start
from .writer import Claim, is_at

# All in seconds.
LATEST_JOIN = 600.0  # after the log's last line; a rank that comes later is of another launch
TIME_TO_FINISH = 20.0  # for the other ranks to finish, counted from the log's last line
TIME_TO_BE_JOINED = 2.0  # after which a rank that is still alone takes its variables for inherited
_OLD_LOG = 7 * 24 * 3600
_POLL = 0.02


class RankFiles(AppendedFiles):
    """One rank's part in writing the CSV and the journal that all ranks share.

    No rank is in charge, since any may be killed. Each adds its own journal lines to a shared log,
    a hidden file beside the CSV, and reads those of the others from it. The rank that decides a
    case writes its row, and each rank writes the files anew when it joins and when it leaves. A
    rank shows that it is alive by a lock on the byte of the log that has its number.

    The log has three events of its own: ``launch`` gives the joint run its id, ``row`` says that a
    case's row is written, and ``spoken`` that a rank has told GitHub of the run.

    Attributes:
        _journal: The shared log. The real journal is opened for each write.
        _joint: What the log has told, up to the offset ``_read_to``.
        _joint_lines: Formats lines under the joint run's id. ``lines`` uses this rank's number.
        _keeps_earlier: Whether the files still hold other runs, which must be kept.
    """

    def __init__(self, csv_path: Path, run: Run, rank: Rank, appending: bool, command: str) -> None:
        """Ranks belong together if their launch and their ``command`` are the same."""
        self._rank = rank
        self._appending = appending
        digest = hashlib.sha256(os.fsencode(f"{rank.launch} {command}")).hexdigest()[:12]
        real = Path(os.path.realpath(csv_path))
        self._prefix = f".{real.name[:150]}.ranks-"
        self._log_csv_path = real.with_name(f"{self._prefix}{digest}.csv")
        self._log_path = journal_path(self._log_csv_path)
        self._joint = JointRun()
        self._read_to = 0
        self._joined_at = now()
        self._keeps_earlier = True
        self._rows_before = 0
        self._has_joined = False
        self._has_spoken = False
        super().__init__(csv_path, replace(run, id=str(rank.number)))

    @property
    def has_company(self) -> bool:
        return self._rank.is_certain or len(self._joint.joined) > 1

    @property
    def own_place(self) -> tuple[Path, str]:
        return self._log_csv_path, self._run.id

    # ---- Joining ----

    def _take_claim(self) -> Claim:
        self._lock = lock_of(self.csv_path)
        self._csv = None
        with self._locked():
            if self._log_path.exists():
                self._open_log()
                if self._is_log_of_own_launch():
                    claim = Claim(self.csv_path, shared=True)
                    self._join()
                    return claim
                is_in_use = self._working()
                self._journal.close()
                if is_in_use:
                    raise CiResultsError(
                        f"another rank {self._rank.number} is writing {self.csv_path}; "
                        "give --ci-csv another path"
                    )
            claim = Claim(self.csv_path, shared=self._appending)
            claim.share()
            self._remove_old_logs()
            self._joint = JointRun()
            self._read_to = 0
            self._open_log()
            self._add_to_log("launch", id=os.urandom(6).hex())
            self._join()
            return claim

    def _is_log_of_own_launch(self) -> bool:
        if not self._joint.joined or self._rank.number in self._joint.joined:
            return False
        is_recent = time.time() < self._log_path.stat().st_mtime + LATEST_JOIN
        return is_recent or bool(self._working())

    def _remove_old_logs(self) -> None:
        self._log_path.unlink(missing_ok=True)
        for path in self._log_path.parent.glob(f"{glob.escape(self._prefix)}*"):
            if not self._appending or time.time() > path.stat().st_mtime + _OLD_LOG:
                path.unlink()

    def _open_log(self) -> None:
        # It is opened only here: closing any descriptor of a file drops the process's locks on it.
        self._journal = io.FileIO(self._log_path, "a+")
        self._catch_up()

    def _join(self) -> None:
        if self._appending:
            read_rows(self.csv_path)  # refuses a file of another layout
        fcntl.lockf(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._rank.number)
        self._has_joined = True
        self.note(self.lines.run(self._run))
        self._rewrite()

    def _open(self) -> None:
        """``_take_claim`` has opened the files, since joining must happen under the same lock."""
        if self.error:
            raise self.error

    # ---- The log ----

    def _catch_up(self) -> None:
        size = os.fstat(self._journal.fileno()).st_size
        unread = os.pread(self._journal.fileno(), size - self._read_to, self._read_to)
        whole = unread[: unread.rfind(b"\n") + 1]
        self._read_to += len(whole)
        for text in whole.splitlines():
            with suppress(LookupError, ValueError):  # a line that a kill has cut off
                line = json.loads(text)
                if line["event"] == "launch":
                    self.run_id = line["id"]
                    self._joint_lines = JournalLines(self.run_id)
                elif line["event"] == "row":
                    self._joint.cases[line["case"]].has_row = True
                elif line["event"] == "spoken":
                    self._has_spoken = True
                else:
                    if line["event"] == "run":  # a rank that joins late changes what is to be told
                        self._has_spoken = False
                    self._joint.add(decode_line(text))

    def _add_to_log(self, event: str, **fields: object) -> None:
        self.note(json.dumps({"event": event, **fields}) + "\n")

    def note(self, line: str) -> None:
        with self._in_turn():
            self._catch_up()
            if os.fstat(self._journal.fileno()).st_size > self._read_to:
                line = "\n" + line  # a kill has cut the last line off
            self._append(self._journal, line)
            self._catch_up()

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        with self._keeping_errors(), self._locked():
            yield

    def _working(self) -> set[int]:
        return {rank for rank in self._joint.joined - self._joint.finished if self._is_alive(rank)}

    def _is_alive(self, rank: int) -> bool:
        if rank == self._rank.number and self._has_joined:
            return True
        try:
            fcntl.lockf(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, rank)
        except OSError:
            return True
        fcntl.lockf(self._journal, fcntl.LOCK_UN, 1, rank)
        return False

    # ---- The result files ----

    def _missing(self) -> set[int]:
        return set(range(self._rank.size)) - self._joint.joined if self.has_company else set()

    def _rewrite(self) -> None:
        run = self._joint.as_one(self.run_id, self._working(), self._missing())
        if self._joint.cases and not self._appending:
            self._keeps_earlier = False
        rows_of_others = replace_run(self.csv_path, run, self._keeps_earlier)
        self._rows_before = rows_of_others if self._appending else 0
        for case in run.cases:
            if not self._joint.cases[case.sequence].has_row:
                self._add_to_log("row", case=case.sequence)

    def _extend(self, line: str, case: Case | None = None) -> None:
        if not (self.csv_path.exists() and self.journal_path.exists()):
            self._rewrite()  # a test has cleaned the folder
            return
        with io.FileIO(self.journal_path, "a") as file:
            self._append(file, line)
        if case:
            self._add_row(case)

    def started(self, start: Start) -> None:
        with self._in_turn():
            self.note(self.lines.start(start))
            joint = self._joint.case_of(self._rank.number, start.sequence)
            if len(joint.starts) == 1 and joint.sequence == 0:
                self._rewrite()
            elif not joint.has_row:  # each rank adds its devices
                self._extend(self._joint_lines.start(joint.start))

    def ended(self, case: Case) -> None:
        with self._in_turn():
            joint = self._joint.case_of(self._rank.number, case.sequence)
            had_failed = any(other.failed for other in joint.ends.values())
            self.note(self.lines.end(case))
            working = self._working()
            if joint.has_row:
                if case.failed and not had_failed:
                    self._rewrite()  # its row was written before this rank had joined
            elif joint.is_decided(working):
                dead = self._joint.dead(working)
                row = joint.as_one(dead, self._joint.utc_offset, self.has_company)
                self._extend(self._joint_lines.end(row), row)
                self._add_to_log("row", case=joint.sequence)

    def put_in_order(self) -> None:
        """Nothing to do: ``finish`` rewrites the files in order."""

    def replace_earlier(self) -> None:
        self._keeps_earlier = self._appending

    def _settle_run_row(self) -> None:
        """Nothing to do: the row stands for all ranks together, and ``_rewrite`` writes it."""

    def lines_after_exit(
        self, status: int, line_of: Callable[[JournalLines], str]
    ) -> dict[str, str]:
        journals = {
            str(self._log_path): line_of(self.lines),
            str(self.journal_path): line_of(self._joint_lines),
        }
        return {**super().lines_after_exit(status, line_of), **journals}

    # ---- Leaving ----

    def finish(self, time: float, status: int, unreached: int) -> int:
        """A launcher ends all ranks once one exits with a failure, so each waits for the others."""
        with self._in_turn():
            super().finish(time, status, unreached)
            self._rewrite()
        with suppress(KeyboardInterrupt):
            self._wait_for_others(0.0 if status == INTERRUPTED else TIME_TO_FINISH)
        with self._in_turn():
            self._catch_up()
            self._rewrite()
            working = self._working()
            missing = self._missing()
            self.speaks = not self._has_spoken and (not working or status not in (0, INTERRUPTED))
            if self.speaks:
                self._add_to_log("spoken")
                if missing:
                    sys.stderr.write(
                        f"ciresults: {name_ranks(missing)} never reported, so the run is "
                        "unfinished; if this pytest is meant to run alone, remove the variable "
                        "that holds its rank\n"
                    )
            # The log stays while a rank may yet come, or that rank would take itself for alone.
            is_over = not working and (self._rank.is_certain or (self.has_company and not missing))
            if is_over and is_at(self._journal.fileno(), self._log_path):
                self._log_path.unlink()
            if self._joint.dead(working):
                return status or 1
        return status

    def _wait_for_others(self, limit: float) -> None:
        size = self._read_to
        since = now()
        while now() < since + limit and not self.error:
            with self._in_turn():
                self._catch_up()
                may_be_joined = not self.has_company and now() < self._joined_at + TIME_TO_BE_JOINED
                if not (self._working() or self._missing() or may_be_joined):
                    return
            if self._read_to > size:
                size = self._read_to
                since = now()
            time.sleep(_POLL)
