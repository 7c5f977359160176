"""What a template is told, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Union

from ..util.environment import Variables


class Order(NamedTuple):
    modules: tuple[str, ...]
    variables: Variables
    """How its environment differs from that of its host."""
    python: str | None
    """The ``python=`` of the workers that it stands for."""
    path: tuple[str, ...]
    """Its ``sys.path``. Empty to keep its own."""
    directory: str | None
    arguments: tuple[str, ...]
    """pytest's, which say what plugins to load."""


class Loading(NamedTuple):
    module: str


class Ready(NamedTuple):
    command: str
    """What execnet must run in place of Python."""
    read: Mapping[str, tuple[str | None, str]]
    """For each environment variable that an import has read: its value then, and the module."""


class Unfit(NamedTuple):
    """Nothing can be forked from the template, and it has ended."""

    reason: str


Status = Union[Loading, Ready, Unfit]
