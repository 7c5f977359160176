"""Finding a test of another file that has the same default golden, though it is not part of this run."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .notes import FIXTURE


def namesake(own_file: Path, classes: Sequence[str], function: str, patterns: Sequence[str]) -> Path | None:
    """Among the test files beside ``own_file``, judging by their source."""
    own = _parametrization(own_file, classes, function)
    others = sorted({path for pattern in patterns for path in own_file.parent.glob(pattern)} - {own_file})
    return next((path for path in others if own is not None and _parametrization(path, classes, function) == own), None)


def _parametrization(file: Path, classes: Sequence[str], function: str) -> list[str] | None:
    """None unless the file has that test, and it checks its default golden."""
    with suppress(OSError, SyntaxError, ValueError, StopIteration):
        if FIXTURE.encode() in (source := file.read_bytes()):
            body, decorators = ast.parse(source).body, list[str]()
            for name in (*classes, function):
                kinds = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
                found = next(each for each in reversed(body) if isinstance(each, kinds) and each.name == name)
                body = found.body
                decorators += map(ast.unparse, found.decorator_list)
            if any(map(_is_unnamed_check, ast.walk(found))):
                return [each for each in decorators if "parametrize" in each]
    return None


def _is_unnamed_check(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Call) and ast.unparse(node.func) == f"{FIXTURE}.check"):
        return False
    return len(node.args) < 2 and all(keyword.arg != "name" for keyword in node.keywords)
