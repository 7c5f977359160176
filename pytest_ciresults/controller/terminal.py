"""Speaking to the user while the run goes on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import pytest

from ..util.text import some_of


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


def for_each_host(lines: Iterable[tuple[str, str]]) -> list[str]:
    """From pairs of a host's name and a text. Hosts with the same text share a line."""
    names_by_text: defaultdict[str, list[str]] = defaultdict(list)
    for name, text in lines:
        names_by_text[text].append(name)
    return [f"{some_of(names)}: {text}" for text, names in names_by_text.items()]
