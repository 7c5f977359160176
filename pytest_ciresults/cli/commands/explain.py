"""Find out by experiments why a case failed.

Run it in the checkout. It ends with a verdict, and the shortest command that shows the failure. It
exits 1 unless it has found the cause of every failure.
"""

from __future__ import annotations

import argparse
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ...util.text import one_line
from ..arguments import add_format, add_spelling, path, seconds, some_results

EXAMPLE = "ciresults explain out/results.csv test_ops.py::test_add"
BUDGET_FOR_ALL = 600.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", metavar="RESULTS", type=path, help="a result CSV, or a folder of them")
    add(
        "test",
        metavar="TEST",
        nargs="?",
        help="a node id, or a part of one (default: each failure)",
    )
    add(
        "--budget",
        metavar="TIME",
        type=seconds,
        help="stop after this time, or 0 for never (default: 10m, and with TEST 0)",
    )
    add("--devices", metavar="LIST", help="as for --ci-devices (default: those of the run)")
    add("--lock-dir", metavar="PATH", type=path, help="as for --ci-lock-dir")
    add(
        "--trust",
        choices=("ask", "yes", "no"),
        default="ask",
        help="whether to use the run's options that may load code or write files (default: ask)",
    )
    add_format(parser, "json")
    add_spelling(parser)


def run(arguments: argparse.Namespace) -> bool:
    from tempfile import TemporaryDirectory

    from ...explain.explanation import Explanation, as_json, as_text
    from ...explain.failures import failures_in
    from ...explain.preparation import Preparation
    from ...explain.session import Session

    failures = failures_in(some_results([arguments.results], arguments), arguments.test)
    budget = arguments.budget
    if budget is None:
        budget = 0.0 if arguments.test else BUDGET_FOR_ALL
    explanations: list[Explanation] = []
    consent = partial(_consent, arguments.trust)
    with _ending_signals_as_interrupts(), TemporaryDirectory(prefix="ciresults-") as name:
        preparation = Preparation(Path(name), arguments.devices, arguments.lock_dir, consent)
        session = Session(preparation, Path(name), budget)
        for explanation in session.explain(failures):
            if arguments.format == "text":
                gap = "\n" if explanations else ""
                print(gap + as_text(explanation), flush=True)
            explanations.append(explanation)
    if arguments.format == "json":
        print(as_json(explanations), flush=True)
    elif not failures:
        print("No case has failed.")
    if session.was_interrupted:
        raise KeyboardInterrupt
    return all(explanation.has_cause for explanation in explanations)


@contextmanager
def _ending_signals_as_interrupts() -> Iterator[None]:
    """The experiments must not outlive a CI job or an SSH session. Under nohup, all goes on."""
    numbers = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) is signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _consent(trust: str, doubt: str) -> bool:
    from ...explain.preparation import ConsentError

    if trust != "ask":
        print(one_line(f"{doubt}; {'trusted' if trust == 'yes' else 'left out'}"), file=sys.stderr)
        return trust == "yes"
    if not (sys.stdin and sys.stdin.isatty()):
        raise ConsentError(
            one_line(f"{doubt}; pass --trust=yes if you trust these results, or else --trust=no")
        )
    print(
        one_line(doubt),
        "Trust these results? [y/N] ",
        sep="\n",
        end="",
        file=sys.stderr,
        flush=True,
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")
