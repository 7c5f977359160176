"""Everything that touches a non-public part of pytest, xdist, execnet or pytest-cov, and why.

The test suite runs on the oldest and the newest supported versions to keep these working.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from queue import Empty
from typing import Any, Callable

import pytest

from .text import storable

Node = Any  # xdist's WorkerController
Gateway = Any  # execnet's
Spec = Any  # execnet's XSpec
Channel = Any  # execnet's


def parser_of(config: pytest.Config) -> pytest.Parser:
    """Parsing the command line alone is the only way to tell its options from inherited ones."""
    return config._parser


# ---- The controller ----


class Controller:
    """xdist's DSession. Its hooks do not say which worker began a case, nor let others start a worker."""

    def __init__(self, config: pytest.Config) -> None:
        self._session: Any = config.pluginmanager.getplugin("dsession")
        self._session.worker_ciresults = lambda call: call()
        self._listened: set[str] = set()

    @property
    def group(self) -> Any:
        """The execnet group, which knows the proxies of ``--px``."""
        return self._session.nodemanager.group

    def post(self, call: Callable[[], None]) -> None:
        """From any thread: run ``call`` in the main one, after all that workers have sent so far."""
        self._session.queue.put(("ciresults", {"call": call}))

    def listen(self, event: str, listener: Callable[..., None]) -> None:
        """Hear a worker's ``event`` before xdist does, with the worker and the moment that it arrived."""
        original = getattr(self._session, f"worker_{event}")

        def handle(node: Node, arrival: float, **details: Any) -> None:
            listener(node, arrival, **details)
            original(node=node, **details)

        self._listened.add(event)
        setattr(self._session, f"worker_{event}", handle)

    def stamp_events(self, node: Node, clock: Callable[[], float]) -> None:
        """Note arrivals in the receiving thread, as the main one may be seconds behind."""
        put, listened = node.putevent, self._listened

        def stamp(event: tuple[str, dict[str, Any]]) -> None:
            if event[0] in listened:
                event[1]["arrival"] = clock()
            put(event)

        node.putevent = stamp

    def deliver_waiting_results(self) -> None:
        """xdist drops its queue on Ctrl-C, and with it cases that had already ended."""
        for _ in range(self._session.queue.qsize()):
            with suppress(Empty):
                event, details = self._session.queue.get_nowait()
                if event in ("logstart", "testreport", "logfinish", "runtest_protocol_complete", "ciresults"):
                    with suppress(OSError):  # the scheduler may answer a worker that is gone
                        getattr(self._session, f"worker_{event}")(**details)

    def forgive_crash(self) -> None:
        """Keep the crash that is being handled out of ``--max-worker-restart``."""
        self._session._failed_nodes_count -= 1

    def limit_restarts(self, count: int) -> None:
        """With ``--tx`` xdist sets no limit, so a crash at import would restart for ever."""
        if self._session._max_worker_restart is None:
            self._session._max_worker_restart = count

    @property
    def stopping(self) -> bool:
        return bool(self._session.shouldstop or self._session.shuttingdown)

    def stop(self, reason: str | None = None) -> None:
        """Let running cases end and start no more. With a reason, the run counts as interrupted."""
        self._session.shouldstop = self._session.shouldstop or reason or False
        if reason is None:
            self._session.triggershutdown()


def mend_scope_scheduler(scheduler: Any) -> None:
    """After a crash, loadscope, loadfile and loadgroup run the same case again, or hang on a lone one."""
    if not hasattr(scheduler, "assigned_work"):
        return
    remove_node, schedule = scheduler.remove_node, scheduler.schedule

    def remove_without_repeating(node: Node) -> str | None:
        work = scheduler.assigned_work[node]
        waiting = [(unit, nodeid) for unit in work.values() for nodeid, done in unit.items() if not done]
        crashed: str | None = None
        if waiting:
            unit, crashed = waiting[0]
            unit[crashed] = True
        for scope in [scope for scope, unit in work.items() if all(unit.values())]:
            del work[scope]
        remove_node(node)
        return crashed

    def schedule_two() -> None:
        schedule()
        for node, work in scheduler.assigned_work.items():
            if scheduler._pending_of(work) == 1:  # a worker starts a case only once it has the next
                scheduler._reschedule(node)

    reschedule = scheduler._reschedule
    scheduler._reschedule = lambda node: node in scheduler.registered_collections and reschedule(node)
    scheduler.remove_node, scheduler.schedule = remove_without_repeating, schedule_two


# ---- Gateways ----

_PREPARE = """
import os
variables, name, briefing = channel.receive()
io = channel.gateway._io
files = [io.sock, io.sock] if hasattr(io, "sock") else [io.infile, io.outfile]
before = {key: os.environ.get(key) for key in variables}
os.environ.update(variables)
os.environ[name] = repr((briefing, [file.fileno() for file in files], before))
"""


def prepare_gateway(gateway: Gateway, variables: Mapping[str, str], name: str, briefing: str) -> None:
    """Set ``variables`` in a new gateway's process, before it has imported anything of the user's.

    The variable ``name`` gets the repr of (briefing, the connection's two descriptors, the replaced values).
    """
    channel = gateway.remote_exec(_PREPARE)
    channel.send((dict(variables), name, briefing))
    channel.waitclose()


def exit_status(gateway: Gateway) -> int | None:
    """Of a process that has ended. xdist reports a crash without it."""
    with suppress(OSError, EOFError):
        status: int | None = gateway._io.wait()
        return None if gateway.spec.ssh else status  # ssh's own status says nothing of the signal
    return None


def dismiss(gateway: Gateway, then: Callable[[], None] | None = None) -> None:
    """Have a gateway's process exit, which xdist does only when the run ends. ``then`` runs in a thread."""

    def reap() -> None:
        gateway.join(timeout=20)  # the worker's guardian takes at most 10 s
        exit_status(gateway)
        if then:
            then()

    gateway.exit()
    threading.Thread(target=reap, name="ciresults-reaper", daemon=True).start()


# ---- A worker ----


def interactor_of(config: pytest.Config) -> Any:
    """xdist's plugin in a worker. It runs from source text, so its class cannot be imported."""
    plugins = config.pluginmanager.get_plugins()
    return next(plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")


def send_any_text(config: pytest.Config) -> None:
    """execnet refuses a lone surrogate, and xdist then aborts the whole run over one failure message."""
    interactor = interactor_of(config)
    send = interactor.sendevent

    def send_safely(name: str, **details: object) -> None:
        try:
            send(name, **details)
        except Exception as error:
            if type(error).__name__ != "DumpError":
                raise
            send(name, **_escaped(details))

    interactor.sendevent = send_safely


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_escaped(key): _escaped(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_escaped, value))
    return wire_text(value) if isinstance(value, str) else value


def wire_text(text: str) -> str:
    """``text`` as it reaches the controller."""
    return text.encode(errors="backslashreplace").decode()


# ---- Reports ----


def crash_message(report: pytest.TestReport | pytest.CollectReport) -> str:
    """The exception alone. A whole traceback shows arguments and locals, which may be secret."""
    crash = getattr(report.longrepr, "reprcrash", None)
    return storable(str(crash.message if crash else report.longrepr))


def traceback_places(report: pytest.TestReport) -> Iterator[tuple[str, int]]:
    for entry in getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", ()):
        if place := getattr(entry, "reprfileloc", None):
            yield str(place.path), place.lineno


# ---- pytest-cov ----


def coverage_joins_others(config: pytest.Config) -> None:
    """A worker that starts late would erase the data of those that have ended."""
    config.known_args_namespace.cov_append = True


def coverage_expects_workers(config: pytest.Config) -> None:
    """pytest-cov decides before conftest.py loads whether there will be workers, and by ``-n`` alone."""
    plugin: Any = config.pluginmanager.getplugin("_cov")
    if plugin and plugin.cov_controller and not hasattr(plugin.cov_controller, "configure_node"):
        from pytest_cov.engine import DistMaster

        alone = plugin.cov_controller
        alone.cov.stop()
        plugin.start(DistMaster)
        plugin.cov_controller.cov.get_data().update(alone.cov.get_data())
        alone.cov.get_data().erase()
