"""Every option, once: its flag, its ini key, its help, and how its text becomes a value."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Any, Callable, Literal, NamedTuple

import pytest

PLATFORMS = ("auto", "cuda", "ascend", "ascend-id", "rocm", "xpu", "cpu")
MAX_SHARDS = 10_000


def _platform(text: str) -> str:
    if text not in PLATFORMS:
        raise ValueError(f"choose one of {', '.join(PLATFORMS)}")
    return text


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError("give a number that is 0 or more")
    return number


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise ValueError(f"give PART/PARTS, such as 2/4, with PART from 1 to PARTS and PARTS up to {MAX_SHARDS}")
    return int(match[1]), int(match[2])


class Option(NamedTuple):
    flag: str
    metavar: str | None
    help: str
    kind: Literal["switch", "value", "path", "paths", "switch or path"] = "value"
    parse: Callable[[str], object] = str

    @property
    def key(self) -> str:
        """The ini key, and the field of ``Settings``."""
        return self.flag[2:].replace("-", "_")


# fmt: off
OPTIONS = (
    Option("--ci-csv", "PATH", "Write one row per case to PATH, and a journal beside it.", "path"),
    Option("--ci-csv-append", None, "Add to the result file, which other pytest calls may share.", "switch"),
    Option("--ci-label", "TEXT", "Name this run, such as the leg of a CI matrix."),
    Option("--ci-env-ip", "ADDRESS", "Record ADDRESS as Environment IP (default: the host's own)."),
    Option("--ci-env-type", "TEXT", "Record TEXT as Env Type (default: detected, such as CPU_X86_DEBIAN)."),
    Option("--ci-github", None, "Write GitHub's step summary, annotations and step outputs.", "switch"),
    Option("--ci-devices", "LIST", "Start a worker on each device: 0-7, 0,2,5, UUIDs, or auto."),
    Option("--ci-platform", "NAME", f"Pin devices as on this platform: {', '.join(PLATFORMS)} (default: auto).",
           parse=_platform),
    Option("--ci-history", "PATH", "Take timings from a result file or a folder of them. Repeatable.",
           "paths"),
    Option("--ci-shard", "PART/PARTS", "Run one of PARTS parts, balanced by --ci-history.", parse=_shard),
    Option("--ci-isolate", None, "Run each case in a fresh process.", "switch"),
    Option("--ci-timeout", "SECONDS", "Kill a case that runs longer, and all that it started (default: no limit).",
           parse=_number),
    Option("--ci-restart-on-failure", None, "Give a device a fresh worker after a failure.", "switch"),
    Option("--ci-skip-unmet", None, "Skip a case that needs more devices than there are.", "switch"),
    Option("--ci-lock-devices", None, "Take turns on each device with other runs on its host.", "switch"),
    Option("--ci-lock-dir", "PATH", "Keep device locks in PATH (default: /tmp/ciresults-locks).", "path"),
    Option("--golden-watchpoints", "PATH", "Report on all goldens. PATH is the golden folder, or one golden.",
           "switch or path"),
    Option("--golden-actual", "PATH", "Compare each golden with its output in PATH, as a case of its own.",
           "path"),
    Option("--golden-update", None, "Write goldens that are missing or differ.", "switch"),
    Option("--golden-rtol", "NUMBER", "Allow actual_value this relative error (default: 1e-6).",
           parse=_number),
    Option("--golden-atol", "NUMBER", "Allow actual_value this absolute error (default: 0).", parse=_number),
)
# fmt: on


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("ciresults", "devices, result files and golden watchpoints (ciresults)")
    for option in OPTIONS:
        shape: dict[str, Any] = {"metavar": option.metavar}
        if option.kind == "switch":
            shape = {"action": "store_true"}
        elif option.kind == "paths":
            shape["action"] = "append"
        elif option.kind == "switch or path":
            shape.update(nargs="?", const="true")
        group.addoption(option.flag, dest=option.key, default=None, help=option.help, **shape)
        ini_type: Any = {"switch": "bool", "paths": "linelist"}.get(option.kind, "string")
        parser.addini(option.key, f"Default for {option.flag}.", ini_type, default=None)


def convert(option: Option, given: Any, base: Path) -> object:
    """The value of an option's text. Relative paths start at ``base``. Raises ValueError."""
    if option.kind == "switch":
        return bool(given)
    if option.kind == "paths":
        return tuple(dict.fromkeys(_path(each, base) for each in given))
    if option.kind == "switch or path" and given.lower() in ("true", "false"):
        return bool(given.lower() == "true")
    if option.flag == "--ci-csv" and given.endswith("/"):
        raise ValueError("it is a folder; give the path of a file")
    return option.parse(given) if option.kind == "value" else _path(given, base)


def _path(text: str, base: Path) -> Path:
    if not text:
        raise ValueError("the path is empty; give one, or leave the option out")
    return Path(os.path.abspath(base / os.path.expanduser(text)))
