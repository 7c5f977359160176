"""Speaking to the user while the run goes on."""

from __future__ import annotations

import pytest


def hides_header(config: pytest.Config) -> bool:
    return bool(config.getoption("verbose", 0) < 0 or config.getoption("no_header", False))


def say(config: pytest.Config, line: str) -> None:
    if terminal := config.pluginmanager.getplugin("terminalreporter"):
        terminal.ensure_newline()
        # Under -q or xdist, pytest does not know that its dots have begun a line.
        if config.get_terminal_writer().width_of_current_line:
            line = f"\n{line}"
        terminal.write_line(line)
        terminal.flush()
    else:
        print(line, flush=True)
