"""Reading a journal, with a finding for each line that does not fit its record."""

from __future__ import annotations

import json
from pathlib import Path

from ...util.errors import CiResultsError
from ...util.reading import MIB, PlacedError, lines_of_json
from ..findings import Findings
from ..records import Run
from .builder import RunBuilder
from .decoding import decode_line
from .events import RunLine

MAX_BYTES = 2048 * MIB


def read_journal(path: Path, findings: Findings) -> list[tuple[int, Run]]:
    """Each run, with the line on which it begins."""
    builder = RunBuilder()
    first_lines = {}
    for number, text in enumerate(lines_of_json(path, MAX_BYTES), 1):
        try:
            line = decode_line(text)
            builder.add(line)
            if type(line) is RunLine:
                first_lines[line.run] = number
        except json.JSONDecodeError as error:
            if text.isspace():
                continue
            if text.endswith("\n"):
                message = f"broken JSON: {error.msg}"
                findings.add("error", "broken-json", number, error.colno, message)
            else:
                findings.add("error", "torn", number, 1, "the last line is cut short, as by a kill")
        except (ValueError, RecursionError) as error:
            findings.add("error", str(error)[:80], number, 1, str(error)[:300])
        except KeyError:
            message = "this line belongs to a run or a case that never began"
            findings.add("error", "orphan", number, 1, message)
        except CiResultsError as error:
            raise PlacedError(path, str(error), number, 1) from error
    if not first_lines:
        findings.add("error", "no-run", 1, 1, "the journal tells of no run")
    return [(first_lines[run.id], run) for run in builder.runs()]
