"""The life of a worker process, from its ``WorkerConfig`` to its exit."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Generator, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Callable

import pytest

from ..compat.execnet import Channel
from ..compat.plugins import (
    coverage_joins_others,
    coverage_may_find_nothing,
    reruns_work_without_controller,
)
from ..compat.pytest import silence_terminal
from ..compat.xdist_events import send_events
from ..config.settings import adopt_settings, settings_of
from ..devices.locks import mark_in_use
from ..forkserver.libraries import LibraryWatch
from ..protocol.messages import PICKLE_PROTOCOL, Finishing, FromWorker, Receipt, Shutdown, ToWorker
from ..protocol.node import KEY, NodeInput
from ..protocol.scratch import Scratch, take_tickets
from ..protocol.watchdog import Enter
from ..protocol.worker_config import Connection, Role, WorkerConfig
from ..util.environment import set_variables
from ..util.errors import usage_errors
from ..watchdog.handles import WorkerWatchdog
from .other_plugins import adapt_plugins, keep_session_files

if TYPE_CHECKING:
    from ..forkserver.preloaded import Preloaded

TIME_TO_FINISH = 10.0  # for plugins to save their work, on top of the time limit of a case
TIME_TO_FINISH_UNLIMITED = 600.0  # the same where cases have no limit
TIME_WHEN_BROKEN = 2.0


class ChannelLink:
    """The worker's end of its execnet channel to the controller."""

    def __init__(self, channel: Channel, tickets: int) -> None:
        self._channel = channel
        self._tickets = tickets
        self._pid = os.getpid()
        self._reports = 0
        self._received: SimpleQueue[ToWorker] = SimpleQueue()
        self._receipts: SimpleQueue[None] = SimpleQueue()
        self.told_to_shut_down = False
        channel.setcallback(self._on_data, endmarker=None)

    def _on_data(self, data: bytes | None) -> None:
        """In execnet's thread. ``data`` is None when the channel has closed."""
        message = pickle.loads(data) if data else Shutdown()
        if isinstance(message, Shutdown):
            self.told_to_shut_down = True
        if isinstance(message, Receipt) or not data:
            self._receipts.put(None)
        if not isinstance(message, Receipt):
            self._received.put(message)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self) -> None:
        self._reports += 1

    def send(self, message: FromWorker) -> None:
        """The count of reports lets the controller put the message in order with xdist's own."""
        if os.getpid() == self._pid:
            self._channel.send(pickle.dumps((self._reports, message), PICKLE_PROTOCOL))

    def receive(self) -> ToWorker:
        return self._received.get() if os.getpid() == self._pid else Shutdown()

    def wait_for_receipt(self) -> None:
        self._receipts.get()

    def take_ticket(self) -> bool:
        return bool(take_tickets(self._tickets, 1))


class WorkerProcess:
    """Connects a worker to its controller and its watchdog, and tells both how its session ends.

    It is made before conftest.py loads, so that the watchdog also covers imports. In a run with
    only ``--golden-*`` options it adopts the settings and does nothing else, and has no watchdog.
    """

    def __init__(
        self,
        config: pytest.Config,
        arrival: tuple[bytes, Channel, list[int], list[int], Mapping[str, str | None]],
    ) -> None:
        """``arrival`` is what ``compat.execnet.prepare`` has left."""
        pickled_config, channel, scratch_descriptors, line, replaced_variables = arrival
        worker_config: WorkerConfig = pickle.loads(pickled_config)
        self._config = config
        self._worker_config = worker_config
        self._replaced_variables = replaced_variables
        self._watchdog: WorkerWatchdog | None = None
        self._interruption: pytest.ExceptionInfo[BaseException] | None = None
        self._internal_error = ""
        adopt_settings(config, worker_config.run.settings, is_fresh=worker_config.is_fresh)
        if worker_config.host is None:
            return
        scratch = Scratch(*scratch_descriptors)
        capture = config.known_args_namespace.capture
        self._link = ChannelLink(channel, scratch.tickets)
        held = [mark_in_use(path) for path in worker_config.locks]
        self._watchdog = WorkerWatchdog(
            scratch,
            line,
            captured=capture == "fd",
            is_server=worker_config.is_server,
            is_rank=worker_config.rank is not None,
            held=held,
        )
        self._preloaded: Preloaded | None = vars(sys).pop("ciresults_preloaded", None)
        if worker_config.file:
            from .standalone.folder import OwnFolder

            config.pluginmanager.register(OwnFolder(config, worker_config.file, self._preloaded))
        if worker_config.role is Role.LISTER:
            from ..config.conftests import load_only_shared_conftests
            from .standalone.lister import may_find_files

            load_only_shared_conftests(config, is_needed=may_find_files)
        self._first_environment = dict(os.environ)
        if self._preloaded:
            self._preloaded.begin(self._link.send, worker_config.exits_quickly)
        self._library_watch = LibraryWatch(
            self._preloaded.of_named_modules if self._preloaded else ()
        )
        self._timeout = max(
            (address.timeout for address in worker_config.cases),
            default=settings_of(config).ci_timeout,
        )
        # xdist drops a worker's stdout. But with -s the user wants it, and this worker may be
        # there only because of our options.
        is_ours = worker_config.asks_for_cases or bool(self._timeout)
        self._shows_output = capture == "no" and is_ours
        if self._shows_output:
            os.dup2(2, 1)
        self._import_seconds: Callable[[], Mapping[str, float]] = dict
        if worker_config.times_imports:
            from .import_timer import ImportTimer

            self._import_seconds = ImportTimer().stop
        coverage_joins_others(config)
        reruns_work_without_controller(config)

    def configure(self) -> Connection | None:
        """Once conftest.py has loaded and xdist has set up its end."""
        if self._watchdog is None:
            return None
        config = self._config
        send_events(config, PICKLE_PROTOCOL if self._node_input.sends_pickles else None)
        adapt_plugins(config, self._node_input)
        if self._node_input.reports_session_end:
            from .session_end import SessionEndReporter

            config.pluginmanager.register(SessionEndReporter(config, self._node_input))
        config.pluginmanager.register(self)
        config.pluginmanager.register(self._link)
        return Connection(
            config=self._worker_config,
            link=self._link,
            environment=self._first_environment,
            watchdog=self._watchdog,
            import_seconds=self._import_seconds,
            libraries=self._library_watch.stop,
        )

    @property
    def _node_input(self) -> NodeInput:
        return NodeInput(**vars(self._config)["workerinput"][KEY])

    def around_session(self) -> Generator[None, int, int]:
        if self._watchdog is None:
            return (yield)
        keep_session_files(self._config, self._node_input)
        option = self._config.option
        if self._worker_config.temp_root and option.basetemp:
            own_name = os.path.basename(option.basetemp)
            option.basetemp = os.path.join(self._worker_config.temp_root, own_name)
        try:
            return (yield)
        except pytest.UsageError:
            raise
        except Exception:
            # Perhaps a test has closed our connection. Then nobody would notice that we wait to
            # be dismissed.
            self._watchdog.tell(Enter("broken", TIME_WHEN_BROKEN))
            raise
        finally:
            if self._worker_config.is_server:  # the next run must not inherit this one's device
                self._watchdog.release()
                set_variables(self._replaced_variables)
            else:
                with suppress(OSError, ValueError):
                    self._watchdog.keep_stack()  # for a crash while Python exits

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        assert self._watchdog
        self._watchdog.keep_stack()  # pytest's faulthandler plugin has pointed it at stderr since
        if self._shows_output:
            silence_terminal(self._config)

    @pytest.hookimpl(trylast=True, specname="pytest_sessionstart")
    def pytest_sessionstart_last(self) -> None:
        coverage_may_find_nothing(self._config)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if self._preloaded and report.failed:
            self._preloaded.on_collection_error()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        assert self._watchdog
        if self._preloaded:
            self._preloaded.confirm()
            self._preloaded = None
        with usage_errors(pytest.UsageError):
            self._watchdog.confirm_started()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._interruption = excinfo

    def pytest_internalerror(self, excrepr: Any) -> None:
        self._internal_error = str(excrepr)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(
        self, session: pytest.Session, exitstatus: int
    ) -> Generator[None, None, None]:
        assert self._watchdog
        self._watchdog.tell(Enter("finishing", self._time_to_finish, self._time_to_finish))
        with suppress(OSError):  # the controller is gone, and fixtures must still be torn down
            self._link.send(self._finishing(session, int(exitstatus)))
        return (yield)

    # The innermost wrapper: the watchdog must know first, as the controller may dismiss us at once.
    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_sessionfinish")
    def pytest_sessionfinish_last(self) -> Generator[None, None, None]:
        assert self._watchdog
        try:
            yield
        finally:
            self._watchdog.tell(Enter("finished", self._time_to_finish, self._time_to_finish))

    @property
    def _time_to_finish(self) -> float:
        return self._timeout + TIME_TO_FINISH if self._timeout else TIME_TO_FINISH_UNLIMITED

    def _finishing(self, session: pytest.Session, status: int) -> Finishing:
        if self._interruption and isinstance(self._interruption.value, pytest.exit.Exception):
            return Finishing(status, "exit", str(self._interruption.value))
        if self._interruption:
            return Finishing(status, "interrupt")
        if self._internal_error:
            return Finishing(status, "internal error", self._internal_error)
        error = sys.exc_info()[1]
        if isinstance(error, pytest.UsageError):
            return Finishing(status, "usage error", "\n".join(map(str, error.args)))
        reason = session.shouldfail or session.shouldstop
        return Finishing(status, "stop", str(reason)) if reason else Finishing(status)
