"""pytest-benchmark, which measures nothing once it sees xdist.

Where the user asked for no workers, ours measure all the same. Each result travels on its case's
last report, so a later crash cannot lose it and an attempt that is retried does not count. The main
process compares and saves.
"""

from __future__ import annotations

import json
import marshal
import os
from collections.abc import Generator
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import pytest

from .table import PluginUse, complaint, patch

_RESULTS = "ciresults_benchmarks"
_ASKS_FOR_RESULTS = (
    "benchmark_compare_fail",
    "benchmark_save",
    "benchmark_autosave",
    "benchmark_json",
)
_OF_THE_FIXTURE = ("name", "fullname", "group", "param", "params", "extra_info")


def _can_measure(config: pytest.Config) -> bool:
    lacking = complaint(PluginUse.BENCHMARK)
    if lacking and any(config.getoption(name, None) for name in _ASKS_FOR_RESULTS):
        raise pytest.UsageError(lacking)
    return not lacking


def _hide_xdist(config: pytest.Config) -> None:
    """The plugin looks for xdist once, as it makes its session in ``pytest_configure``."""
    module: Any = import_module("pytest_benchmark.plugin")
    make_session = module.BenchmarkSession

    def make_session_unaware(*arguments: object) -> object:
        patch(module, "BenchmarkSession", make_session)
        with pytest.MonkeyPatch.context() as hidden:
            hidden.setattr(config.option, "dist", "no", raising=False)
            hidden.delitem(os.environ, "PYTEST_XDIST_WORKER", raising=False)
            return make_session(*arguments)

    patch(module, "BenchmarkSession", make_session_unaware)


def measure_in_worker(config: pytest.Config) -> None:
    if _can_measure(config):
        _hide_xdist(config)
        for name in (*_ASKS_FOR_RESULTS, "benchmark_compare"):
            setattr(config.option, name, None)
        config.pluginmanager.register(_Sender(config))


def gather_in_main_process(config: pytest.Config) -> None:
    if _can_measure(config):
        _hide_xdist(config)
        config.pluginmanager.register(_Receiver(config))


class _Sender:
    def __init__(self, config: pytest.Config) -> None:
        self._config: Any = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        measured = self._config._benchmarksession.benchmarks
        if measured and report.when == "teardown":
            setattr(report, _RESULTS, [_packed(benchmark) for benchmark in measured])
            measured.clear()


class _Receiver:
    def __init__(self, config: pytest.Config) -> None:
        self._config: Any = config

    # A wrapper, so that no reporter finds the raw timings on the report.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        for packed in vars(report).pop(_RESULTS, ()):
            self._config._benchmarksession.benchmarks.append(_unpacked(packed))
        return (yield)


def _packed(benchmark: Any) -> dict[str, Any]:
    """A parameter can be any object, so the description goes as the plugin's own JSON."""
    safe_dumps = import_module("pytest_benchmark.utils").safe_dumps
    profile = benchmark.cprofile_stats
    return {
        "description": safe_dumps(benchmark.as_dict(stats=False)),
        "iterations": benchmark.iterations,
        "timings": [float(seconds) for seconds in benchmark.stats.data],
        "has_error": benchmark.has_error,
        "profile": marshal.dumps(profile.stats) if profile else None,
    }


def _unpacked(packed: dict[str, Any]) -> Any:
    description = json.loads(packed["description"])
    fixture = SimpleNamespace(**{name: description[name] for name in _OF_THE_FIXTURE})
    fixture.has_error = packed["has_error"]
    fixture.cprofile_stats = None
    if packed["profile"]:
        fixture.cprofile_stats = SimpleNamespace(stats=marshal.loads(packed["profile"]))
    stats = import_module("pytest_benchmark.stats")
    benchmark = stats.Metadata(fixture, packed["iterations"], description["options"])
    benchmark.stats.data.extend(packed["timings"])
    return benchmark
