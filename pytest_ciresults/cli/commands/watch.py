"""Evaluate watchpoints on a MindSpore dump.

It exits 0 whether or not there are hits. To check them against a golden, use `ciresults compare`.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Callable

from ...util.errors import CiResultsError
from ...util.text import counted
from ...watchpoints.compare.explain import describe
from ...watchpoints.evaluate.evaluation import evaluate_dump
from ...watchpoints.files import dump_hits
from ..arguments import output_path, path

EXAMPLE = "ciresults watch dump --watchpoints watchpoints.json --iteration 0 -o hits.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dump", metavar="DUMP", type=path, help="the folder that holds rank_0")
    add(
        "--watchpoints",
        metavar="FILE",
        type=path,
        required=True,
        help="the settings; see `ciresults schema watchpoints`",
    )
    add(
        "--iteration",
        metavar="N",
        type=int,
        action="append",
        help="evaluate this iteration, not the settings' one (-1: the initial weights); repeatable",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        type=output_path,
        help="write the hits as a golden, and do not print them",
    )


def run(arguments: argparse.Namespace) -> bool:
    output = arguments.output
    if output and (output.suffix == ".npy" or output.resolve() == arguments.watchpoints.resolve()):
        raise CiResultsError(
            f"{output} is an input, which this would destroy; give -o another path"
        )
    with _progress_bar() as progress:
        hits = evaluate_dump(
            arguments.dump, arguments.watchpoints, iteration=arguments.iteration, progress=progress
        )
    if output:
        dump_hits(hits, output)
    else:
        sys.stdout.writelines(f"{line}\n" for hit in hits for line in describe(hit))
    print(counted(len(hits), "hit"))
    return True


@contextmanager
def _progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not (sys.stderr.isatty() and find_spec("tqdm")):
        yield None
        return
    from tqdm import tqdm

    with tqdm(unit=" values", unit_scale=True, delay=0.5, leave=False) as bar:

        def advance(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield advance
