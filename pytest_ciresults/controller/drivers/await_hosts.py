"""A run with workers gets its driver only once xdist has told where they will be."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from ...compat import execnet
from ...compat.xdist import stop_status_line
from ...util.errors import usage_errors
from ...util.open_files import allow_open_files
from ..cluster import Cluster
from ..hosts import HostFinder, why_unreachable
from ..launch import Mode
from ..terminal import hides_header, say
from ..threads import Threads
from .base import PLUGIN_NAME, Driver, RunParts


class AwaitHosts:
    def __init__(self, parts: RunParts) -> None:
        self._parts = parts
        self._config = parts.config
        self._is_planned = parts.launch.mode is Mode.PLANNED
        self._has_hosts = False

    # A wrapper, as a proxy of --px is connected before any hook of xdist's.
    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None, None, None]:
        if self._is_planned:
            stop_status_line(self._config)
        try:
            return (yield)
        except Exception as error:
            proxies = self._config.getoption("px", None)
            if proxies and not self._has_hosts and execnet.is_from_connection(error):
                names = " or ".join(proxies)
                raise pytest.UsageError(
                    f"cannot reach {names}: {why_unreachable(error)}"
                ) from error
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_setupnodes(self, specs: list[execnet.Spec]) -> Generator[None, None, None]:
        with usage_errors(pytest.UsageError):
            cluster = self._cluster_of(specs)
            self._has_hosts = True
            for line in cluster.header():
                say(self._config, f"ciresults: {line}")
            if not hides_header(self._config):  # which pytest has written already
                for line in Threads(cluster).header():
                    say(self._config, f"ciresults: {line}")
            self._config.pluginmanager.register(self._driver_for(cluster), PLUGIN_NAME)
        yield
        if self._is_planned:
            specs.clear()  # xdist starts a worker for each, and we start them as the planner says

    def _cluster_of(self, specs: list[execnet.Spec]) -> Cluster:
        """In a Slurm job, ``specs`` are replaced by those for its nodes."""
        launch = self._parts.launch
        group = execnet.group_of(self._config)
        execnet.end_despite_lost_hosts(group)
        for proxy in group:
            execnet.send_whole_messages(proxy)
        finder = HostFinder(group, launch.local, launch.request)
        if launch.slurm_job:
            from ..slurm.nodes import specs_for_job

            specs[:] = specs_for_job(self._config, launch, finder)
        allow_open_files(len(specs))
        return Cluster(self._config, launch, list(zip(finder.hosts_behind(specs), specs)))

    def _driver_for(self, cluster: Cluster) -> Driver:
        if self._is_planned:
            from .planned import PlannedDriver

            return PlannedDriver(self._parts, cluster)
        from .xdist import XdistDriver

        return XdistDriver(self._parts, cluster)
