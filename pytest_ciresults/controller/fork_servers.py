"""``--ci-preload``: which fork server a new worker is forked from, if any."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Callable

import pytest

from ..compat.execnet import Spec
from ..config.settings import settings_of
from ..forkserver import keeper
from ..protocol.forkserver import Loading, Order, Ready, Unfit
from ..util.clock import now
from ..util.environment import Variables
from .hosts import HostLink
from .pinning import pins_by_hook

TIME_TO_LOAD = 30.0  # seconds that workers wait for a server. They are then spawned until it is up.
POLL_SECONDS = 0.02
SPARE_SERVERS = 8  # on each host, beside one for each device

# These read the visibility variable only when a device is first used, so one server serves all.
_LATE_READERS = frozenset({"numpy", "torch", "transformers"})
_PLATFORMS_OF_LATE_READERS = ("cpu", "cuda")
# Importing readline sets the terminal's size, which then reaches some processes and not others.
_HARMLESS = ("LINES", "COLUMNS")


@dataclass(eq=False)
class _Server:
    number: int
    is_shared: bool
    """Whether it serves processes with any devices."""
    started_at: float = field(default_factory=now)


@dataclass
class _OnHost:
    lock: threading.Lock = field(default_factory=threading.Lock)
    servers: dict[Hashable, _Server] = field(default_factory=dict)
    """The one that was used last comes last."""
    retired: list[_Server] = field(default_factory=list)
    can_fork: bool = True


class ForkServers:
    """A module that reads the visibility variable while it is imported must see the right devices.

    Native code can read it unseen, so each set of devices has a server of its own. The exception is
    a framework that is known to read it late, unless its import shows otherwise.

    The threads that start workers call these methods, and wait in them while a server loads.
    """

    def __init__(self, config: pytest.Config, warn: Callable[[str], None]) -> None:
        self._config = config
        self._warn = warn
        self._modules = settings_of(config).ci_preload
        self._hosts: defaultdict[HostLink, _OnHost] = defaultdict(_OnHost)
        packages = {name.partition(".")[0] for name in self._modules}
        self._may_share = packages <= _LATE_READERS and not pins_by_hook(config)

    def python_for(
        self,
        host: HostLink,
        spec: Spec,
        pinning: Variables,
        others: Variables,
        is_cancelled: threading.Event,
    ) -> str | None:
        """What execnet must run in place of Python. None if the process must be spawned.

        ``pinning`` shows the new process its devices, and ``others`` are its other variables.
        """
        while server := self.start(host, spec, pinning):
            status = host.call(keeper.status, server.number)
            if isinstance(status, Ready):
                name = _first_misread(status, {**others, **spec.env, **pinning})
                if name is None:
                    return status.command
                if name not in pinning or not server.is_shared:
                    reader = status.read[name][1]
                    outcome = "so each process with another value of it is spawned"
                    self._warn(f"importing {reader} reads {name}, {outcome}")
                    return None
                self._may_share = False
            elif not isinstance(status, Loading):
                self._give_up_on(host, status)
            elif now() >= server.started_at + TIME_TO_LOAD:
                outcome = "so processes are spawned meanwhile"
                self._warn(f"importing {status.module} takes over {TIME_TO_LOAD:g} s, {outcome}")
                return None
            elif is_cancelled.wait(POLL_SECONDS):
                return None
        return None

    def start(self, host: HostLink, spec: Spec, pinning: Variables) -> _Server | None:
        """The server for such a process, which may still be loading. None if there is none."""
        on_host = self._hosts[host]
        with on_host.lock:
            if not (on_host.can_fork and host.takes_calls):
                return None
            variables = {**spec.env, **pinning}
            is_shared = self._may_share and host.facts.pool.platform in _PLATFORMS_OF_LATE_READERS
            deciding = spec.env if is_shared else variables
            key = (is_shared, spec.python, frozenset(deciding.items()))
            server = on_host.servers.pop(key, None) or self._new(host, spec, variables, is_shared)
            if server:
                on_host.servers[key] = server
            return server

    def _new(
        self, host: HostLink, spec: Spec, variables: Variables, is_shared: bool
    ) -> _Server | None:
        on_host = self._hosts[host]
        if len(on_host.servers) >= len(host.facts.pool.ids) + SPARE_SERVERS:
            oldest = on_host.servers.pop(next(iter(on_host.servers)))
            on_host.retired.append(oldest)  # its forks may still be running
            host.call(keeper.let_go, oldest.number)
        call = self._config.invocation_params
        is_our_python = host.is_local and not spec.python
        order = Order(
            modules=self._modules,
            variables={**variables, **settings_of(self._config).for_children()},
            python=spec.python,
            path=tuple(map(os.path.abspath, sys.path)) if is_our_python else (),
            directory=spec.chdir or (str(call.dir) if spec.popen else None),
            arguments=tuple(map(str, call.args)),
        )
        number = host.call(keeper.start, order)
        if isinstance(number, int):
            return _Server(number, is_shared)
        self._give_up_on(host, number)
        return None

    def _give_up_on(self, host: HostLink, unfit: Unfit | None) -> None:
        if unfit and self._hosts[host].can_fork:
            where = "" if host.is_local else f"on {host.facts.name}, "
            self._warn(f"{where}{unfit.reason}; processes are spawned instead")
        self._hosts[host].can_fork = False

    def stop_all(self) -> None:
        for host, on_host in list(self._hosts.items()):
            with on_host.lock:
                on_host.can_fork = False
                for server in (*on_host.servers.values(), *on_host.retired):
                    host.send(keeper.stop, server.number)
                on_host.servers.clear()
                on_host.retired.clear()


def _first_misread(server: Ready, variables: Variables) -> str | None:
    """A variable that an import has read, and that has another value in the new process."""
    for name, (value, _) in server.read.items():
        is_harmless = name.startswith("PYTEST_CIRESULTS_") or name in _HARMLESS
        if variables.get(name, value) != value and not is_harmless:
            return name
    return None
