"""Print the JSON Schema of a format."""

from __future__ import annotations

import argparse

from ...util.schemas import schema_names, schema_text

EXAMPLE = "ciresults schema journal > journal.schema.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="NAME", choices=schema_names(), help=f"one of {', '.join(schema_names())}"
    )


def run(arguments: argparse.Namespace) -> bool:
    print(schema_text(arguments.name), end="")
    return True
