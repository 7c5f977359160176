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

from .table import PluginUse, patch, works

FLAKY_STATUS = 7  # pytest-rerunfailures' exit status under --fail-on-flaky


def fails_on_flaky(config: pytest.Config) -> bool:
    """pytest-rerunfailures checks only this process's items, and misses other processes' reruns."""
    return bool(config.getoption("fail_on_flaky", False))


def reruns_work_without_controller(config: pytest.Config) -> None:
    """pytest-rerunfailures looks for its controller on 127.0.0.1.

    A worker on another host would die of that. Without the connection it still reruns failures by
    itself. Only a crash there is not run again.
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
    """Add a row for a case whose process died before pytest-csv could make one.

    A column takes the item and the report. The report stands in for the item, since it has the
    same node id and location.
    """
    reporter = getattr(config, "_csv_reporter", None)
    if not reporter:
        return
    row: dict[str, dict[str, str]] = {name: {} for name in reporter._columns}
    for name, column in reporter._columns.items():
        with suppress(Exception):  # the column needs more of the item, and stays empty
            if callable(column):
                row[name].update(column(report, report))
            else:
                row[name][name] = str(column)
    reporter._rows.append(row)


def log_file_appends(config: pytest.Config) -> None:
    """The main process would write its lines of ``--log-file`` over those of the workers."""
    plugin: Any = config.pluginmanager.getplugin("logging-plugin")
    stream = plugin.log_file_handler.stream if plugin else None
    if stream:
        flags = fcntl.fcntl(stream, fcntl.F_GETFL)
        fcntl.fcntl(stream, fcntl.F_SETFL, flags | os.O_APPEND)


def regressions_get_own_index(config: pytest.Config) -> None:
    """pytest-regressions names its index after the worker's number, which processes reuse."""
    if works(PluginUse.REGRESSION_INDEX):
        recorder = config.stash[import_module("pytest_regressions._artifacts")._RECORDER_KEY]
        unique_stem = f"{recorder._index.stem}-{uuid.uuid4().hex[:8]}"
        patch(recorder, "_index", recorder._index.with_stem(unique_stem))


def _coverage(config: pytest.Config) -> Any:
    """pytest-cov's controller, or None if coverage is not measured."""
    plugin: Any = config.pluginmanager.getplugin("_cov")
    return plugin.cov_controller if plugin else None


def measures_coverage(config: pytest.Config) -> bool:
    return bool(_coverage(config))


def coverage_joins_others(config: pytest.Config) -> None:
    """A worker that starts late would erase the data of those that have ended."""
    config.known_args_namespace.cov_append = True


def coverage_may_find_nothing(config: pytest.Config) -> None:
    """One of several processes may well measure nothing. pytest-cov still warns if all do."""
    if controller := _coverage(config):
        controller.cov._warn_no_data = False
        controller.cov._warn_unimported_source = False


def coverage_expects_workers(config: pytest.Config) -> None:
    """pytest-cov decides by ``-n`` alone whether there will be workers, before conftest.py."""
    central = _coverage(config)
    if central and not hasattr(central, "configure_node"):
        from pytest_cov.engine import DistMaster

        plugin: Any = config.pluginmanager.getplugin("_cov")
        central.cov.stop()
        plugin.start(DistMaster)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that nothing has been measured yet
            plugin.cov_controller.cov.get_data().update(central.cov.get_data())
            central.cov.get_data().erase()


def coverage_allows_fresh_processes(config: pytest.Config) -> None:
    """In a run without workers, have pytest-cov combine a fresh process's data with ours."""
    central = _coverage(config)
    if central and not hasattr(central, "configure_node"):
        worker_input = {
            "cov_master_host": socket.gethostname(),
            "cov_master_topdir": central.topdir,
            "cov_master_rsync_roots": [],
        }
        central.configure_node = lambda node: node.workerinput.update(worker_input)
        central.testnodedown = lambda node, error: None
        coverage_may_find_nothing(config)


def coverage_saver(config: pytest.Config) -> Callable[[], object]:
    """Returns a function that writes a worker's data so far.

    ``Coverage.save`` would also search the whole source tree. On another host the function does
    nothing: each worker that ends there combines and deletes the others' files.
    """
    controller = _coverage(config)
    if not (controller and controller.is_collocated):
        return lambda: None
    flush: Callable[[], object] = controller.cov._collector.flush_data
    return flush
