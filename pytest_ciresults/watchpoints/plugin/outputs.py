"""``--golden-actual``: a pytest case for each golden, without any test code."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from ...compat.pytest import warn
from ...config.settings import settings_of
from ...util.errors import CiResultsError, usage_errors
from ..compare.rules import Rules
from ..folders import Pair, pair_files
from .checking import GoldenMismatch, check_golden, env_type_for
from .notes import Check, leave_note, portable


class OutputCollector:
    def __init__(self, goldens: Path, outputs: Path) -> None:
        self._goldens = goldens
        self._outputs = outputs

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            config = collector.config
            with usage_errors(pytest.UsageError):
                env_type = env_type_for(self._goldens, config)
                pairs = pair_files(self._goldens, self._outputs, env_type, partial(warn, config))
            for pair in pairs:
                # Without the Env Type folder, so that every host has the same node ids.
                general = pair.golden
                if self._goldens.is_dir():
                    general = self._goldens / pair.golden.name
                file = GoldenFile.from_parent(
                    collector, path=general, nodeid=portable(general, config)
                )
                file.pair = pair
                report.result.append(file)
        return report


class GoldenFile(pytest.File):
    pair: Pair

    def collect(self) -> Iterator[pytest.Item]:
        yield GoldenCase.from_parent(self, name=self.pair.name)


class GoldenCase(pytest.Item):
    def runtest(self) -> None:
        assert isinstance(self.parent, GoldenFile)
        pair = self.parent.pair
        settings = settings_of(self.config)
        if pair.output is None:
            golden = portable(pair.golden, self.config)
            leave_note(self, Check(golden, "unusable", change="it has no output"))
            raise GoldenMismatch(
                f"{golden} has no output: "
                f"expected {pair.name}_actual.json in {settings.golden_actual}"
            )
        rules = Rules(rtol=settings.golden_rtol, atol=settings.golden_atol)
        check_golden(self, pair.output, pair.golden, rules)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, (GoldenMismatch, CiResultsError)):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
