"""Which options count in this process: its own, its controller's, or only its command line's."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from .options import OPTIONS, Option, convert

# Set by a run for everything that its tests start.
PARENT_VARIABLE = "PYTEST_CIRESULTS_PARENT"
# Set by a controller for its workers, which take it out again.
SETTINGS_VARIABLE = "PYTEST_CIRESULTS_SETTINGS"

# These describe the suite or the machine and switch nothing on, so a pytest started by a test keeps them.
_PASSIVE = frozenset({"ci_env_ip", "ci_env_type", "ci_platform", "ci_lock_dir", "golden_rtol", "golden_atol"})


class Settings(NamedTuple):
    ci_csv: Path | None = None
    ci_csv_append: bool = False
    ci_label: str | None = None
    ci_env_ip: str | None = None
    ci_env_type: str | None = None
    ci_github: bool = False
    ci_devices: str | None = None
    ci_platform: str = "auto"
    ci_history: tuple[Path, ...] = ()
    ci_shard: tuple[int, int] | None = None
    ci_isolate: bool = False
    ci_timeout: float = 0.0
    ci_restart_on_failure: bool = False
    ci_skip_unmet: bool = False
    ci_lock_devices: bool = False
    ci_lock_dir: Path = Path("/tmp/ciresults-locks")
    golden_watchpoints: Path | bool = False
    golden_actual: Path | None = None
    golden_update: bool = False
    golden_rtol: float = 1e-6
    golden_atol: float = 0.0

    given: frozenset[str] = frozenset()
    """The keys that were set anywhere."""
    from_command_line: frozenset[str] = frozenset()
    """The keys that win over hooks."""
    in_worker: bool = False
    parent: Mapping[str, Any] | None = None
    """What the run whose test started this one says of itself."""

    @property
    def active(self) -> bool:
        return bool(self.given - _PASSIVE)

    @property
    def manages_run(self) -> bool:
        """Whether any ``--ci-*`` feature is on."""
        return any(key.startswith("ci_") for key in self.given - _PASSIVE)


_KEY = pytest.StashKey[Settings]()


def settings_of(config: pytest.Config) -> Settings:
    if _KEY not in config.stash:
        sent = os.environ.pop(SETTINGS_VARIABLE, None)
        config.stash[_KEY] = _receive(sent, config.rootpath) if sent else _read(config)
    return config.stash[_KEY]


def _read(config: pytest.Config) -> Settings:
    nested = PARENT_VARIABLE in os.environ
    everything = config.known_args_namespace
    own = _own_command_line(config) if nested else everything
    own_ini_keys = {entry.partition("=")[0] for entry in own.override_ini or ()}
    values: dict[str, Any] = {}
    from_command_line = set()
    for option in OPTIONS:
        may_inherit = not nested or option.key in _PASSIVE
        given = getattr(everything if may_inherit else own, option.key, None)
        if given is None and not nested:  # a plugin named in conftest.py misses the early parse
            given = getattr(config.option, option.key, None)
        if given is not None:
            from_command_line.add(option.key)
            values[option.key] = _checked(option, option.flag, given, config.invocation_params.dir)
        elif may_inherit or option.key in own_ini_keys:
            given = _ini_value(config, option)
            if given:
                base = config.inipath.parent if config.inipath else config.invocation_params.dir
                values[option.key] = _checked(option, option.key, given, base)
    return Settings(
        **values,
        given=frozenset(key for key, value in values.items() if value is not False),
        from_command_line=frozenset(from_command_line),
        parent=json.loads(os.environ[PARENT_VARIABLE]) if nested else None,
    )


def _own_command_line(config: pytest.Config) -> argparse.Namespace:
    from ..internals import parser_of

    return parser_of(config).parse_known_args([str(each) for each in config.invocation_params.args])


def _ini_value(config: pytest.Config, option: Option) -> Any:
    try:
        value = config.getini(option.key)
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"{option.key}: {error}") from error
    return value if option.kind in ("switch", "paths") or value is None else str(value)


def _checked(option: Option, name: str, given: Any, base: Path) -> object:
    try:
        return convert(option, given, base)
    except ValueError as error:
        raise pytest.UsageError(f"{name}={given}: {error}") from error


def for_workers(settings: Settings, rootdir: Path) -> dict[str, str]:
    """The variables that give a worker, which may be on another host, its controller's settings."""

    def encode(value: object) -> object:
        if isinstance(value, Path):
            return {"path": str(value.relative_to(rootdir) if value.is_relative_to(rootdir) else value)}
        assert isinstance(value, frozenset)
        return {"set": sorted(value)}

    return {
        SETTINGS_VARIABLE: json.dumps(settings._asdict(), default=encode),
        **for_children(settings),
    }


def for_children(settings: Settings) -> dict[str, str]:
    """The variable that tells a pytest started by a test what it must leave alone."""
    above = settings.parent or {}
    told = {
        "files": [*above.get("files", ()), *([os.path.realpath(settings.ci_csv)] if settings.ci_csv else ())],
        "locks": above.get("locks") or settings.ci_lock_devices,
    }
    return {PARENT_VARIABLE: json.dumps(told)}


def _receive(text: str, rootdir: Path) -> Settings:
    def decode(fields: dict[str, Any]) -> object:
        if fields.keys() == {"path"}:
            return rootdir / fields["path"]
        if fields.keys() == {"set"}:
            return frozenset(fields["set"])
        return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

    return Settings(**json.loads(text, object_hook=decode))._replace(in_worker=True)
