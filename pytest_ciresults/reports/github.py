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
MESSAGE_UNITS = 4096


def publish(
    summary: Summary, log: TextIO, environ: Mapping[str, str], totals: Summary | None = None
) -> None:
    """A job in a container may lack either file. ``totals`` is for the outputs, where it covers more."""
    faults = []
    for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"):
        if path := environ.get(name):
            try:
                _append(
                    path,
                    _outputs(totals or summary)
                    if name == "GITHUB_OUTPUT"
                    else _step_summary(summary, path),
                )
            except OSError as error:
                faults.append(f"cannot write {name} ({path}): {error.strerror}")
    log.write("".join(f"\n{command}" for command in _annotations(summary)) + "\n")
    log.flush()
    if faults:
        raise CiResultsError(
            "; ".join(faults) + "; mount it into the container, or unset the variable"
        )


def _step_summary(summary: Summary, path: str) -> str:
    # Past its limit GitHub drops the whole file, with what others have written to it.
    used = os.path.getsize(path) if os.path.exists(path) else 0
    markdown = as_markdown(summary, STEP_SUMMARY_BYTES - used - 2)
    return markdown and "\n" * bool(used) + markdown


def _outputs(summary: Summary) -> str:
    counts = dict.fromkeys(("passed", "failed", "skipped"), 0)
    for result, count in summary.counts.items():
        counts[in_three_words(result)] += count
    excused = summary.excused
    counts.update(failed=counts["failed"] - excused, skipped=counts["skipped"] + excused)
    values = {"status": summary.status, **counts, "total": sum(counts.values())}
    return "".join(f"{name}={value}\n" for name, value in values.items())


def _append(path: str, text: str) -> None:
    """In place: the file may be mounted on its own."""
    with open(path, "a+b") as file:
        if text and file.seekable() and file.tell():
            file.seek(-1, os.SEEK_END)
            text = "\n" * (file.read(1) != b"\n") + text
        file.write(text.encode())


def _annotations(summary: Summary) -> Iterator[str]:
    errors = [
        _command(
            "error",
            "\n".join(filter(None, [f.message or f.result, where(f, summary)])),
            f.test,
            f.file,
            f.line,
        )
        for f in summary.failures[:ANNOTATIONS_PER_KIND]
    ]
    errors += [
        _command("error", problem, "ciresults")
        for problem in summary.problems[:ANNOTATIONS_PER_KIND]
    ]
    yield from errors[:ANNOTATIONS_PER_KIND]
    for each in summary.warnings[:ANNOTATIONS_PER_KIND]:
        yield _command("warning", each.message, each.category, each.file, each.line)
    if (more := len(summary.failures) + len(summary.problems) - ANNOTATIONS_PER_KIND) > 0:
        yield _command("notice", f"{more} more failures are in the step summary", "ciresults")


def _command(
    kind: str, message: str, title: str, file: str | None = None, line: int | None = None
) -> str:
    properties = {"file": file, "line": file and line, "title": title[:250]}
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
