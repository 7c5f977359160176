"""What a fork server is told, and what it answers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Union

from ..util.environment import Variables


class Order(NamedTuple):
    """What a fork server imports, and in what surroundings."""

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
    """The fork server is importing ``module``."""

    module: str


class Ready(NamedTuple):
    """The fork server has made its imports, and can fork."""

    command: str
    """What execnet must run in place of Python."""
    read: Mapping[str, tuple[str | None, str]]
    """For each environment variable that an import has read: its value then, and the module."""


class Unfit(NamedTuple):
    """Nothing can be forked from the fork server, and it has ended."""

    reason: str


Status = Union[Loading, Ready, Unfit]
