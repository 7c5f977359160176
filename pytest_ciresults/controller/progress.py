"""Signs of life: a live status on a terminal, lines in a CI log, and a pulse in the journal."""

from __future__ import annotations

import os
import shutil
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from ..compat.pytest import before_each_write
from ..config.settings import settings_of
from ..reports.progress import Progress, age_of, progress_lines
from ..results.liveness import PULSE_EVERY
from ..results.records import Pulse
from ..util.clock import now, wall_time
from .terminal import say

if TYPE_CHECKING:
    from ..recording.run_record import RunRecord
    from .state.run import RunState

EVERY_IN_CI = 60.0  # seconds
REDRAW_EVERY = 0.5


class ProgressWatch:
    def __init__(
        self, config: pytest.Config, state: RunState, record: RunRecord, by_default: bool
    ) -> None:
        self._config = config
        self._state = state
        self._files = record.files
        asked = settings_of(config).ci_progress
        in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false") or bool(record.run.ci)
        if asked is not None:
            self._print_every = asked
        else:
            self._print_every = EVERY_IN_CI if by_default and in_ci else 0.0
        self._may_draw = by_default and asked is None and not in_ci
        self._live: _LiveStatus | None = None
        self._is_in_loop = False
        self._next_print = now() + self._print_every
        self._next_draw = now() + 2 * REDRAW_EVERY
        self._next_pulse = 0.0
        self._has_pulsed_with_forecast = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if self._may_draw:
            self._live = _LiveStatus.on_terminal(self._config)
        self._is_in_loop = True
        try:
            return (yield)
        finally:
            self._is_in_loop = False
            if self._live:
                self._live.erase()

    def tick(self) -> None:
        if not self._is_in_loop:
            return
        time = now()
        has_forecast = self._state.forecast is not None
        is_first_forecast = has_forecast and not self._has_pulsed_with_forecast
        if self._files and (time >= self._next_pulse or is_first_forecast):
            self._next_pulse = time + PULSE_EVERY
            self._has_pulsed_with_forecast = has_forecast
            self._files.note(self._files.lines.pulse(Pulse(wall_time(), self._seconds_left())))
        if self._print_every and time >= self._next_print:
            self._next_print = time + self._print_every
            for line in self._lines():
                say(self._config, f"ciresults: {line}")
        if self._live and time >= self._next_draw:
            self._live.draw(self._lines())
            # A huge suite takes longer to add up, and drawing may have a hundredth of the time.
            self._next_draw = now() + max(REDRAW_EVERY, 100 * (now() - time))

    def _lines(self) -> list[str]:
        table = self._state.table
        left = self._seconds_left()
        progress = Progress(table.done, table.selected, table.failed, left, table.running)
        return progress_lines(progress, wall_time())

    def _seconds_left(self) -> float | None:
        forecast = self._state.forecast
        unbegun = forecast.unbegun(self._state.table) if forecast else None
        if unbegun is None:
            return None
        work, longest = unbegun
        running = self._state.table.running
        for start in running:
            rest = max((start.usual or 0.0) - age_of(start, wall_time()), 0.0)
            work += rest * len(start.devices)
            longest = max(longest, rest)
        # On shared devices, memory decides how many slots are in use.
        side_by_side = max(self._state.setup.devices, len(running))
        return round(max(work / side_by_side, longest), 1)


class _LiveStatus:
    """Lines below the cursor, which stays where pytest has left it. They go when pytest writes."""

    _ERASE_BELOW = "\x1b[J"
    _WRAP_OFF = "\x1b[?7l"
    _WRAP_ON = "\x1b[?7h"
    _DIM = "\x1b[2m"
    _NORMAL = "\x1b[0m"

    def __init__(self, config: pytest.Config) -> None:
        self._writer = config.get_terminal_writer()
        self._is_shown = False
        self._stream = before_each_write(config, self.erase)

    @classmethod
    def on_terminal(cls, config: pytest.Config) -> _LiveStatus | None:
        """With -s, the workers write to the terminal themselves."""
        terminal = config.pluginmanager.getplugin("terminalreporter")
        is_ours = terminal and terminal.isatty and config.getoption("capture", "no") != "no"
        return cls(config) if is_ours and os.environ.get("TERM", "dumb") != "dumb" else None

    def draw(self, lines: list[str]) -> None:
        width, height = shutil.get_terminal_size()
        most = max(height // 2, 2)
        if len(lines) > most:
            shown = lines[: most - 1]
            lines = [*shown, f"  and {len(lines) - len(shown)} more"]
        written = self._writer.width_of_current_line
        column = written % width
        is_at_right_edge = written > 0 and column == 0  # terminals differ in where the cursor is
        if not self._stream or is_at_right_edge:
            return
        below = "".join(f"\n{line[:width]}" for line in lines)
        # Wrapping is off meanwhile, so that each line takes one row however wide its characters.
        status = f"{self._WRAP_OFF}{self._DIM}{below}{self._NORMAL}{self._WRAP_ON}"
        cursor_back = f"\x1b[{len(lines)}A\x1b[{column + 1}G"
        self._stream.write(f"{self._ERASE_BELOW}{status}{cursor_back}")
        self._stream.flush()
        self._is_shown = True

    def erase(self) -> None:
        if self._stream and self._is_shown:
            self._is_shown = False
            self._stream.write(self._ERASE_BELOW)
