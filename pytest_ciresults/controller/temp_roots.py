"""xdist gives a proxy's workers folders in the controller's ``basetemp``, on whatever host."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pytest

from ..compat.pytest import base_temp_of, new_base_temp
from ..util.errors import CiResultsError
from ..util.threads import side_by_side

if TYPE_CHECKING:
    from .hosts import HostLink


def temp_roots_for(config: pytest.Config, hosts: Sequence[HostLink]) -> dict[HostLink, str]:
    """A folder of this run on each host that does not see the controller's."""
    base_temp = base_temp_of(config) if hosts else None
    if base_temp is None:
        return {}
    given = base_temp if config.option.basetemp else None
    # A host may have another run's folder of the same name.
    with tempfile.NamedTemporaryFile(dir=base_temp) as sign:
        answers = side_by_side(lambda host: host.call(_own_root, sign.name, given), hosts)
    roots = {}
    for host, answer in zip(hosts, answers):
        if isinstance(answer, Exception):
            raise CiResultsError(f"on {host.facts.name}: {answer}")
        if answer:
            roots[host] = answer
    return roots


def _own_root(sign: str, given: str | None) -> str | None:
    """In the host agent, which keeps the folder from pytest's clean-up for as long as it lives."""
    if os.path.exists(sign):
        return None
    try:
        if given:  # it is not emptied, as a slow file server may only not show the sign yet
            os.makedirs(given, exist_ok=True)
        return given or new_base_temp()
    except OSError as error:
        raise CiResultsError(f"cannot make a temp folder ({error}); check --basetemp") from error
