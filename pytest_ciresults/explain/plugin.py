"""The pytest plugin that makes a run an experiment. ``-p`` loads it into each process of one."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Generator
from pathlib import Path

import pytest

from ..config.options import ONE_PROCESS_PLUGIN
from ..config.settings import settings_of
from ..results.records import recordable
from ..util.clock import wall_time
from .script import GO, SCRIPT_VARIABLE, Script, Suite

POLL_SECONDS = 0.005

# Where the ini file has these options, an experiment would write the files of a real run.
_NO_OUTPUT: dict[str, object] = {
    **dict.fromkeys(("xmlpath", "htmlpath", "report_log", "allure_report_dir", "csv_path")),
    **dict.fromkeys(("cucumber_json_path", "ctrf", "benchmark_json", "benchmark_save")),
    **dict.fromkeys(("json_report", "md_report", "store_durations", "benchmark_autosave"), False),
    **dict.fromkeys(("update_snapshots", "snapshot_update", "force_regen", "regen_all"), False),
    "cov_source": [],
    "log_file": os.devnull,
}
# These would end it before the case, or hide the case's failure.
_NO_STEERING = {
    **dict.fromkeys(("lf", "failedfirst", "newfirst", "stepwise", "stepwise_skip"), False),
    "maxfail": 0,
    "reruns": 0,
    "continue_on_collection_errors": True,
}

_PATH = Path(os.environ.get(SCRIPT_VARIABLE, ""))


def _script() -> Script:
    script: Script = pickle.loads(_PATH.read_bytes())
    return script


def _override(options: object) -> None:
    for name, value in {**_NO_OUTPUT, **_NO_STEERING}.items():
        if hasattr(options, name):
            setattr(options, name, value)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    _override(early_config.known_args_namespace)
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    script = _script()
    if script.report:
        Path(script.report).write_bytes(pickle.dumps(_describe(config)))
        return 0
    _override(config.option)
    if script.cases is not None:
        config.pluginmanager.register(_ScriptedRun(script), ONE_PROCESS_PLUGIN)
    return None


def _describe(config: pytest.Config) -> Suite:
    from ..controller.pinning import requested_devices
    from ..devices.survey import survey

    facts = survey(*requested_devices(config))
    return Suite(
        pool=facts.pool,
        host=facts.name,
        lock_folder=str(settings_of(config).ci_lock_dir),
        ini_file=str(config.inipath) if config.inipath else None,
        test_files=(*config.getini("python_files"), "test*.txt"),
        plugins=frozenset(
            name for name, plugin in config.pluginmanager.list_name_plugin() if plugin
        ),
        asks_for_workers=bool(getattr(config.known_args_namespace, "numprocesses", None)),
    )


class _ScriptedRun:
    def __init__(self, script: Script) -> None:
        self._script = script

    # The outermost wrapper: whatever other plugins have dropped or sorted, the script holds.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        by_id = {recordable(item.nodeid): item for item in reversed(items)}
        yield
        items[:] = [by_id[nodeid] for nodeid in self._script.cases or () if nodeid in by_id]

    def pytest_ciresults_needs(self) -> dict[str, int] | None:
        return {"devices": self._script.devices} if self._script.devices > 1 else None

    def pytest_collection_finish(self) -> None:
        """Processes that shared a device begin as far apart as they did in the run."""
        script = self._script
        if not script.ready:
            return
        Path(script.ready).touch()
        pause = threading.Event().wait  # a suite may have replaced time.sleep
        go = _PATH.with_name(GO)
        while not go.exists():
            pause(POLL_SECONDS)
        pause(max(float(go.read_text()) + script.delay - wall_time(), 0.0))
