"""Watching what other plugins print and write in the hooks that end a session."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any, Callable, TextIO

import pytest

from .table import patch

_HOOKS = ("pytest_sessionfinish", "pytest_terminal_summary")
_OWN_PACKAGES = ("_pytest", "xdist", "pytest_ciresults")


def package_of(module: str) -> str:
    return module.partition(".")[0]


def _running_plugin() -> str | None:
    """The module whose hook is running, unless it is pytest's or ours. Only the stack tells."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name.startswith(_HOOKS):
            module: str = frame.f_globals.get("__name__", "")
            return None if package_of(module) in _OWN_PACKAGES else module
    return None


class _FilteredStream:
    def __init__(self, stream: TextIO, lets_through: Callable[[str, str], bool]) -> None:
        self._stream = stream
        self._lets_through = lets_through

    def write(self, text: str) -> int:
        plugin = _running_plugin()
        if plugin is None or self._lets_through(plugin, text):
            return self._stream.write(text)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def filtered_output(
    config: pytest.Config, lets_through: Callable[[str, str], bool]
) -> Iterator[None]:
    """``lets_through`` gets a plugin's module, and what it prints or writes to the terminal."""
    with ExitStack() as stack:
        if config.pluginmanager.has_plugin("terminalreporter"):
            writer = config.get_terminal_writer()
            stack.callback(patch, writer, "_file", writer._file)
            patch(writer, "_file", _FilteredStream(writer._file, lets_through))
        stack.enter_context(redirect_stdout(_FilteredStream(sys.stdout, lets_through)))
        yield


@contextmanager
def watched_files(on_open: Callable[[str, str, bool], None]) -> Iterator[None]:
    """``on_open`` gets a plugin's module, the absolute path, and whether the file is emptied."""
    is_watching = True

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if is_watching and event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            plugin = _running_plugin()
            if plugin:
                on_open(plugin, os.path.abspath(os.fsdecode(path)), bool(flags & os.O_TRUNC))

    sys.addaudithook(audit)  # Python has no way to remove one
    try:
        yield
    finally:
        is_watching = False
