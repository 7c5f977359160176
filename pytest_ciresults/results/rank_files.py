"""The result files of a pytest that is one of several ranks, as under torchrun.

No rank is in charge, since any may be killed. Each adds its own journal lines to a log that all share, a
hidden file beside the CSV. The rank that decides a case writes its row, and each rank writes the files
anew when it joins and when it leaves. A lock on one byte of the log shows that a rank is alive.
"""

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
from .ranks import JointRun, name_ranks
from .records import Case, Run, Start
from .writer import Claim, is_at

LATEST_JOIN = (
    600.0  # seconds after the log's last line; a rank that comes later belongs to another launch
)
PATIENCE = 20.0  # for the other ranks to finish, counted from the log's last line
TIME_TO_BE_JOINED = (
    2.0  # after which a rank that is still alone takes its variables for inherited ones
)
_POLL = 0.02


class RankFiles(AppendedFiles):
    def __init__(self, csv_path: Path, run: Run, rank: Rank, appending: bool, command: str) -> None:
        """Ranks belong together if their launch and their ``command`` are the same."""
        self._rank, self._appending = rank, appending
        digest = hashlib.sha256(os.fsencode(f"{rank.launch} {command}")).hexdigest()[:12]
        real = Path(os.path.realpath(csv_path))
        self._prefix = f".{real.name[:150]}.ranks-"
        self._log_csv_path = real.with_name(f"{self._prefix}{digest}.csv")
        self._log_path = journal_path(self._log_csv_path)
        self._joint, self._read_to, self._joined_at = JointRun(), 0, now()
        self._keeps_earlier = True
        self._rows_before = 0
        self._has_joined = self._has_spoken = False
        super().__init__(csv_path, replace(run, id=str(rank.number)))

    @property
    def has_company(self) -> bool:
        return self._rank.is_certain or len(self._joint.joined) > 1

    @property
    def own_place(self) -> tuple[Path, str]:
        return self._log_csv_path, self._run.id

    # ---- Joining ----

    def _take_claim(self) -> Claim:
        self._lock, self._csv = lock_of(self.csv_path), None
        with self._locked():
            if self._log_path.exists():
                self._open_log()
                is_recent = (
                    time.time() < self._log_path.stat().st_mtime + LATEST_JOIN or self._working()
                )
                if self._rank.number not in self._joint.joined and is_recent and self._joint.joined:
                    claim = Claim(self.csv_path, shared=True)
                    self._join()
                    return claim
                is_in_use = self._working()
                self._journal.close()
                if is_in_use:
                    raise CiResultsError(
                        f"another rank {self._rank.number} is writing {self.csv_path}; give --ci-csv another path"
                    )
            claim = Claim(self.csv_path, shared=self._appending)
            claim.share()
            self._remove_old_logs()
            self._joint, self._read_to = JointRun(), 0
            self._open_log()
            self._add_to_log("launch", id=os.urandom(6).hex())
            self._join()
            return claim

    def _remove_old_logs(self) -> None:
        self._log_path.unlink(missing_ok=True)
        for path in self._log_path.parent.glob(f"{glob.escape(self._prefix)}*"):
            if not self._appending or time.time() > path.stat().st_mtime + 7 * 24 * 3600:
                path.unlink()

    def _open_log(self) -> None:
        self._journal = io.FileIO(
            self._log_path, "a+"
        )  # the only time, as closing it anywhere would drop our lock
        self._catch_up()

    def _join(self) -> None:
        if self._appending:
            read_rows(self.csv_path)  # refuses a file of another layout
        fcntl.lockf(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._rank.number)
        self._has_joined = True
        self.note(self.lines.run(self._run))
        self._rewrite()

    def _open(self) -> None:
        """All is done with the claim, under one lock."""
        if self.error:
            raise self.error

    # ---- The log ----

    def _catch_up(self) -> None:
        size = os.fstat(self._journal.fileno()).st_size
        whole, _, _ = os.pread(
            self._journal.fileno(), size - self._read_to, self._read_to
        ).rpartition(b"\n")
        self._read_to += len(whole) + bool(whole)
        for text in whole.splitlines():
            with suppress(LookupError, ValueError):  # a line that a kill has cut off
                line = json.loads(text)
                if line["event"] == "launch":
                    self.run_id, self._joint_lines = line["id"], JournalLines(line["id"])
                elif line["event"] == "row":
                    self._joint.cases[line["case"]].has_row = True
                elif line["event"] == "spoken":
                    self._has_spoken = True
                else:
                    self._has_spoken &= line["event"] != "run"
                    self._joint.add(decode_line(text))

    def _add_to_log(self, event: str, **fields: object) -> None:
        self.note(json.dumps({"event": event, **fields}) + "\n")

    def note(self, line: str) -> None:
        with self._in_turn():
            self._catch_up()
            is_cut = os.fstat(self._journal.fileno()).st_size > self._read_to  # by a kill
            self._append(self._journal, "\n" * is_cut + line)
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
        self._keeps_earlier &= self._appending or not self._joint.cases
        self._rows_before = replace_run(self.csv_path, run, self._keeps_earlier) * self._appending
        for case in run.cases:
            if not self._joint.cases[case.sequence].has_row:
                self._add_to_log("row", case=case.sequence)

    def _extend(self, line: str, case: Case | None = None) -> None:
        if not (
            self.csv_path.exists() and self.journal_path.exists()
        ):  # a test has cleaned the folder
            self._rewrite()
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
            had_failed = any(each.failed for each in joint.ends.values())
            self.note(self.lines.end(case))
            working = self._working()
            if joint.has_row:
                if (
                    case.failed and not had_failed
                ):  # its row was written before this rank had joined
                    self._rewrite()
            elif joint.is_decided(working):
                row = joint.as_one(
                    self._joint.dead(working), self._joint.utc_offset, self.has_company
                )
                self._extend(self._joint_lines.end(row), row)
                self._add_to_log("row", case=joint.sequence)

    def put_in_order(self) -> None:
        """Leaving does that."""

    def replace_earlier(self) -> None:
        self._keeps_earlier = self._appending

    def _settle_run_row(self) -> None:
        """It is that of all ranks together, and ``_rewrite`` sees to it."""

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
        """A launcher ends all ranks as soon as one exits with a failure, so each waits for the others."""
        with self._in_turn():
            super().finish(time, status, unreached)
            self._rewrite()
        with suppress(KeyboardInterrupt):
            self._wait_for_others(0.0 if status == INTERRUPTED else PATIENCE)
        with self._in_turn():
            self._catch_up()
            self._rewrite()
            working, missing = self._working(), self._missing()
            self.speaks = not self._has_spoken and (not working or status not in (0, INTERRUPTED))
            if self.speaks:
                self._add_to_log("spoken")
                if missing:
                    sys.stderr.write(
                        f"ciresults: {name_ranks(missing)} never reported, so the run is unfinished; "
                        "if this pytest is meant to run alone, remove the variable that holds its rank\n"
                    )
            # Where a rank may be late, it must find what the others have left, and not take itself for alone.
            is_over = not working and (self._rank.is_certain or (self.has_company and not missing))
            if is_over and is_at(self._journal.fileno(), self._log_path):
                self._log_path.unlink()
            if self._joint.dead(working):
                return status or 1
        return status

    def _wait_for_others(self, patience: float) -> None:
        size, since = self._read_to, now()
        while now() < since + patience and not self.error:
            with self._in_turn():
                self._catch_up()
                may_be_joined = not self.has_company and now() < self._joined_at + TIME_TO_BE_JOINED
                if not (self._working() or self._missing() or may_be_joined):
                    return
            if self._read_to > size:
                size, since = self._read_to, now()
            time.sleep(_POLL)
