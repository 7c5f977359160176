"""Narrowing a collection: to one shard, or to the one case of a fresh process."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import Callable

import pytest

from ..internals import collect_despite_last_failed, wire_text
from ..results.records import Shard
from ..workers.briefing import SoleCase
from .batches import Job
from .estimates import Timings, estimate, module_of
from .needs import Needs, needs_of
from .shards import split


class ShardSelection:
    def __init__(self, part: int, parts: int, timings: Timings, announce: Callable[[Shard], None]) -> None:
        self._part = part
        self._parts = parts
        self._timings = timings
        self._announce = announce

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        collect_despite_last_failed(session.config)

    # The innermost wrapper: after -k and -m, and before --lf, which depends on the machine's own cache.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        nodeids, needs = [item.nodeid for item in items], needs_of(items)
        jobs = [
            Job(module_of(item.nodeid), seconds, own.group, own.devices)
            for item, seconds in zip(items, estimate(nodeids, self._timings))
            for own in [needs.get(item, Needs())]
        ]
        parts, digest = split(nodeids, jobs, self._timings.modules, self._parts)
        config.hook.pytest_deselected(items=[item for item, part in zip(items, parts) if part != self._part])
        items[:] = [item for item, part in zip(items, parts) if part == self._part]
        self._announce(Shard(self._part, self._parts, digest) if nodeids else Shard(self._part, self._parts, ""))


class SoleSelection:
    """Keeps the user's arguments where it can, as node ids and conftest.py files depend on them."""

    def __init__(self, config: pytest.Config, case: SoleCase) -> None:
        self._case = case
        self._path = config.rootpath / case.path
        self._leads_there = {self._path, *self._path.parents}
        self._errors: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config = session.config

        def leads_elsewhere(argument: str) -> bool:
            path = Path(os.path.abspath(config.invocation_params.dir / argument.partition("::")[0]))
            return os.path.exists(path) and path not in self._leads_there

        config.args = [each for each in config.args if not leads_elsewhere(each)] or [str(config.rootpath)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return None if collection_path in self._leads_there else True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._errors.append(str(report.longrepr))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        collected = list(items)
        yield
        wanted = wire_text(self._case.nodeid)
        items[:] = [item for item in (*items, *collected) if wire_text(item.nodeid) == wanted][:1]
        if not items:
            vanished = _Vanished.from_parent(session, name=wanted.rpartition("::")[2], nodeid=wanted, path=self._path)
            vanished.reason = "\n".join(self._errors) or "Its id must not depend on the process or on its devices."
            items.append(vanished)


class _Vanished(pytest.Item):
    reason: str

    def setup(self) -> None:
        pytest.fail(f"a fresh process did not collect this case again. {self.reason}", pytrace=False)

    def runtest(self) -> None:
        raise NotImplementedError

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
