"""The summary as GitHub-flavoured Markdown, within a size limit."""

from __future__ import annotations

import html
import re

from ..util.text import counted, inert, one_line, shorten, storable
from .formatting import duration
from .summary import Incident, Summary
from .tables import (
    Table,
    UsersText,
    against_bound,
    detail_tables,
    headline,
    legs_table,
    run_title,
    where,
)

STEP_SUMMARY_BYTES = 1_048_576
MOST_MESSAGES = 50
MOST_PROBLEMS = 50

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")  # all of ASCII's


def as_markdown(summary: Summary, limit: int = STEP_SUMMARY_BYTES) -> str:
    """At most ``limit`` bytes.

    They go first to the verdict, then to the problems, the names of failures, the legs, and the
    rest. That is not the order in which the parts are shown.
    """
    budget = _Budget(limit - 120)  # for the lines that say what was cut
    head = budget.take(_head(summary))
    if not head:
        return ""
    problems = [
        budget.take(f"- {literally(problem)}\n") for problem in summary.problems[:MOST_PROBLEMS]
    ]
    failures = [budget.take(_failure(failure, summary)) for failure in summary.failures]
    legs = budget.take(as_table(legs_table(summary))) if summary.legs else ""
    for index, failure in enumerate(summary.failures[:MOST_MESSAGES]):
        if failures[index]:
            if failure.message:
                failures[index] += budget.take(_message(failure.message))
            failures[index] += budget.take(_next_steps(failure))
    details = [budget.take(as_table(table)) for table in detail_tables(summary)]
    notes = [budget.take(f"\nNote: {literally(note)}\n") for note in summary.notes]
    parts = [
        head,
        *_listed("Problems", problems, len(summary.problems)),
        *_listed("Failures", failures, len(failures)),
        legs,
        *details,
        *notes,
    ]
    if budget.ran_out:
        parts.append("\n_Cut to fit._\n")
    return "".join(parts)


class _Budget:
    """The bytes that are left. ``take`` gives a text back if it fits whole, and else nothing.

    A shorter text may still fit afterwards. ``ran_out`` tells whether any text was dropped.
    """

    def __init__(self, size: int) -> None:
        self._left = size
        self.ran_out = False

    def take(self, text: str) -> str:
        needed = len(text.encode())
        if needed > self._left:
            self.ran_out = True
            return ""
        self._left -= needed
        return text


def _listed(title: str, entries: list[str], total: int) -> list[str]:
    """An entry that did not fit is empty."""
    if not total:
        return []
    shown = [entry for entry in entries if entry]
    lines = [f"\n### {title}\n\n", *shown]
    if len(shown) < total:
        lines.append(f"- ... and {total - len(shown)} more\n")
    return lines


def _head(summary: Summary) -> str:
    mark = "✅" if summary.status == "success" else "❌"
    title = f"{literally(run_title(summary.ci))}\n\n" if summary.ci else ""
    return (
        f"## {mark} {summary.status.capitalize()}: {headline(summary)}\n\n{title}"
        f"Total duration {duration(summary.duration_seconds)}. "
        f"{counted(summary.device_count, 'device')}, {against_bound(summary)}.\n"
    )


def _failure(failure: Incident, summary: Summary) -> str:
    line = f"- **{failure.result}** {literally(failure.test)}"
    if legs := where(failure, summary):
        line += f" {literally(legs)}"
    return line + "\n"


def _message(message: str) -> str:
    # On one line, so that no line of the message can end the list item or begin a workflow command.
    escaped = html.escape(inert(storable(shorten(message, 2000))), quote=False)
    return "  <pre>" + re.sub(r"\r\n?|\n", "&#10;", escaped) + "</pre>\n\n"


def _next_steps(failure: Incident) -> str:
    logs = [f"  - Log: {literally(path)}\n" for path in failure.logs]
    hosts = [f"  - On: {literally(failure.hosts)}\n"] if failure.hosts else []
    return "".join([*hosts, *logs, f"  - Rerun: {literally(failure.command)}\n"])


def as_table(table: Table) -> str:
    rule = ["--:" if column in table.numeric else "---" for column in range(len(table.header))]
    rows = [table.header, rule]
    for row in table.rows:
        rows.append([literally(cell) if isinstance(cell, UsersText) else cell for cell in row])
    more = f"\n... and {table.left_out} more\n" if table.left_out else ""
    return f"\n### {table.title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows) + more


def literally(text: str) -> str:
    """Shown letter for letter.

    A code span does that, unless the text could close it or look like a tag.
    """
    text = one_line(shorten(text, 1000))
    if not text:
        return ""
    if not re.search(r"[`|]|<[A-Za-z/!?]", text):
        return f"`{text}`"
    escaped = _PUNCTUATION.sub(lambda match: f"&#{ord(match[0])};", text)
    return f"<code>{escaped}</code>"
