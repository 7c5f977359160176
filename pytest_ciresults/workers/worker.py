"""A worker's side: living under a guardian, and telling the controller what only a worker knows."""

from __future__ import annotations

import json
import os
from collections.abc import Generator, Mapping
from dataclasses import astuple
from pathlib import Path
from typing import Any

import pytest

from ..config.settings import settings_of
from ..devices.locks import mark_in_use
from ..guardian.guards import WorkerGuard
from ..internals import EXIT_REQUEST, Channel, coverage_joins_others, send_any_text, wire_text
from ..placement import place, set_variables
from ..recording.catalog import levels_of, ungrouped_ids
from ..results.records import Shard
from .briefing import WORKERINPUT_KEY, Arrival

TIME_TO_START = 120.0  # for a fresh process to import its case's file
TIME_TO_FINISH = 30.0  # for plugins to save their work, in a run with a time limit


class WorkerSide:
    def __init__(self, config: pytest.Config, arrival: Arrival) -> None:
        self._config = config
        self._replaced = arrival.replaced
        self._channel: Channel = None
        self.briefing = arrival.briefing
        self.input: Mapping[str, Any] = {}
        self._shard: Shard | None = None
        held = [mark_in_use(path) for path in self.briefing.locks]
        self.guard = WorkerGuard(
            Path(self.briefing.scratch), arrival.line, held=held, is_server=self.briefing.is_server,
            captured=config.known_args_namespace.capture == "fd",
        )  # fmt: skip
        if self.briefing.sole_case and self.briefing.sole_case.timeout:
            self.guard.limit(self.briefing.sole_case.timeout + TIME_TO_START)
        self.first_environment = dict(os.environ)
        self._timeout = self.briefing.sole_case.timeout if self.briefing.sole_case else settings_of(config).ci_timeout
        if config.known_args_namespace.capture == "no" and (
            self.briefing.sole_case or self.briefing.scheduled or self._timeout
        ):
            os.dup2(2, 1)  # xdist drops a worker's stdout, and with -s the user never asked for a worker
        coverage_joins_others(config)
        config.add_cleanup(self._leave)

    def connect(self) -> None:
        """Once conftest.py has loaded and xdist has set up its end."""
        config, briefing = self._config, self.briefing
        workerinput = vars(config)["workerinput"]
        workerinput["ciresults_sole_case"] = briefing.sole_case is not None
        self.input = workerinput.pop(WORKERINPUT_KEY, {})
        self._channel = self.input.get("channel")
        if briefing.sole_case:
            config.option.log_file_mode = "a"
        send_any_text(config)
        config.pluginmanager.register(self)
        self.tell("ready", *place(config, briefing.host, briefing.devices, briefing.lane))

    def set_shard(self, shard: Shard) -> None:
        self._shard = shard

    def tell(self, kind: str, *details: object) -> None:
        """Arrives in order with xdist's own messages."""
        if self._channel:
            self._channel.send(json.dumps([kind, *details]))

    def pytest_sessionstart(self) -> None:
        self.guard.keep_stack()  # pytest's faulthandler plugin has pointed it at stderr since

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        levels = {wire_text(nodeid): level for nodeid, level in levels_of(self._config, session.items).items()}
        self.tell("catalog", levels, ungrouped_ids(self._config, session.items), self._shard and astuple(self._shard))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        request = (wire_text(str(excinfo.value)) or "KeyboardInterrupt", getattr(excinfo.value, "returncode", None))
        vars(self._config)["workeroutput"][EXIT_REQUEST] = (request[0], request[1] and int(request[1]))

    # The innermost wrapper: the guardian must know before the controller, which may dismiss us at once.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        if self._timeout:
            self.guard.limit(self._timeout + TIME_TO_FINISH)
        yield
        self.guard.finish()

    def _leave(self) -> None:
        if self.briefing.is_server:  # the next run must not inherit this one's device
            self.guard.finish()
            set_variables(self._replaced)
