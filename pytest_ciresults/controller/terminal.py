"""Speaking to the user while the run goes on."""

from __future__ import annotations

import pytest


def say(config: pytest.Config, line: str) -> None:
    if terminal := config.pluginmanager.getplugin("terminalreporter"):
        terminal.write_line(line)
        terminal.flush()
    else:
        print(line, flush=True)
