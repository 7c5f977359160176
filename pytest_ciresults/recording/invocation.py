"""What a command must repeat of this run, for one of its cases to run in the same way."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

import pytest

from ..compat.pytest import options_in
from ..config.settings import settings_of
from ..results.records import WITHHELD, Invocation
from ..util.secrets import is_secret, masked, secret_values
from ..util.text import storable
from .inputs import can_change_a_verdict

LONGEST_VALUE = 300

_SELECTORS = ("-k", "-m")
_GOLDEN_OPTIONS = ("--golden-watchpoints", "--golden-rtol", "--golden-atol")
# Beside the names that mark a variable as a secret.
_MAY_BE_A_SECRET = re.compile(r"(^|[-_])(pwd?|login|user(name)?|cookies?|headers?|dsn|bearer)\b")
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
    named_values = [(flag, value), *re.findall(r"([\w-]+)\s*[=:]\s*(.+?)(?=,|$)", value)]
    is_doubtful = (
        len(value) > LONGEST_VALUE
        or masked(value, secret_values()) != value
        or _LOOKS_RANDOM.search(value)
        or any(_is_named_like_a_secret(name, own) for name, own in named_values)
    )
    return WITHHELD if is_doubtful else storable(value)


def _is_named_like_a_secret(name: str, value: str) -> bool:
    if _MAY_BE_A_SECRET.search(name.lower()):
        return True
    # A short or numeric password is one all the same.
    return is_secret(name.strip("-").replace("-", "_"), f"secret {value}")
