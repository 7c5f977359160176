"""Every option, and which values count in this process."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from .options import (
    PLATFORMS,
    Heading,
    Option,
    count,
    duration,
    modules,
    names,
    number,
    one_of,
    shard,
    sizes,
    switch,
    workers,
)

# A run sets this for everything that its tests start.
PARENT_VARIABLE = "PYTEST_CIRESULTS_PARENT"


class Settings:
    """The table of options. An instance holds the values that were given, over their defaults."""

    _recording = Heading("record results")
    ci_csv: Option[Path | None] = Option(
        None, "PATH", "Write one row per case to PATH, and a journal beside it.", "file"
    )
    ci_csv_append = switch("Add to the result file, which other pytest calls may share.")
    ci_csv_first_device = switch(
        "Write only the first device of a multi-device case, so that Device ID stays a number.",
        passive=True,
    )
    ci_label: Option[str | None] = Option(
        None, "TEXT", "Name this run, such as the leg of a CI matrix."
    )
    ci_env_ip: Option[str | None] = Option(
        None, "ADDRESS", "Record ADDRESS as Environment IP (default: the host's own).", passive=True
    )
    ci_env_type: Option[str | None] = Option(
        None,
        "TEXT",
        "Record TEXT as Env Type (default: detected, such as CPU_X86_DEBIAN).",
        passive=True,
    )
    ci_github = switch("Write GitHub's step summary, annotations and step outputs.")

    _devices = Heading("run on devices")
    ci_devices: Option[str | None] = Option(
        None, "LIST", "Start a worker on each device: 0-7, 0,2,5, UUIDs, or auto."
    )
    ci_platform = Option(
        "auto",
        "NAME",
        f"Pin devices as on this platform: {', '.join(PLATFORMS)}.",
        parse=one_of(*PLATFORMS),
        passive=True,
    )
    ci_widen = Option(
        True,
        None,
        "Run with all devices the cases that would skip, or not exist, on one (the default).",
        "on by default",
    )
    ci_skip_unmet = switch("Skip a case that needs more devices than there are.")
    ci_lock_devices = switch("Take turns on each device with other runs on its host.")
    ci_lock_dir = Option(
        Path("/tmp/ciresults-locks"),
        "PATH",
        "Keep device locks in PATH (default: /tmp/ciresults-locks).",
        "path",
        passive=True,
    )

    _sharing = Heading("share devices by memory")
    ci_share = Option(
        1,
        "N",
        "Run up to N cases on a device at once, as long as their memory fits.",
        parse=workers,
    )
    ci_device_memory: Option[tuple[int, ...]] = Option(
        (),
        "SIZE",
        "Take each device to have this much memory, such as 24GiB (default: ask its vendor).",
        parse=sizes,
    )
    ci_cpu_workers = Option(
        0, "N", "Run the cases that need no device in N more workers, which see none.", parse=count
    )

    _scheduling = Heading("schedule and isolate cases")
    ci_history: Option[tuple[Path, ...]] = Option(
        (),
        "PATH",
        "Take timings from results, JUnit XML or .test_durations, or a folder. Repeatable.",
        "paths",
    )
    ci_shard: Option[tuple[int, int] | None] = Option(
        None,
        "PART/PARTS",
        "Run one of PARTS parts, balanced by --ci-history. auto asks the CI.",
        parse=shard,
    )
    ci_isolate = switch("Run each case in a fresh process.")
    ci_standalone = switch(
        "Collect each file by itself, and run each case in a fresh process in its file's folder."
    )
    ci_preload: Option[tuple[str, ...] | None] = Option(
        (),
        "MODULES",
        "Import these MODULES once too, before new processes are forked. none forks nothing.",
        parse=modules,
    )
    ci_restart_on_failure = switch("Give a device a fresh worker after a failure.")

    _long_runs = Heading("get through a long run")
    ci_timeout = Option(
        0.0,
        "SECONDS",
        "Kill a case that runs longer, and all that it started (default: no limit).",
        parse=duration,
    )
    ci_retries = Option(
        0,
        "N",
        "Run a failed case up to N more times, in a fresh process on another device.",
        parse=count,
    )
    ci_quarantine: Option[Path | None] = Option(
        None,
        "FILE",
        "Run and record the cases listed in FILE, but let none of them fail the run.",
        "file",
    )
    ci_resume = switch("Run only the cases that have no good row in the result file yet.")
    ci_job_ignore: Option[tuple[str, ...]] = Option(
        (),
        "NAMES",
        "Take runs for the same job although these options, variables or packages differ. "
        "* is a wildcard.",
        parse=names,
        passive=True,
    )
    ci_deadline = Option(
        0.0, "TIME", "End the run in good order after TIME, such as 90m or 1h30m.", parse=duration
    )
    ci_logs: Option[Path | None] = Option(
        None, "DIR", "Write each attempt's output to a file in DIR.", "path"
    )
    ci_logs_keep = Option(
        "failed",
        "WHICH",
        "Keep the logs of failed attempts (default), or all.",
        parse=one_of("failed", "all"),
        passive=True,
    )
    ci_progress: Option[float | None] = Option(
        None,
        "SECONDS",
        "Print what is running this often (default: 60 if CI is set). 0 shows no progress.",
        parse=duration,
        passive=True,
    )

    _goldens = Heading("compare watchpoint hits with goldens")
    golden_watchpoints: Option[Path | bool] = Option(
        False,
        "PATH",
        "Report on all goldens. PATH is the golden folder, or one golden.",
        "switch or path",
    )
    golden_actual: Option[Path | None] = Option(
        None, "PATH", "Compare each golden with its output in PATH, as a case of its own.", "path"
    )
    golden_update = switch("Write goldens that are missing or differ.")
    golden_per_env_type = switch(
        "With --golden-update, write to golden/<Env Type>/ and keep the shared golden."
    )
    golden_rtol: Option[float | None] = Option(
        None,
        "NUMBER",
        "Allow actual_value this relative error (default: 1e-6, or a fingerprint's own).",
        parse=number,
        passive=True,
    )
    golden_atol: Option[float | None] = Option(
        None,
        "NUMBER",
        "Allow actual_value this absolute error (default: 0).",
        parse=number,
        passive=True,
    )

    def __init__(self) -> None:
        self.given: set[str] = set()
        """The keys that were set anywhere, but for switches that were set to false."""
        self.from_command_line: set[str] = set()
        """The keys whose values win over hooks."""
        self.mistake: str | None = None
        """What is wrong with the first bad value. It is raised once the run is on record."""
        self.parent: Mapping[str, Any] | None = None
        """If a test of another run started this pytest: the files and locks of that run."""
        self.in_worker = False
        self.in_fresh_process = False

    @property
    def active(self) -> bool:
        return bool(self.given - _PASSIVE or self.mistake)

    @property
    def manages_run(self) -> bool:
        """Whether any ``--ci-*`` feature is on."""
        return any(key.startswith("ci_") for key in self.given - _PASSIVE)

    @property
    def measures_memory(self) -> bool:
        return not self.given.isdisjoint({"ci_share", "ci_device_memory"})

    @property
    def shares_devices(self) -> bool:
        """Whether the planner must know of memory, or of workers without a device."""
        return bool(self.measures_memory or self.ci_cpu_workers)

    @property
    def is_csv_in_history(self) -> bool:
        return bool(self.ci_csv and any(map(self.ci_csv.is_relative_to, self.ci_history)))

    def for_children(self) -> dict[str, str]:
        """The variable that tells a pytest started by a test what it must leave alone."""
        parent = self.parent or {}
        files = list(parent.get("files", ()))
        if self.ci_csv:
            files.append(os.path.realpath(self.ci_csv))
        locks = parent.get("locks") or self.ci_lock_devices
        return {PARENT_VARIABLE: json.dumps({"files": files, "locks": locks})}

    def portable(self, rootdir: Path) -> dict[str, Any]:
        """The values for a worker.

        It may be on another host, so paths start at the rootdir where they can.
        """

        def relative(value: object) -> object:
            if isinstance(value, Path):
                path = value.relative_to(rootdir) if value.is_relative_to(rootdir) else value
                return _PortablePath(path)
            return tuple(map(relative, value)) if isinstance(value, tuple) else value

        return {key: relative(value) for key, value in vars(self).items()}


class _PortablePath(str):
    """A path on its way to a worker, which joins it to its own rootdir."""


OPTIONS: tuple[Option[Any], ...] = tuple(
    field for field in vars(Settings).values() if isinstance(field, Option)
)
_PASSIVE = frozenset(option.key for option in OPTIONS if option.passive)
_KEY = pytest.StashKey[Settings]()


def declare_options(parser: pytest.Parser) -> None:
    for name, field in vars(Settings).items():
        if isinstance(field, Heading):
            group = parser.getgroup(f"ciresults{name}", f"ciresults: {field.task}")
        elif isinstance(field, Option):
            field.declare(parser, group)


def settings_of(config: pytest.Config) -> Settings:
    if _KEY not in config.stash:
        config.stash[_KEY] = _read(config)
    return config.stash[_KEY]


def adopt_settings(config: pytest.Config, portable: Mapping[str, Any], is_fresh: bool) -> None:
    """In a worker, the controller's settings count, not its own reading of the command line."""

    def absolute(value: object) -> object:
        if isinstance(value, _PortablePath):
            return config.rootpath / value
        return tuple(map(absolute, value)) if isinstance(value, tuple) else value

    settings = Settings()
    vars(settings).update({key: absolute(value) for key, value in portable.items()})
    settings.in_worker = True
    settings.in_fresh_process = is_fresh
    config.stash[_KEY] = settings


def _read(config: pytest.Config) -> Settings:
    """The command line wins over the ini file.

    A pytest that a test started inherits only passive options, from PYTEST_ADDOPTS or from the
    ini file. Any other option counts there only if its own command line has it.
    """
    settings = Settings()
    nested = PARENT_VARIABLE in os.environ
    all_arguments = config.known_args_namespace
    own_arguments = all_arguments
    if nested:
        from ..compat.pytest import own_command_line

        own_arguments = own_command_line(config)
        settings.parent = json.loads(os.environ[PARENT_VARIABLE])
    own_ini_keys = {entry.partition("=")[0] for entry in own_arguments.override_ini or ()}
    for option in OPTIONS:
        may_inherit = not nested or option.passive
        arguments = all_arguments if may_inherit else own_arguments
        given = getattr(arguments, option.key, None)
        if given is None and not nested:  # a plugin named in conftest.py misses the early parse
            given = getattr(config.option, option.key, None)
        if given is not None:
            settings.from_command_line.add(option.key)
            base = config.invocation_params.dir
            _take(settings, config, option, given, name=option.flag, base=base)
        elif may_inherit or option.key in own_ini_keys:
            _take_from_ini(settings, config, option)
    return settings


def _take_from_ini(settings: Settings, config: pytest.Config, option: Option[Any]) -> None:
    try:
        given = _ini_value(config, option)
    except (TypeError, ValueError) as error:
        _note_mistake(settings, f"{option.key}: {error}")
        return
    if given not in (None, "", []):
        base = config.inipath.parent if config.inipath else config.invocation_params.dir
        _take(settings, config, option, given, name=option.key, base=base)


def _take(
    settings: Settings,
    config: pytest.Config,
    option: Option[Any],
    given: object,
    *,
    name: str,
    base: Path,
) -> None:
    """Set an option from what the user gave as ``name``. Relative paths start at ``base``."""
    try:
        value = option.convert(given, base)
    except (TypeError, ValueError) as error:
        _note_mistake(settings, f"{name}={given}: {error}")
        return
    if isinstance(value, Path) and _has_hidden_the_ini_file(config, option, value):
        _note_mistake(
            settings,
            f"{option.flag} {given}: pytest took the path for a test path, "
            f"and so missed its ini file; write {option.flag}={given}",
        )
    setattr(settings, option.key, value)
    if value is not False:
        settings.given.add(option.key)


def _note_mistake(settings: Settings, mistake: str) -> None:
    if settings.mistake is None:
        settings.mistake = mistake


def _has_hidden_the_ini_file(config: pytest.Config, option: Option[Any], path: Path) -> bool:
    """Whether ``--flag PATH``, written with a space, has made pytest look in the wrong folder.

    pytest chooses its rootdir before it knows our options, by every argument that is an existing
    path.
    """
    call = config.invocation_params
    if config.inipath or option.flag not in call.args:
        return False
    if not path.exists() or path.is_relative_to(call.dir):
        return False
    ini_names = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini")
    return any((call.dir / name).exists() for name in ini_names)


def _ini_value(config: pytest.Config, option: Option[Any]) -> Any:
    value = config.getini(option.key)
    return value if option.is_switch or option.kind == "paths" or value is None else str(value)
