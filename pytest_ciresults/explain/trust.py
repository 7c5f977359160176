"""What of a result file may reach pytest. The file may be anybody's, so none of it is a command."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..devices.launchers import LAUNCHER_NAMES, Rank
from ..results.records import WITHHELD, Invocation, Run
from ..util.errors import CiResultsError

Option = tuple[str, ...]

# These load no code and write no file. Any other option needs the user's consent.
_HARMLESS = re.compile(
    r"--ci-platform=[a-z-]+|--ci-(standalone|widen|no-widen)"
    r"|--(ci-timeout|timeout|golden-[ar]tol|[a-z-]+-seed)=\d[\d.e+-]*"
    r"|--(runxfail|strict|strict-markers|strict-config|doctest-modules)"
    r"|--(import-mode|assert|timeout[-_]method)=[a-z]+"
    r"|--randomly-dont-(reorganize|reset-seed)"
    r"|-p no:[\w.-]+|-[km] [\w(][^\n]*"
)


class Recorded(NamedTuple):
    """A run's command, taken apart."""

    launcher: tuple[str, ...]
    """The words up to ``pytest``. They are made here, and only compared with the journal's."""
    options: tuple[Option, ...]
    withheld: tuple[Option, ...]
    """Those whose values the journal does not have."""

    @property
    def doubtful(self) -> list[Option]:
        return [option for option in self.options if not _is_harmless(option)]

    def without_doubtful(self) -> Recorded:
        return self._replace(options=tuple(filter(_is_harmless, self.options)))


def _is_harmless(option: Option) -> bool:
    words = 1 if option[0].startswith("--") else 2
    is_well_formed = len(option) == words and " " not in option[0]
    return is_well_formed and _HARMLESS.fullmatch(" ".join(option)) is not None


def recorded_command(run: Run) -> Recorded:
    launcher = _launcher_of(run.command)
    own = [(word,) for word in run.command[len(launcher) :]]
    options = [*own, *(run.invocation or Invocation()).options]
    withheld = [option for option in options if option[-1].endswith(WITHHELD)]
    known = [option for option in options if option not in withheld]
    return Recorded(launcher, tuple(known), tuple(withheld))


def _launcher_of(command: Sequence[str]) -> tuple[str, ...]:
    number = re.search(r"\d{1,5}", " ".join(command))
    size = int(number[0]) if number else 1
    known = [Rank(0, size, 0, name, "", True, True).command() for name in LAUNCHER_NAMES]
    for words in (["pytest"], *known):
        if list(command[: len(words)]) == words:
            return tuple(words)
    raise CiResultsError(
        f"the journal's command begins with {command[0]}, which this plugin never records; "
        "the file may have been edited"
    )
