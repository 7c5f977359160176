"""GitHub Actions: the step summary, annotations and step outputs, within the runner's limits."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TextIO

from ..util.errors import CiResultsError
from ..util.text import inert, storable
from .formatting import in_three_words
from .markdown import STEP_SUMMARY_BYTES, as_markdown
from .summary import Summary
from .tables import where

ANNOTATIONS_PER_KIND = 10
MESSAGE_UNITS = 4096  # of UTF-16, in one annotation


def publish(
    summary: Summary, log: TextIO, environ: Mapping[str, str], totals: Summary | None = None
) -> None:
    """A job in a container may lack either file, which does not stop the rest from being written.

    ``totals`` is for the step outputs, where it covers more than ``summary``.
    """
    faults = []
    for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        path = environ.get(name)
        if not path:
            continue
        try:
            if name == "GITHUB_OUTPUT":
                _append(path, _outputs(totals or summary))
            else:
                _append(path, _step_summary(summary, path))
        except OSError as error:
            faults.append(f"cannot write {name} ({path}): {error.strerror}")
    log.write("".join(f"\n{command}" for command in _annotations(summary)) + "\n")
    log.flush()
    if faults:
        advice = "mount it into the container, or unset the variable"
        raise CiResultsError("; ".join([*faults, advice]))


def _step_summary(summary: Summary, path: str) -> str:
    # Past its limit GitHub drops the whole file, with what others have written to it.
    used = os.path.getsize(path) if os.path.exists(path) else 0
    markdown = as_markdown(summary, STEP_SUMMARY_BYTES - used - 2)
    return f"\n{markdown}" if markdown and used else markdown


def _outputs(summary: Summary) -> str:
    counts = dict.fromkeys(("passed", "failed", "skipped"), 0)
    for result, count in summary.counts.items():
        counts[in_three_words(result)] += count
    counts["failed"] -= summary.excused
    counts["skipped"] += summary.excused
    values = {"status": summary.status, **counts, "total": sum(counts.values())}
    return "".join(f"{name}={value}\n" for name, value in values.items())


def _append(path: str, text: str) -> None:
    """In place: the file may be mounted on its own."""
    with open(path, "a+b") as file:
        if text and file.seekable() and file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                text = "\n" + text
        file.write(text.encode())


def _annotations(summary: Summary) -> Iterator[str]:
    errors = []
    for failure in summary.failures[:ANNOTATIONS_PER_KIND]:
        message = failure.message or failure.result
        if legs := where(failure, summary):
            message += f"\n{legs}"
        errors.append(_command("error", message, failure.test, failure.file, failure.line))
    for problem in summary.problems[:ANNOTATIONS_PER_KIND]:
        errors.append(_command("error", problem, "ciresults"))
    yield from errors[:ANNOTATIONS_PER_KIND]
    for warning in summary.warnings[:ANNOTATIONS_PER_KIND]:
        yield _command("warning", warning.message, warning.category, warning.file, warning.line)
    more = len(summary.failures) + len(summary.problems) - ANNOTATIONS_PER_KIND
    if more > 0:
        yield _command("notice", f"{more} more failures are in the step summary", "ciresults")


def _command(
    kind: str, message: str, title: str, file: str | None = None, line: int | None = None
) -> str:
    properties = {"file": file, "line": line if file else None, "title": title[:250]}
    listed = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value
    )
    while len(_escaped(message).encode("utf-16-le")) > 2 * MESSAGE_UNITS:
        message = message[: len(message) * 9 // 10]
    return f"::{kind} {listed}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return inert(storable(text)).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
