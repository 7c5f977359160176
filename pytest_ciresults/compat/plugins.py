"""Non-public parts of the plugins that need only a few lines each."""

from __future__ import annotations

import fcntl
import os
import socket
import uuid
import warnings
from contextlib import suppress
from importlib import import_module
from typing import Any, Callable

import pytest

from .table import PluginUse, Use, patch, works

FLAKY_STATUS = 7  # pytest-rerunfailures' exit status under --fail-on-flaky


def fails_on_flaky(config: pytest.Config) -> bool:
    """The plugin looks for reruns among this process's items, so it misses those of other processes."""
    return bool(config.getoption("fail_on_flaky", False))


def reruns_work_without_controller(config: pytest.Config) -> None:
    """pytest-rerunfailures looks for its controller on 127.0.0.1, and a worker on another host dies of that.

    Such a worker still reruns failures by itself. Only a crash there is not run again.
    """
    plugin: Any = config.pluginmanager.getplugin("rerunfailures")
    if connect := getattr(plugin, "ClientStatusDB", None):

        def connect_or_do_without(*arguments: object) -> object:
            try:
                return connect(*arguments)
            except OSError:
                return plugin.StatusDB()

        patch(plugin, "ClientStatusDB", connect_or_do_without)


def cancel_pytest_timeout(item: pytest.Item) -> None:
    if hasattr(item.config.hook, "pytest_timeout_cancel_timer"):
        item.config.hook.pytest_timeout_cancel_timer(item=item)


def csv_takes_death(config: pytest.Config, report: pytest.TestReport) -> None:
    """pytest-csv makes a row from the item, where the case runs. The report has the item's node id and location."""
    reporter = getattr(config, "_csv_reporter", None)
    if not (reporter and works(PluginUse.CSV_ROWS)):
        return
    row: dict[str, dict[str, str]] = {name: {} for name in reporter._columns}
    for name, column in reporter._columns.items():
        with suppress(Exception):  # the column needs more of the item, and stays empty
            row[name].update(column(report, report) if callable(column) else {name: str(column)})
    reporter._rows.append(row)


def log_file_appends(config: pytest.Config) -> None:
    """The main process would write its own lines of ``--log-file`` over those that workers have added."""
    plugin: Any = config.pluginmanager.getplugin("logging-plugin")
    stream = plugin and works(Use.LOG_FILE) and plugin.log_file_handler.stream
    if stream:
        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)


def regressions_get_own_index(config: pytest.Config) -> None:
    """pytest-regressions names its index after the worker's number, which an earlier process may have had."""
    if works(PluginUse.REGRESSION_INDEX):
        recorder = config.stash[import_module("pytest_regressions._artifacts")._RECORDER_KEY]
        patch(
            recorder,
            "_index",
            recorder._index.with_stem(f"{recorder._index.stem}-{uuid.uuid4().hex[:8]}"),
        )


def _coverage(config: pytest.Config) -> Any:
    plugin: Any = config.pluginmanager.getplugin("_cov")
    return plugin.cov_controller if plugin and works(Use.COVERAGE) else None


def measures_coverage(config: pytest.Config) -> bool:
    return bool(_coverage(config))


def coverage_joins_others(config: pytest.Config) -> None:
    """A worker that starts late would erase the data of those that have ended."""
    config.known_args_namespace.cov_append = True


def coverage_may_find_nothing(config: pytest.Config) -> None:
    """One of several processes may well measure nothing. pytest-cov still says so if none of them did."""
    if controller := _coverage(config):
        controller.cov._warn_no_data = controller.cov._warn_unimported_source = False


def coverage_expects_workers(config: pytest.Config) -> None:
    """pytest-cov decides before conftest.py loads whether there will be workers, and by ``-n`` alone."""
    alone = _coverage(config)
    if alone and not hasattr(alone, "configure_node"):
        from pytest_cov.engine import DistMaster

        plugin: Any = config.pluginmanager.getplugin("_cov")
        alone.cov.stop()
        plugin.start(DistMaster)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that nothing has been measured yet
            plugin.cov_controller.cov.get_data().update(alone.cov.get_data())
            alone.cov.get_data().erase()


def coverage_allows_fresh_processes(config: pytest.Config) -> None:
    """In a run without workers, have a fresh process leave its data beside ours, where pytest-cov combines it."""
    alone = _coverage(config)
    if alone and not hasattr(alone, "configure_node"):
        told = {"cov_master_host": socket.gethostname(), "cov_master_topdir": alone.topdir}
        alone.configure_node = lambda node: node.workerinput.update(told, cov_master_rsync_roots=[])
        alone.testnodedown = lambda node, error: None
        coverage_may_find_nothing(config)


def coverage_saver(config: pytest.Config) -> Callable[[], object]:
    """Returns what writes a worker's data so far. ``Coverage.save`` would also search the whole source tree.

    On another host it does nothing: each worker that ends there combines and deletes the others' files.
    """
    controller = _coverage(config)
    if not (controller and works(Use.SAVING_COVERAGE) and controller.is_collocated):
        return lambda: None
    flush: Callable[[], object] = controller.cov._collector.flush_data
    return flush
