"""The controller's part of ``--ci-logs``: how a process died, and the logs of other hosts."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from ..protocol.logs import add_to_log, read_log
from ..util.secrets import masked, secret_values
from .hosts import HostLink
from .postmortem import Postmortem


def tell_of_death(host: HostLink, paths: Iterable[str], postmortem: Postmortem) -> None:
    """The log has the output already."""
    without_output = postmortem._replace(findings=postmortem.findings._replace(output=()))
    text = f"\n---- Ended ----\n{masked(without_output.describe(), secret_values())}\n"
    for path in paths:
        host.run(add_to_log, path, text.encode(errors="backslashreplace"))


def bring_home(host: HostLink, paths: Iterable[str], folder: Path) -> None:
    for path in paths:
        here = str(folder / os.path.basename(path))
        if not os.path.exists(here) and (
            content := host.run(read_log, path)
        ):  # the hosts may share the folder
            add_to_log(here, content)
