"""What an option is: a flag, an ini key, a help text, and a way from the user's text to a value."""

from __future__ import annotations

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Generic, Literal, NamedTuple, TypeVar

if TYPE_CHECKING:  # the command line uses the parsers here, and must not load pytest
    import pytest

PLATFORMS = ("auto", "cuda", "ascend", "ascend-id", "rocm", "xpu", "cpu")
MAX_SHARDS = 10_000
MAX_WORKERS = 256
STEPWISE_OPTIONS = ("stepwise", "stepwise_skip", "stepwise_reset")  # pytest's own
ONE_PROCESS_PLUGIN = "ciresults-script"  # an experiment of `ciresults explain` registers it

Kind = Literal["switch", "on by default", "value", "file", "path", "paths", "switch or path"]
T = TypeVar("T")


class Heading(NamedTuple):
    """In ``Settings``, it begins the next group of ``pytest --help``."""

    task: str


class Option(Generic[T]):
    """A field of ``Settings``. The field's name is the ini key and, with dashes, the flag.

    A ``passive`` option describes the suite or the machine and switches nothing on.
    """

    def __init__(
        self,
        default: T,
        metavar: str | None,
        help: str,
        kind: Kind = "value",
        parse: Callable[[str], object] = str,
        passive: bool = False,
    ) -> None:
        self.default = default
        self.metavar = metavar
        self.help = help
        self.kind = kind
        self.parse = parse
        self.passive = passive

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = name
        self.flag = "--" + name.replace("_", "-")

    def __get__(self, settings: object, owner: type) -> T:
        """Only reached for an option that was not given, as a value on the instance comes first."""
        return self.default

    @property
    def is_switch(self) -> bool:
        return self.kind in ("switch", "on by default")

    def declare(self, parser: pytest.Parser, group: pytest.OptionGroup) -> None:
        shape: dict[str, Any] = {"metavar": self.metavar}
        if self.is_switch:
            shape = {"action": "store_true"}
        elif self.kind == "paths":
            shape["action"] = "append"
        elif self.kind == "switch or path":
            shape.update(nargs="?", const="true")
        group.addoption(self.flag, dest=self.key, default=None, help=self.help, **shape)
        if self.kind == "on by default":
            opposite = self.flag.replace("--ci-", "--ci-no-")
            group.addoption(
                opposite,
                dest=self.key,
                default=None,
                action="store_false",
                help=f"Switch {self.flag} off.",
            )
        parser.addini(self.key, f"Default for {self.flag}.", self._ini_type, default=None)

    @property
    def _ini_type(self) -> Literal["bool", "linelist", "string"]:
        if self.is_switch:
            return "bool"
        return "linelist" if self.kind == "paths" else "string"

    def convert(self, given: Any, base: Path) -> object:
        """The value of the user's text. Relative paths start at ``base``. Raises ValueError."""
        if self.is_switch:
            return bool(given)
        if self.kind == "paths":
            return tuple(dict.fromkeys(_path(text, base) for text in given))
        if self.kind == "switch or path" and given.lower() in ("true", "false"):
            return bool(given.lower() == "true")
        if self.kind == "file" and given.endswith("/"):
            raise ValueError("it is a folder; give the path of a file")
        return self.parse(given) if self.kind == "value" else _path(given, base)


def switch(help: str, passive: bool = False) -> Option[bool]:
    return Option(False, None, help, "switch", passive=passive)


def _path(text: str, base: Path) -> Path:
    if not text:
        raise ValueError("the path is empty; give one, or leave the option out")
    return Path(os.path.abspath(base / os.path.expanduser(text)))


def one_of(*choices: str) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if text not in choices:
            raise ValueError(f"choose one of {', '.join(choices)}")
        return text

    return choose


def number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError("give a number that is 0 or more")
    return value


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", text.strip()):
        raise ValueError("give a whole number from 0 to 999")
    return int(text)


def workers(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,3}", text.strip()) and 1 <= int(text) <= MAX_WORKERS):
        raise ValueError(f"give a whole number from 1 to {MAX_WORKERS}")
    return int(text)


def sizes(text: str) -> tuple[int, ...]:
    """In bytes. No device has less than a MiB, so such a size lacks its unit or is a share."""
    from ..util.amounts import amount

    in_bytes = []
    for entry in text.split(","):
        size = amount(entry)
        if size is None or size.bytes < 2**20:
            raise ValueError(
                "give a size with its unit, such as 24GiB, "
                "or one for each device, such as 24GiB,80GiB"
            )
        in_bytes.append(size.bytes)
    return tuple(in_bytes)


def duration(text: str) -> float:
    """In seconds. The one parser of times, for options, markers and the command line."""
    with suppress(ValueError):
        return number(text)
    figure = r"([0-9]{1,9}(?:\.[0-9]+)?)"
    pattern = rf"(?:{figure}h)?(?:{figure}m(?:in)?)?(?:{figure}s)?"
    match = re.fullmatch(pattern, text.replace(" ", "").lower())
    if not (match and match[0]):
        raise ValueError("give a time such as 90m, 1h30m or 5400 (seconds)")
    hours, minutes, seconds = map(float, match.groups(default="0"))
    return hours * 3600 + minutes * 60 + seconds


def modules(text: str) -> tuple[str, ...] | None:
    if text.strip().lower() == "none":
        return None
    given = tuple(dict.fromkeys(names(text)))
    if not given or not all(part.isidentifier() for name in given for part in name.split(".")):
        raise ValueError(
            "give the names of modules as you would import them, such as timm,scipy.stats, or none"
        )
    return given


def names(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^,\s]+", text))


def shard(text: str) -> tuple[int, int]:
    if text.strip() == "auto":
        from .parallel_jobs import own_part

        text = own_part(os.environ)
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise ValueError(
            f"give PART/PARTS, such as 2/4, with PART from 1 to PARTS and PARTS up to {MAX_SHARDS}"
        )
    return int(match[1]), int(match[2])
