"""Plain pytest's ending for a user who asked for no workers, from plugins unaware of xdist.

Such a plugin gathers its data where the cases run, and at the session's end it prints, writes a
file or sets the exit status. Its copy in the main process does the same with no data. So a worker's
verdict counts for the run, and

- if one worker has had the whole session, its text and files take the place of the main process's;
- if several have shared it, their text is shown where the main process's copy prints nothing.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from ..compat.session_end import filtered_output, package_of, watched_files
from ..compat.xdist import Node
from ..protocol.node import KEY, SessionEnd
from .terminal import say

_GOOD = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class SessionEnds:
    """Gathers the endings of workers, and merges them with that of the main process.

    Attributes:
        _processes: How many have run cases, or will.
        _endings: By the worker's name.
        _replaced: The modules of the plugins whose text in the main process is dropped.
        _has_printed: The modules of the plugins that have printed in the main process.
        _files: What the only worker has written. A file is taken out if the main process reads it,
            and so builds on it.
        _overwritten: The files that the main process has emptied.
    """

    def __init__(self, config: pytest.Config, runs_cases_itself: bool) -> None:
        self._config = config
        self._processes = 1 if runs_cases_itself else 0
        self._endings: dict[str, SessionEnd] = {}
        self._replaced: set[str] = set()
        self._has_printed: set[str] = set()
        self._files: dict[str, bytes] = {}
        self._overwritten: set[str] = set()

    def expect_one(self) -> None:
        self._processes += 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Node) -> None:
        fields = getattr(node, "workeroutput", {}).get(KEY)
        if fields is None:
            return
        # A plugin with this hook brings its workers' data to the main process itself.
        impls = self._config.hook.pytest_testnodedown.get_hookimpls()
        aware = {package_of(impl.function.__module__) for impl in impls}
        # Its older releases lack the hook, and in a worker tell of deletions that they do not make.
        aware.add("syrupy")
        ending = SessionEnd(**fields)
        self._endings[node.gateway.id] = ending._replace(
            printed={
                plugin: text
                for plugin, text in ending.printed.items()
                if package_of(plugin) not in aware
            },
            written={
                plugin: paths
                for plugin, paths in ending.written.items()
                if package_of(plugin) not in aware
            },
        )

    # Around the terminal's summary too.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        for ending in self._endings.values():
            if ending.status and session.exitstatus in _GOOD:
                session.exitstatus = ending.status
            if self._processes == 1:
                self._replaced.update(ending.printed)
                self._read_files_of(ending)
        with ExitStack() as stack:
            if any(ending.printed for ending in self._endings.values()):
                stack.enter_context(filtered_output(self._config, self._lets_through))
            if self._files:
                stack.callback(self._restore_files)
                stack.enter_context(watched_files(self._on_open))
            return (yield)

    def _read_files_of(self, ending: SessionEnd) -> None:
        for paths in ending.written.values():
            for path in filter(Path.is_file, map(Path, paths)):
                with suppress(OSError):
                    self._files[str(path)] = path.read_bytes()

    def _on_open(self, plugin: str, path: str, empties: bool) -> None:
        if empties:
            self._overwritten.add(path)
        elif path not in self._overwritten:
            self._files.pop(path, None)

    def _restore_files(self) -> None:
        for path in self._overwritten.intersection(self._files):
            Path(path).write_bytes(self._files[path])

    def _lets_through(self, plugin: str, text: str) -> bool:
        if plugin in self._replaced:
            return False
        if text.strip():
            self._has_printed.add(plugin)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_terminal_summary(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            self._show_endings()

    def _show_endings(self) -> None:
        shown: set[tuple[str, str]] = set()
        for name, ending in self._endings.items():
            for plugin, text in ending.printed.items():
                # After a bad status the text may hold the reason, so it is always shown.
                is_missing = ending.status or plugin not in self._has_printed
                if is_missing and text.strip() and (plugin, text) not in shown:
                    shown.add((plugin, text))
                    say(self._config, text.strip("\n"))
            if ending.status:
                reason = ending.error.rstrip() or f"it set the exit status to {ending.status}"
                what = f"a plugin or conftest.py failed the session in worker {name}"
                say(self._config, f"ciresults: {what}: {reason}")
