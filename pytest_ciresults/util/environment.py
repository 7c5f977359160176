"""Changing environment variables for a while."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Callable, Optional

Variables = Mapping[str, Optional[str]]
"""A value of None removes the variable."""


def set_variables(values: Variables) -> Callable[[], None]:
    """Returns a function that undoes the change."""
    before = {name: os.environ.get(name) for name in values}
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value

    def undo() -> None:
        set_variables(before)

    return undo
