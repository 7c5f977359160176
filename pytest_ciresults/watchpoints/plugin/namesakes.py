"""Finding a test of another file that has the same default golden, though it is not part of this run."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .notes import FIXTURE


def namesake(
    own_file: Path, classes: Sequence[str], function: str, parameters: str, patterns: Sequence[str]
) -> Path | None:
    """Among the test files beside ``own_file``, judging by their source. ``parameters`` is the id in brackets."""
    for path in sorted(
        {path for pattern in patterns for path in own_file.parent.glob(pattern)} - {own_file}
    ):
        values = _literal_parameters(path, classes, function)
        if values is not None and (
            parameters in values or values.issuperset(parameters.split("-"))
            if values
            else not parameters
        ):
            return path
    return None


def _literal_parameters(file: Path, classes: Sequence[str], function: str) -> set[str] | None:
    """None unless the file has that test, and it checks its default golden."""
    with suppress(OSError, SyntaxError, ValueError, StopIteration):
        if FIXTURE.encode() in (source := file.read_bytes()):
            body, marks = ast.parse(source).body, list[ast.expr]()
            for name in (*classes, function):
                kinds = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
                found = next(
                    each for each in reversed(body) if isinstance(each, kinds) and each.name == name
                )
                body = found.body
                marks += (
                    each for each in found.decorator_list if "parametrize" in ast.unparse(each)
                )
            if any(map(_is_unnamed_check, ast.walk(found))):
                return {
                    str(each.value)
                    for mark in marks
                    for each in ast.walk(mark)
                    if isinstance(each, ast.Constant)
                }
    return None


def _is_unnamed_check(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Call) and ast.unparse(node.func) == f"{FIXTURE}.check"):
        return False
    return len(node.args) < 2 and all(keyword.arg != "name" for keyword in node.keywords)
