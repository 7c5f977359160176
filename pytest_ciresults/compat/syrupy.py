"""syrupy, which fails the run over a snapshot that no case has used, or deletes it under ``--snapshot-update``.

It expects every process to collect the same cases and to live until it has reported. Ours do neither.
"""

from __future__ import annotations

from typing import Any, Callable

import pytest

from .table import PluginUse, patch, works


class WriteAfterEachCase:
    """For a worker. syrupy keeps new snapshots in memory until the session ends, which a later case may prevent."""

    def __init__(self, config: pytest.Config) -> None:
        self._config: Any = config

    def pytest_runtest_logfinish(self) -> None:
        if works(PluginUse.SNAPSHOT_WRITES):
            self._config._syrupy.flush_snapshot_write_queue()


class UnusedSnapshots:
    """For the main process. A snapshot counts as unused only if every case has run and been heard of."""

    def __init__(self, config: pytest.Config, is_partial: bool, say: Callable[[str], None]) -> None:
        """``is_partial`` is whether another run has some of the cases, as another shard does."""
        self._config: Any = config
        self._is_partial = is_partial
        self._say = say
        self._has_nodes = False
        self._session: Any = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self) -> None:
        self._has_nodes = True

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        self._is_partial |= error is not None

    def pytest_keyboard_interrupt(self) -> None:
        self._is_partial = True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        self._session = getattr(self._config, "_syrupy", None)
        if hasattr(self._session, "finish"):
            finish = self._session.finish
            patch(self._session, "finish", lambda: self._finish(finish))

    def _finish(self, finish: Callable[[], int]) -> int:
        option = self._config.option
        with pytest.MonkeyPatch.context() as changed:
            if self._has_nodes and works(PluginUse.SNAPSHOT_REPORTS):
                merge = self._session._merge_worker_reports
                changed.setattr(
                    self._session, "_merge_worker_reports", lambda: self._merge_all(merge)
                )
                # It would wait for as many reports as there are slots, though a slot may never get a worker.
                changed.setattr(option, "numprocesses", 0, raising=False)
                # A worker does not report that --lf has kept cases out of its collection.
                self._is_partial |= getattr(option, "lf", False) or not self._has_every_case_run()
            else:
                self._is_partial |= self._has_nodes
            if self._is_partial:
                changed.setattr(option, "update_snapshots", False)
                changed.setattr(option, "warn_unused_snapshots", True)
            status = finish()
        if self._is_partial:
            self._forget_unused()
        return status

    def _has_every_case_run(self) -> bool:
        selections = [report["selected"] for report in self._session._worker_reports]
        selections.append(
            {nodeid: status.value for nodeid, status in self._session._selected_items.items()}
        )
        selected = {nodeid for selection in selections for nodeid in selection}
        return selected == {
            nodeid for selection in selections for nodeid, outcome in selection.items() if outcome
        }

    def _merge_all(self, merge: Callable[[], None]) -> None:
        """syrupy takes the first report's collection for the run's, and forgets the main process's own cases."""
        session = self._session
        report = session.report
        collected = {item.nodeid: item for item in report.collected_items}
        selected = dict(report.selected_items)
        for worker_report in list(session._worker_reports):
            session._worker_reports = [worker_report]
            report.collected_items = set()
            merge()
            collected.update({item.nodeid: item for item in report.collected_items})
            for nodeid, status in report.selected_items.items():
                if status.value or nodeid not in selected:
                    selected[nodeid] = status
        report.collected_items = set(collected.values())
        report.selected_items = selected
        report._invalidate_selection_caches()

    def _forget_unused(self) -> None:
        """Or the summary would count them, and call them deleted."""
        report = self._session.report
        if report and report.num_unused:
            self._say(
                "syrupy does not look for unused snapshots, as it has not heard of every case"
            )
            report.discovered = type(report.discovered)()
            for cached in ("unused", "num_unused"):
                vars(report).pop(cached, None)
