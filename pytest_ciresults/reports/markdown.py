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
MESSAGES = 50
MOST_PROBLEMS = 50


def as_markdown(summary: Summary, limit: int = STEP_SUMMARY_BYTES) -> str:
    """At most ``limit`` bytes. Room goes to the verdict, the names of failures, the legs, and then the rest."""
    room = _Room(limit - 120)  # for the lines that say what was cut
    head = room.take(_head(summary))
    if not head:
        return ""
    problems = [
        room.take(f"- {literally(problem)}\n") for problem in summary.problems[:MOST_PROBLEMS]
    ]
    names = [room.take(_failure(failure, summary)) for failure in summary.failures]
    legs = room.take(as_table(legs_table(summary))) if summary.legs else ""
    for index, failure in enumerate(summary.failures[:MESSAGES]):
        if names[index]:
            names[index] += room.take(_message(failure.message)) if failure.message else ""
            names[index] += room.take(_next_steps(failure))
    details = [room.take(as_table(table)) for table in detail_tables(summary)]
    notes = [room.take(f"\nNote: {literally(note)}\n") for note in summary.notes]
    parts = [
        head,
        *_listed("Problems", problems, len(summary.problems)),
        *_listed("Failures", names, len(names)),
    ]
    return "".join([*parts, legs, *details, *notes, "\n_Cut to fit._\n" * room.ran_out])


class _Room:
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
    cut = total - sum(map(bool, entries))
    return [f"\n### {title}\n\n", *entries, f"- ... and {cut} more\n" * bool(cut)] if total else []


def _head(summary: Summary) -> str:
    mark = "✅" if summary.status == "success" else "❌"
    title = f"{literally(run_title(summary.ci))}\n\n" if summary.ci else ""
    return (
        f"## {mark} {summary.status.capitalize()}: {headline(summary)}\n\n{title}"
        f"Total duration {duration(summary.duration_seconds)}. "
        f"{counted(summary.device_count, 'device')}, {against_bound(summary)}.\n"
    )


def _failure(failure: Incident, summary: Summary) -> str:
    legs = where(failure, summary)
    return f"- **{failure.result}** {literally(failure.test)}{legs and f' {literally(legs)}'}\n"


def _message(message: str) -> str:
    # On one line, so that no line of the message can end the list item or begin a workflow command.
    escaped = html.escape(inert(storable(shorten(message, 2000))), quote=False)
    return "  <pre>" + re.sub(r"\r\n?|\n", "&#10;", escaped) + "</pre>\n\n"


def _next_steps(failure: Incident) -> str:
    logs = [f"  - Log: {literally(path)}\n" for path in failure.logs]
    return "".join([*logs, f"  - Rerun: {literally(failure.command)}\n"])


def as_table(table: Table) -> str:
    rule = ["--:" if column in table.numeric else "---" for column in range(len(table.header))]
    rows = [
        table.header,
        rule,
        *([literally(c) if isinstance(c, UsersText) else c for c in row] for row in table.rows),
    ]
    more = f"\n... and {table.left_out} more\n" if table.left_out else ""
    return f"\n### {table.title}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows) + more


def literally(text: str) -> str:
    """Shown letter for letter. A code span does that, unless the text could close it or look like a tag."""
    text = one_line(shorten(text, 1000))
    if not re.search(r"[`|]|<[A-Za-z/!?]", text):
        return text and f"`{text}`"
    return (
        "<code>" + re.sub(r"[!-/:-@\[-`{-~]", lambda match: f"&#{ord(match[0])};", text) + "</code>"
    )
