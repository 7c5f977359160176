"""Reading a journal, with every line held to the schema."""

from __future__ import annotations

import json
from pathlib import Path

from ...util.errors import CiResultsError
from ...util.reading import MIB, PlacedError, lines_of_json
from ..findings import Findings
from ..records import Run
from .builder import RunBuilder
from .decoding import decode_line

MAX_BYTES = 2048 * MIB


def read_journal(path: Path, findings: Findings) -> list[tuple[int, Run]]:
    """Each run, with the line on which it begins."""
    builder, first_lines = RunBuilder(), {}
    for number, text in enumerate(lines_of_json(path, MAX_BYTES), 1):
        try:
            line = decode_line(text)
            builder.add(line)
            if line.event == "run":
                first_lines[line.run] = number
        except json.JSONDecodeError as error:
            if not text.isspace() and text.endswith("\n"):
                findings.add(
                    "error", "broken-json", number, error.colno, f"broken JSON: {error.msg}"
                )
            elif not text.isspace():
                findings.add("error", "torn", number, 1, "the last line is cut short, as by a kill")
        except (ValueError, RecursionError) as error:
            findings.add("error", str(error)[:80], number, 1, str(error)[:300])
        except KeyError:
            findings.add(
                "error",
                "orphan",
                number,
                1,
                "this line belongs to a run or a case that never began",
            )
        except CiResultsError as error:
            raise PlacedError(path, str(error), number, 1) from error
    if not first_lines:
        findings.add("error", "no-run", 1, 1, "the journal tells of no run")
    return [(first_lines[run.id], run) for run in builder.runs()]
