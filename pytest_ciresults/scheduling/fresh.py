"""Running one case in a process of its own, whose reports appear as if it had run here."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter
from typing import Any, Callable

import pytest

from ..config.settings import for_workers, settings_of
from ..guardian.postmortem import Postmortem, collect_findings
from ..internals import SoloWorkers, cancel_pytest_timeout, tear_down_for
from ..recording.catalog import warn
from ..recording.execution import ENDING
from ..watchpoints.plugin.ledger import ledger_of
from ..workers.briefing import Briefing, SoleCase, brief, new_scratch

RELAYED = "ciresults_relayed"


def sole_case(item: pytest.Item, timeout: float) -> SoleCase:
    root: Path = item.config.rootpath
    return SoleCase(
        item.nodeid, str(item.path.relative_to(root) if item.path.is_relative_to(root) else item.path), timeout
    )


class FreshRunner:
    """The process is an xdist worker of its own, so other plugins already know how to behave in it."""

    def __init__(self, config: pytest.Config, briefing: Briefing, environment: Mapping[str, str]) -> None:
        self._config = config
        self._briefing = briefing._replace(scheduled=False, is_server=False, locks=())
        self._environment = environment
        self._workers = SoloWorkers(config)
        if not hasattr(config, "workerinput"):
            ledger_of(config)  # checks of goldens now come as notes from elsewhere
        self.tear_down: Callable[[pytest.Item, pytest.Item | None], None] = tear_down_for
        """Leaves this process's own fixtures ready for the next case."""

    def run(
        self, item: pytest.Item, nextitem: pytest.Item | None, timeout: float, devices: tuple[str, ...],
        variables: Mapping[str, str],
    ) -> None:  # fmt: skip
        cancel_pytest_timeout(item)  # the fresh process keeps that time itself
        # What imports and earlier cases did to the environment is state that must not leak.
        environment: dict[str, str | None] = {**dict.fromkeys(os.environ), **self._environment, **variables}
        environment.update(for_workers(settings_of(self._config), self._config.rootpath))
        while True:
            briefing = self._briefing._replace(
                scratch=new_scratch(self._briefing.scratch), devices=devices, sole_case=sole_case(item, timeout)
            )
            relay = _Relay(item)
            crash = self._attempt(relay, briefing, environment)
            if crash and _Retry(self._config).is_wanted(crash):
                relay.finish(crash)
                continue
            own_teardown = pytest.CallInfo.from_call(
                lambda: self.tear_down(item, nextitem), "teardown", reraise=(KeyboardInterrupt, pytest.exit.Exception)
            )
            relay.finish(crash, own_teardown)
            return

    def _attempt(
        self, relay: _Relay, briefing: Briefing, environment: Mapping[str, str | None]
    ) -> pytest.TestReport | None:
        """Returns a report if the process died."""
        worker = self._workers.start()
        try:
            brief(worker.gateway, briefing, environment)
            for event, details in worker.run():
                relay.handle(event, details)
        finally:
            status = worker.close()
        findings = collect_findings(briefing.scratch)
        if relay.completed:
            if status:  # as when a runtime crashes while it unloads
                warn(self._config, f"after {relay.item.nodeid} had ended: {Postmortem(status).cause}")
            return None
        if worker.exit_request:
            pytest.exit(*worker.exit_request)
        postmortem = Postmortem(status, **findings) if findings else Postmortem(error=worker.error)
        item = relay.item
        report = pytest.TestReport(item.nodeid, item.location, {}, "failed", postmortem.describe(), "call")
        setattr(report, ENDING, postmortem.result)
        return report


class _Relay:
    """Passes one process's events on to this one's hooks."""

    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self.completed = False
        self._began: float | None = perf_counter()
        self._startup = 0.0
        self._teardown: pytest.TestReport | None = None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)

    def handle(self, event: str, details: Any) -> None:
        hook, item = self.item.ihook, self.item
        if event == "logstart" and self._began is not None:
            self._startup, self._began = perf_counter() - self._began, None
        elif event == "logstart":  # a rerun
            self.finish(None)
            hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        elif event == "report" and details.when == "teardown":
            self._teardown = details  # held back, as this process may have fixtures to tear down too
        elif event == "report":
            if details.when == "setup":  # the device is taken while the process starts
                details.duration, self._startup = details.duration + self._startup, 0.0
            self._log(details)
        elif event == "warning":
            hook.pytest_warning_recorded.call_historic(kwargs=details)
        elif event == "complete":
            self.completed = True

    def finish(self, crash: pytest.TestReport | None, own_teardown: pytest.CallInfo[None] | None = None) -> None:
        hook, item = self.item.ihook, self.item
        teardown, self._teardown = self._teardown, None
        if own_teardown and own_teardown.excinfo and not (teardown and teardown.failed):
            teardown = pytest.TestReport.from_item_and_call(item, own_teardown)
        for report in (crash, teardown):
            if report is not None:
                self._log(report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _log(self, report: pytest.TestReport) -> None:
        setattr(report, RELAYED, True)
        self.item.ihook.pytest_runtest_logreport(report=report)


class _Retry:
    """Stands in for a scheduler, so that pytest-rerunfailures can ask for a crashed case again."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self._asked = False

    def mark_test_pending(self, nodeid: str) -> None:
        self._asked = True

    def is_wanted(self, crash: pytest.TestReport) -> bool:
        self.config.hook.pytest_handlecrashitem(crashitem=crash.nodeid, report=crash, sched=self)
        return self._asked
