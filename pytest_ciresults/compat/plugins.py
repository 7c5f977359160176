"""Non-public parts of pytest-cov, pytest-dependency, pytest-rerunfailures and pytest-timeout."""

from __future__ import annotations

import socket
import warnings
from typing import Any

import pytest

from .table import Use, patch, works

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
        coverage_may_find_nothing(config)


def coverage_takes_data_of(config: pytest.Config, node: Any) -> None:
    """For a process that xdist's hooks are not told of. Only one on another host sends its data back."""
    if "cov_worker_data" in getattr(node, "workeroutput", ()) and _coverage(config):
        _coverage(config).testnodedown(node, None)
