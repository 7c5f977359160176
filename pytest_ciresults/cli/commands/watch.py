"""Evaluate watchpoints on a MindSpore dump.

Hits are the product, not a finding: hold them to a golden with `ciresults compare`.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Callable

from ...text import counted
from ...watch.evaluation import evaluate_dump
from ...watchpoints.explain import describe
from ...watchpoints.files import dump_hits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("dump", metavar="DUMP", type=Path, help="the folder that holds rank_0")
    add("--watchpoints", metavar="FILE", type=Path, required=True, help="see `ciresults schema watchpoints`")
    add("--iteration", metavar="N", type=int, action="append", help="in place of the file's; -1 is init; repeatable")
    add("-o", "--output", metavar="FILE", type=Path, help="write the hits as a golden, and do not print them")


def run(arguments: argparse.Namespace) -> bool:
    with _progress_bar() as progress:
        hits = evaluate_dump(arguments.dump, arguments.watchpoints, iteration=arguments.iteration, progress=progress)
    if arguments.output:
        dump_hits(hits, arguments.output)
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
