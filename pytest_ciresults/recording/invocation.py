"""What a command must repeat of this run, for one of its cases to run in the same way."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence

import pytest

from ..compat.pytest import options_in
from ..config.settings import settings_of
from ..results.records import WITHHELD, Invocation
from ..util.secrets import masked, secret_values
from ..util.text import storable
from .inputs import can_change_a_verdict

LONGEST_VALUE = 300

_SELECTORS = ("-k", "-m")
_NAMING = (*_SELECTORS, "-p", "--pythonwarnings")  # their values only name things in the code
_GOLDEN_OPTIONS = ("--golden-watchpoints", "--golden-rtol", "--golden-atol")
_HINTS_AT_A_SECRET = re.compile(
    r"key|auth|pass|token(?!s|iz)|secret|cred|cookie|header|bearer|login|user|dsn"
    r"|(?<![a-z])(pwd?|pat|sig)(?![a-z])",
    re.I,
)
_HAS_PARTS = re.compile(r"[\s=:]")
_HAS_ACCESS_DATA = re.compile(r":\S*@|://\S*\?")  # a login before a host, or the query of a URL
_LOOKS_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{20}")


def invocation_of(config: pytest.Config, environ: Mapping[str, str]) -> Invocation:
    """``environ`` is as pytest got it. The ini file's options are in the checkout already."""
    call = config.invocation_params
    words = [*shlex.split(environ.get("PYTEST_ADDOPTS", "")), *map(str, call.args)]
    options = list(_options(config, words))
    # pytest-randomly has drawn one by now, where none was given.
    if isinstance(seed := config.getoption("randomly_seed", None), int):
        options.append((f"--randomly-seed={seed}",))
    hash_seed = environ.get("PYTHONHASHSEED", "")
    return Invocation(
        options=tuple(dict.fromkeys(options)),
        directory=storable(os.path.relpath(call.dir, config.rootpath)),
        hash_seed=int(hash_seed) if hash_seed.isascii() and hash_seed.isdigit() else None,
        as_module=sys.modules["__main__"].__package__ == "pytest",
    )


def _options(config: pytest.Config, words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    # A case that the ini file's -m deselects runs only if the command line's is repeated.
    overridden = {word[:2] for word in config.getini("addopts")}.intersection(_SELECTORS)
    ignored = settings_of(config).ci_job_ignore
    for flag, values in options_in(config, words):
        name = values[0].partition("=")[0] if flag == "--override-ini" else flag
        if flag == "--randomly-seed":
            continue
        if flag in (*overridden, *_GOLDEN_OPTIONS) or can_change_a_verdict(name, ignored):
            yield _words_of(flag, [_keepable(config, flag, value) for value in values])


def _words_of(flag: str, values: Sequence[str]) -> tuple[str, ...]:
    """With a space before its value, pytest could take a long option's for a path."""
    if flag.startswith("--") and len(values) == 1:
        return (f"{flag}={values[0]}",)
    return (flag, *values)


def _keepable(config: pytest.Config, flag: str, value: str) -> str:
    """To withhold a harmless value costs the user a moment, so any doubt is enough."""
    # Another machine has the checkout in another folder.
    value = value.replace(f"{config.invocation_params.dir}{os.sep}", "")
    is_doubtful = (
        len(value) > LONGEST_VALUE
        or masked(value, secret_values()) != value
        or _LOOKS_RANDOM.search(value)
        or _HAS_ACCESS_DATA.search(value)
        or _HINTS_AT_A_SECRET.search(flag)
        or (flag not in _NAMING and _HAS_PARTS.search(value) and _HINTS_AT_A_SECRET.search(value))
    )
    return WITHHELD if is_doubtful else storable(value)
