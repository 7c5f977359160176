"""The flaky cases, as a file for ``--ci-quarantine``."""

from __future__ import annotations

import re

from ...results.trends.records import Trends
from ...util.text import one_line
from .wording import headline


def as_quarantine(trends: Trends) -> str:
    reasons: dict[str, str] = {}
    withheld = []
    for case in trends.flaky:
        if case.withheld:
            withheld.append(one_line(f"# Not {case.test}: {case.withheld}") + "\n")
            continue
        reason = f"failed first in {case.failures + case.passed_on_retry} of {case.runs} runs"
        for entry in _entries(one_line(case.test)):
            reasons.setdefault(entry, reason)
    lines = [f"{entry}  # {reason}\n" for entry, reason in sorted(reasons.items())]
    return "".join([f"# Flaky in {headline(trends)}\n", *lines, *dict.fromkeys(withheld)])


def _entries(test: str) -> list[str]:
    """No entry may excuse another case.

    A bare CSV has only the stem of a case's file, which may lie in any folder.
    """
    file, separator, name = test.partition("::")
    if not separator:
        return []  # a file that could not be collected; its name would excuse all its cases
    if "." in file:
        return [f'"{test}"' if re.search(r"[*?#]", test) else test]
    return [f"{folder}{file}.py::{name.replace('*', '?')}" for folder in ("", "*/")]
