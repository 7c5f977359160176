"""syrupy, which fails the run over an unused snapshot, or deletes it under ``--snapshot-update``.

It expects every process to collect the same cases and to live until it has reported. Ours do
neither.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import pytest

from .table import PluginUse, patch, works


class WriteAfterEachCase:
    """For a worker. syrupy writes new snapshots at the session's end, which a crash prevents."""

    def __init__(self, config: pytest.Config) -> None:
        self._config: Any = config

    def pytest_runtest_logfinish(self) -> None:
        # A suite without syrupy may have an option of the same name.
        if session := getattr(self._config, "_syrupy", None):
            session.flush_snapshot_write_queue()


class UnusedSnapshots:
    """For the main process. A snapshot is unused only if every case has run and been reported.

    This wraps the method with which syrupy ends its session. For a whole run, it merges the
    reports of all processes. For a partial run, it keeps syrupy from failing the run or deleting
    snapshots.

    Attributes:
        _is_partial: Whether syrupy may have missed a case.
        _has_nodes: Whether any worker was started.
        _session: syrupy's ``SnapshotSession``.
    """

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
        if error is not None:
            self._is_partial = True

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
                merge_all = partial(self._merge_all, merge)
                changed.setattr(self._session, "_merge_worker_reports", merge_all)
                # syrupy would expect a report from each slot, though a slot may get no worker.
                changed.setattr(option, "numprocesses", 0, raising=False)
                # A worker does not report that --lf has kept cases out of its collection.
                if getattr(option, "lf", False) or not self._has_every_case_run():
                    self._is_partial = True
            elif self._has_nodes:  # an older syrupy hears nothing from its workers
                self._is_partial = True
            if self._is_partial:
                changed.setattr(option, "update_snapshots", False)
                changed.setattr(option, "warn_unused_snapshots", True)
            status = finish()
        if self._is_partial:
            self._forget_unused()
        return status

    def _has_every_case_run(self) -> bool:
        own_items = self._session._selected_items
        selections = [report["selected"] for report in self._session._worker_reports]
        selections.append({nodeid: status.value for nodeid, status in own_items.items()})
        selected = set()
        ran = set()
        for selection in selections:
            for nodeid, outcome in selection.items():
                selected.add(nodeid)
                if outcome:
                    ran.add(nodeid)
        return selected == ran

    def _merge_all(self, merge: Callable[[], None]) -> None:
        """syrupy keeps only the first report's collection, and drops the main process's cases."""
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
        """syrupy's summary would count the unused snapshots, and call them deleted."""
        report = self._session.report
        if report and report.num_unused:
            self._say(
                "syrupy does not look for unused snapshots, as it has not heard of every case"
            )
            report.discovered = type(report.discovered)()
            for cached in ("unused", "num_unused"):
                vars(report).pop(cached, None)
