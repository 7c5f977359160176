"""The progress line of ``ciresults explain``."""

from __future__ import annotations

import shutil
import sys

from ..util.text import one_line


class Progress:
    """On a terminal it is one line, which changes. A log gets a line for each stage."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._shown = ""

    def show(self, stage: str, details: str) -> None:
        text = one_line(f"{stage} ({details})" if self._is_terminal else stage)
        if text == self._shown:
            return
        self._shown = text
        if self._is_terminal:
            width = shutil.get_terminal_size().columns - 1
            self._write(f"\r{text[-width:]}\x1b[K")
        else:
            self._write(f"{text}\n")

    def clear(self) -> None:
        if self._is_terminal and self._shown:
            self._write("\r\x1b[K")
        self._shown = ""

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
