"""Finding a test of another file with the same default golden, even if it is not in this run."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from pathlib import Path

from .notes import FIXTURE

_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def namesake(
    own_file: Path, classes: Sequence[str], function: str, parameters: str, patterns: Sequence[str]
) -> Path | None:
    """The first test file beside ``own_file`` that has the same test, judging by its source.

    ``parameters`` is the id in brackets.
    """
    neighbours = {path for pattern in patterns for path in own_file.parent.glob(pattern)}
    for path in sorted(neighbours - {own_file}):
        values = _literal_parameters(path, classes, function)
        if values is not None and _can_have_id(values, parameters):
            return path
    return None


def _can_have_id(values: set[str], parameters: str) -> bool:
    if not values:
        return not parameters
    return parameters in values or values.issuperset(parameters.split("-"))


def _literal_parameters(file: Path, classes: Sequence[str], function: str) -> set[str] | None:
    """The constants in the test's ``parametrize`` marks.

    None unless the file has that test, and the test checks its default golden.
    """
    try:
        source = file.read_bytes()
        if FIXTURE.encode() not in source:
            return None
        body = ast.parse(source).body
    except (OSError, SyntaxError, ValueError):
        return None
    marks: list[ast.expr] = []
    for name in (*classes, function):
        definitions = {node.name: node for node in body if isinstance(node, _DEFINITIONS)}
        if name not in definitions:
            return None
        definition = definitions[name]
        body = definition.body
        marks += [mark for mark in definition.decorator_list if "parametrize" in ast.unparse(mark)]
    if not any(map(_is_unnamed_check, ast.walk(definition))):
        return None
    nodes = [node for mark in marks for node in ast.walk(mark)]
    return {str(node.value) for node in nodes if isinstance(node, ast.Constant)}


def _is_unnamed_check(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Call) and ast.unparse(node.func) == f"{FIXTURE}.check"):
        return False
    return len(node.args) < 2 and all(keyword.arg != "name" for keyword in node.keywords)
