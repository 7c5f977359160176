"""What the end of a run depends on, beside its rows."""

from __future__ import annotations

from typing import NamedTuple


class Totals(NamedTuple):
    selected: int | None = None
    unreached: int = 0
    unfinished: int = 0
    """How many tests the end of the run has cut short."""
    is_empty_by_design: bool = False
    """Whether an earlier run or another shard may have had all the cases."""
    saw_rerun: bool = False
    must_reach_every_case: bool = False
    """Whether only a loss of workers can have left a case out."""
    met_deadline: bool = False
