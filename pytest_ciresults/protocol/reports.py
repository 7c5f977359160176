"""The attributes that our processes add to pytest's reports. xdist carries them along."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest

# On a failed phase that tore down fixtures which earlier cases had used: their keys.
SHARED_TEARDOWNS = "ciresults_shared_teardowns"
# On a skip that more devices could not change.
ORDINARY_SKIP = "ciresults_ordinary_skip"
# On a report that had failed before the quarantine excused it.
QUARANTINED = "ciresults_quarantined"


def has_failed(report: pytest.TestReport) -> bool:
    """Also true of a "rerun", which is a failure that another plugin will retry."""
    return report.outcome not in ("passed", "skipped") or hasattr(report, QUARANTINED)


def excuse(report: pytest.TestReport) -> None:
    """Make a failure an expected one, which ``-x``, ``--lf`` and other reporters understand."""
    report.outcome = "skipped"
    vars(report).update({"wasxfail": "quarantined", QUARANTINED: True})
