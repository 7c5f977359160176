"""The ``ciresults`` command: argument parsing and exit codes.

Each module in ``commands`` is one command. The first line of its docstring is its help, and it has
``add_arguments(parser)`` and ``run(arguments) -> bool``, which says whether all was good.
"""

from __future__ import annotations

import argparse
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..util.errors import CiResultsError
from ..util.reading import collector_paused
from ..util.text import inert, storable
from . import commands

GOOD, FINDING, UNUSABLE, INTERRUPTED = 0, 1, 2, 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ciresults",
        description="Check, join and explain test results and watchpoint hits.",
        epilog="Exit status: 0 good, 1 a finding or a failed gate, 2 a wrong call or unusable input.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{found.name}")
        description = command.__doc__ or ""
        subparser = subparsers.add_parser(
            found.name, help=description.partition("\n")[0], description=description, allow_abbrev=False
        )
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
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
