"""Narrowing a collection: to one shard, to what a resumed run has left, or to the cases of a fresh process."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path

import pytest

from ..compat.pytest import collect_despite_last_failed
from ..planning.estimates import Timings, with_timings
from ..planning.shards import split
from ..protocol.messages import Resumed
from ..protocol.worker_config import Address
from ..results.records import Shard, recordable
from .catalog import Catalog


class ShardSelection:
    def __init__(self, part: int, parts: int, timings: Timings) -> None:
        self._part = part
        self._parts = parts
        self._timings = timings
        self.shard: Shard | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        collect_despite_last_failed(session.config)

    # The innermost wrapper: after -k and -m, and before --lf, which depends on the machine's own cache.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        catalog = Catalog(config, items)
        nodeids = list(map(catalog.nodeid, items))
        jobs, fixtures = with_timings(nodeids, *catalog.jobs(catalog.order()), self._timings)
        parts, digest = split(nodeids, jobs, fixtures, self._parts)
        config.hook.pytest_deselected(
            items=[item for item, part in zip(items, parts) if part != self._part]
        )
        items[:] = [item for item, part in zip(items, parts) if part == self._part]
        self.shard = Shard(self._part, self._parts, digest if nodeids else "")


class ResumeSelection:
    def __init__(self, done: Mapping[str, int]) -> None:
        self._done = done
        self.resumed: Resumed | None = None

    # The outermost wrapper: after every other choice, and with every marker that other plugins add.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        catalog = Catalog(config, items)
        names = {item: recordable(catalog.nodeid(item)) for item in items}
        left = {
            name
            for name, count in Counter(map(names.get, items)).items()
            if self._done.get(name or "") != count
        }
        # A case skips if what it depends on has not passed in the same process, so a chain runs again whole.
        chains = catalog.order().chains
        broken = {chain for item, chain in chains.items() if names[item] in left}
        left.update(names[item] for item, chain in chains.items() if chain in broken)
        done = [item for item in items if names[item] not in left]
        config.hook.pytest_deselected(items=done)
        items[:] = [item for item in items if names[item] in left]
        self.resumed = Resumed(
            [names[item] for item in done],
            [names[each] for each in items if names[each] in self._done],
        )


class NarrowCollection:
    """What a process cannot collect for lack of devices is no error, as the case then runs elsewhere."""

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self, session: pytest.Session) -> Generator[None, object, object]:
        config = session.config
        config.args = list(
            dict.fromkeys(each.partition("::")[0] for each in config.args)
        )  # a case may not be there
        most_failures, config.option.maxfail = config.option.maxfail, 0
        try:
            return (yield)
        finally:
            config.option.maxfail, session.testsfailed = most_failures, 0


class FreshSelection:
    """Collects only the files of the given cases. It keeps the user's arguments, as node ids depend on them."""

    def __init__(self, config: pytest.Config, cases: Sequence[Address], may_widen: bool) -> None:
        self._cases = cases
        self._may_widen = may_widen
        files = {config.rootpath / case.path for case in cases}
        self._leads_there = files.union(*(file.parents for file in files))
        self._errors: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        config = session.config

        def leads_elsewhere(argument: str) -> bool:
            path = Path(os.path.abspath(config.invocation_params.dir / argument.partition("::")[0]))
            return os.path.exists(path) and path not in self._leads_there

        config.args = [each for each in config.args if not leads_elsewhere(each)] or [
            str(config.rootpath)
        ]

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
        by_id = defaultdict(list)
        for item in dict.fromkeys(
            (*items, *collected)
        ):  # a plugin may select otherwise among fewer items
            by_id[item.nodeid].append(item)
        items[:] = [
            same[case.occurrence]
            if case.occurrence < len(same := by_id[case.nodeid])
            else self._lost(session, case)
            for case in self._cases
        ]

    def _lost(self, session: pytest.Session, case: Address) -> pytest.Item:
        name, path = case.nodeid.rpartition("::")[2], session.config.rootpath / case.path
        vanished = _Vanished.from_parent(session, name=name, nodeid=case.nodeid, path=path)
        vanished.reason = (
            "\n".join(self._errors) or "Its id must not depend on the process or on its devices."
        )
        vanished.skips = self._may_widen
        return vanished


class _Vanished(pytest.Item):
    reason: str
    skips: bool

    def setup(self) -> None:
        if self.skips:  # and so runs again with all devices in view
            pytest.skip("not collected on these devices")
        pytest.fail(
            f"a fresh process did not collect this case again. {self.reason}", pytrace=False
        )

    def runtest(self) -> None:
        raise NotImplementedError

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
