"""The ``ciresults`` command: argument parsing and exit codes.

Each module in ``commands`` is one command, and is listed in ``BY_TASK``. Its docstring is its help,
and it has an ``EXAMPLE``, ``add_arguments(parser)`` and ``run(arguments) -> bool``, which says
whether all was good.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
import textwrap
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..util.errors import CiResultsError
from ..util.reading import collector_paused
from ..util.text import inert, storable
from . import commands

# Exit statuses.
GOOD = 0
FINDING = 1
UNUSABLE = 2
INTERRUPTED = 130

HELP_WIDTH = 79

BY_TASK = {
    "look at a run": ("summary", "report", "status", "explain"),
    "compare runs": ("diff", "trends", "plan"),
    "check and convert files": ("validate", "merge", "export", "schema"),
    "watchpoints": ("watch", "compare"),
}


def build_parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="ciresults",
        usage="ciresults COMMAND [options]",
        epilog="Exit status: 0 good, 1 a finding or a failed gate, "
        "2 a wrong call or unusable input.\n"
        "ciresults COMMAND --help has a command's options and an example.",
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(
        prog="ciresults", metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    lines = ["Check, join and explain test results and watchpoint hits."]
    for task, names in BY_TASK.items():
        lines += ["", f"{task}:"]
        for name in names:
            command = import_module(f"{commands.__name__}.{name}")
            paragraphs = (command.__doc__ or "").strip().split("\n\n")
            lines.append(f"  {name:<10}{paragraphs[0]}")
            subparser = subparsers.add_parser(
                name,
                description="\n\n".join(textwrap.fill(text, HELP_WIDTH) for text in paragraphs),
                epilog=f"example:\n  {command.EXAMPLE}",
                formatter_class=layout,
                allow_abbrev=False,
            )
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    parser.description = "\n".join(lines)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    sys.stdout = sys.stdout or io.StringIO()  # None where the caller has closed it
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # test names outgrow an ASCII terminal
    arguments = build_parser().parse_args(argv)
    try:
        with collector_paused():
            good = arguments.run(arguments)
        sys.stdout.flush()
    except CiResultsError as error:
        return _refuse(str(error))
    except BrokenPipeError:
        # The reader left early, as `head` does. Without this, Python complains again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return UNUSABLE
    except OSError as error:
        return _refuse(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        return INTERRUPTED
    return GOOD if good else FINDING


def _refuse(reason: str) -> int:
    print(f"ciresults: error: {inert(storable(reason))}", file=sys.stderr)
    return UNUSABLE
