"""Everything that touches a non-public part of pytest, xdist, execnet or pytest-cov, and why.

The test suite runs on the oldest and the newest supported versions to keep these working.
"""

from __future__ import annotations

import json
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from queue import Empty
from types import SimpleNamespace
from typing import Any, Callable

import pytest

from .util.text import storable

EXIT_REQUEST = "ciresults_exit"  # in a worker's output: the reason and the status that pytest.exit was given

Node = Any  # xdist's WorkerController
Gateway = Any  # execnet's
Spec = Any  # execnet's XSpec
Channel = Any  # execnet's


def parser_of(config: pytest.Config) -> pytest.Parser:
    """Parsing the command line alone is the only way to tell its options from inherited ones."""
    return config._parser


def collect_despite_last_failed(config: pytest.Config) -> None:
    """``--lf`` skips files while collecting, to save time. Without that it still deselects afterwards."""
    if config.pluginmanager.has_plugin("lfplugin-collwrapper"):
        config.pluginmanager.unregister(name="lfplugin-collwrapper")


def is_expected_to_fail(item: pytest.Item) -> bool:
    """The marker alone does not say whether its condition holds."""
    from _pytest.skipping import xfailed_key

    return bool(item.stash.get(xfailed_key, None)) and not item.config.getoption("runxfail")


def uncaptured(config: pytest.Config) -> AbstractContextManager[None]:
    """For speaking before the terminal reporter exists."""
    capture: Any = config.pluginmanager.getplugin("capturemanager")
    return capture.global_and_fixture_disabled() if capture else nullcontext()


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
        self._session.shuttingdown = True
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

    def outlive_lost_hosts(self) -> None:
        """Closing a worker behind a dead proxy raises, which would cost the run its summary and its goldens."""
        manager = self._session.nodemanager
        tear_down = manager.teardown_nodes

        def tear_down_the_rest() -> None:
            while manager.group:
                with suppress(OSError, EOFError):
                    tear_down()
                manager.group._gateways_to_join.clear()

        manager.teardown_nodes = tear_down_the_rest

    def start_only(self, specs: list[Spec]) -> None:
        self._session.nodemanager.specs[:] = specs

    def take_over_workers(self) -> list[Node]:
        """From now on we start all workers, and the run goes on even while there is none, until ``let_end``."""
        nodes = list(self._session._active_nodes)
        self._session._clone_node = lambda node: None
        self._session._active_nodes.add(self)
        return nodes

    def let_end(self) -> None:
        self._session._active_nodes.discard(self)
        self._session.triggershutdown()

    def start_worker(self, spec: Spec) -> Node:
        from execnet import HostNotFound

        manager = self._session.nodemanager
        spec.id = None
        manager.group.allocate_id(spec)
        try:
            node = manager.setup_node(spec, self._session.queue.put)
        except (OSError, EOFError, HostNotFound) as error:
            raise ConnectionError(str(error) or "the connection closed") from error
        self._session._active_nodes.add(node)
        # pytest's summary needs this of a worker, and xdist sets it only once the worker is ready.
        node.workerinfo = {"id": spec.id, "sysplatform": "?", "version_info": (0, 0, 0), "executable": "?"}
        return node

    def stop_announcing_workers(self) -> None:
        """On a terminal, each new worker would write xdist's start-up line over the progress."""
        if hasattr(self._session, "trdist"):
            self._session.trdist.ensure_show_status = self._session.trdist.rewrite = lambda *_, **__: None

    def count_collected(self, count: int) -> None:
        """xdist takes the size of the run from the latest worker, which may have collected one case."""
        self._session._session.testscollected = count

    @staticmethod
    def stops_because_of(node: Node) -> bool:
        """Whether xdist will stop the run over the way in which this worker has just finished."""
        output = node.workeroutput
        return bool(output["shouldfail"] or output["shouldstop"] or output["exitstatus"] == pytest.ExitCode.INTERRUPTED)

    @property
    def stopping(self) -> bool:
        return bool(self._session.shouldstop or self._session.shuttingdown)

    def stop(self, reason: str | None = None) -> None:
        """Let running cases end and start no more. With a reason, the run counts as interrupted."""
        self._session.shouldstop = self._session.shouldstop or reason or False
        if reason is None:
            self._session.triggershutdown()


def send_batch(node: Node, **batch: object) -> None:
    with suppress(OSError):  # its death is next in the queue
        node.sendcommand("ciresults", **batch)


def collection_difference(first: Sequence[str], other: Sequence[str], node: Node) -> pytest.CollectReport | None:
    """The error that xdist's own schedulers give."""
    from xdist.report import report_collection_diff

    message = report_collection_diff(first, other, "the first worker", node.gateway.id)
    return pytest.CollectReport(node.gateway.id, "failed", message, []) if message else None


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
import json, os
variables, name, briefing = json.loads(channel.receive())
io = channel.gateway._io
files = [io.sock, io.sock] if hasattr(io, "sock") else [io.infile, io.outfile]
before = {key: os.environ.get(key) for key in variables}
for key, value in variables.items():
    os.environ.pop(key, None) if value is None else os.environ.update({key: value})
os.environ[name] = ascii((briefing, [file.fileno() for file in files], before))
"""


def prepare_gateway(gateway: Gateway, variables: Mapping[str, str | None], name: str, briefing: str) -> None:
    """Set ``variables`` in a new gateway's process, before it has imported anything of the user's.

    The variable ``name`` gets the repr of (briefing, the connection's two descriptors, the replaced values).
    """
    channel = gateway.remote_exec(_PREPARE)
    channel.send(json.dumps([variables, name, briefing]))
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


class WorkerLink:
    """What xdist's loop in a worker does besides choosing items: its commands, and its bookkeeping."""

    def __init__(self, config: pytest.Config, on_batch: Callable[[Any], None], on_shutdown: Callable[[], None]) -> None:
        self._interactor = interactor_of(config)
        self._protocol = config.hook.pytest_runtest_protocol
        self._now = time.perf_counter

        def receive(command: tuple[str, Any]) -> None:
            on_batch(command[1]) if command[0] == "ciresults" else on_shutdown()

        self._interactor.channel.setcallback(receive, endmarker=("shutdown", None))
        getattr(self._interactor, "_sleep_before_first_test", lambda: None)()  # --ramp

    def run(self, index: int, nextitem: pytest.Item) -> None:
        interactor, began = self._interactor, self._now()
        interactor.item_index = index
        self._protocol(item=interactor.session.items[index], nextitem=nextitem)
        interactor.sendevent("runtest_protocol_complete", item_index=index, duration=self._now() - began)


@contextmanager
def late_nextitem(choose: Callable[[], pytest.Item | None]) -> Iterator[None]:
    """Have teardown hooks get a ``nextitem`` that is chosen only when the teardown begins."""
    from _pytest import runner

    original: Any = runner.call_and_report

    def call_and_report(item: pytest.Item, when: str, log: bool = True, **arguments: Any) -> Any:
        if arguments.get("nextitem") is not None:
            arguments["nextitem"] = choose()
        return original(item, when, log, **arguments)

    runner.call_and_report = call_and_report
    try:
        yield
    finally:
        runner.call_and_report = original


def has_fixtures_up(item: pytest.Item) -> bool:
    return bool(item.session._setupstate.stack)


def tear_down_for(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Tear down the fixtures that ``nextitem`` does not share."""
    item.session._setupstate.teardown_exact(nextitem)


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


# ---- A fresh process ----


class SoloWorkers:
    """Starts xdist workers without xdist's controller, which a worker or a serial run does not have."""

    def __init__(self, config: pytest.Config) -> None:
        import execnet

        self._config = config
        self._group = execnet.Group(execmodel="main_thread_only")

    def start(self) -> SoloWorker:
        import execnet

        spec = execnet.XSpec("popen//execmodel=main_thread_only")
        spec.chdir = str(self._config.invocation_params.dir)
        return SoloWorker(self._config, self._group.makegateway(spec))


class SoloWorker:
    def __init__(self, config: pytest.Config, gateway: Gateway) -> None:
        self.gateway = gateway
        self.error = ""
        self.exit_request: tuple[str, int | None] | None = None
        self._config = config

    def run(self) -> Iterator[tuple[str, Any]]:
        """Run all that it collects. Yields logstart, report, warning and complete."""
        from xdist import plugin, remote

        config: Any = self._config
        factory = getattr(config, "_tmp_path_factory", None)
        options = {"basetemp": str(factory.getbasetemp() / f"fresh-{self.gateway.id}")} if factory else {}
        channel = self.gateway.remote_exec(remote)
        channel.send((self._workerinput(), list(map(str, config.invocation_params.args)), options, plugin._sys_path))
        channel.send(("runtests_all", {}))
        channel.send(("shutdown", {}))
        try:
            for event, details in channel:
                if event == "internal_error":
                    self.error = details["formatted_error"]
                elif event == "workerfinished":
                    self.exit_request = details["workeroutput"].get(EXIT_REQUEST)
                    return
                else:
                    yield from self._translated(event, details)
        except channel.RemoteError as error:
            self.error = str(error)

    def _translated(self, event: str, details: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        from xdist.workermanage import unserialize_warning_message

        if event == "testreport":
            data = {key: value for key, value in details["data"].items() if key not in _WORKER_KEYS}
            yield "report", self._config.hook.pytest_report_from_serializable(config=self._config, data=data)
        elif event == "warning_recorded" and details["when"] == "runtest":  # we have had the others
            message = unserialize_warning_message(details.pop("warning_message_data"))
            yield "warning", {**details, "warning_message": message}
        elif event in ("logstart", "runtest_protocol_complete"):
            yield event.removeprefix("runtest_protocol_"), None

    def _workerinput(self) -> dict[str, Any]:
        """What plugins tell their workers: in a worker, what they told it; else what they say when asked."""
        plugins = self._config.pluginmanager
        coverage: Any = plugins.getplugin("_cov")
        told = dict(getattr(self._config, "workerinput", ()))
        if not told:
            told = {"workerid": "gw0", "workercount": 1, "testrunuid": _RUN_UID, "mainargv": sys.argv}
            node = SimpleNamespace(config=self._config, gateway=self.gateway, workerinput=told)
            plugins.subset_hook_caller("pytest_configure_node", [coverage] if coverage else [])(node=node)
        if coverage and coverage.cov_controller:  # it leaves its data beside ours, wherever we are
            topdir = coverage.cov_controller.topdir
            told.update(cov_master_host=socket.gethostname(), cov_master_topdir=topdir, cov_master_rsync_roots=[])
        return told

    def close(self) -> int | None:
        """Returns its exit status once it is gone."""
        self.gateway.exit()
        return exit_status(self.gateway)


_WORKER_KEYS = ("item_index", "worker_id", "testrun_uid")
_RUN_UID = uuid.uuid4().hex


def cancel_pytest_timeout(item: pytest.Item) -> None:
    if hasattr(item.config.hook, "pytest_timeout_cancel_timer"):
        item.config.hook.pytest_timeout_cancel_timer(item=item)


# ---- Reports ----


def crash_message(report: pytest.TestReport | pytest.CollectReport) -> str:
    """The exception alone. A whole traceback shows arguments and locals, which may be secret."""
    crash = getattr(report.longrepr, "reprcrash", None)
    return storable(str(crash.message if crash else report.longrepr))


def traceback_places(report: pytest.TestReport) -> Iterator[tuple[str, int]]:
    for entry in getattr(getattr(report.longrepr, "reprtraceback", None), "reprentries", ()):
        if place := getattr(entry, "reprfileloc", None):
            yield str(place.path), place.lineno
    if crash := getattr(report.longrepr, "reprcrash", None):  # all that --tb=line, no and native leave
        yield str(crash.path), crash.lineno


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
