"""Signs of life: a live status on a terminal, plain lines in a CI log, and a pulse in the journal."""

from __future__ import annotations

import os
import shutil
from collections.abc import Generator
from typing import TYPE_CHECKING, Callable

import pytest

from ..compat.pytest import before_each_write
from ..config.settings import settings_of
from ..reports.progress import Progress, age_of, progress_lines
from ..results.liveness import PULSE_EVERY
from ..results.records import Case, Pulse
from ..util.clock import now, wall_time
from .terminal import say

if TYPE_CHECKING:
    from ..planning.forecast import Forecast
    from .dispatcher import Dispatcher

EVERY_IN_CI = 60.0  # seconds
REDRAW_EVERY = 0.5


class ProgressWatch:
    def __init__(
        self,
        config: pytest.Config,
        dispatcher: Dispatcher,
        forecast: Callable[[], Forecast | None],
        by_default: bool,
    ) -> None:
        self._config = config
        self._dispatcher = dispatcher
        self._recorder = dispatcher.record.recorder
        self._forecast = forecast
        self._done = self._failed = 0
        asked = settings_of(config).ci_progress
        in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false") or bool(
            self._recorder.run.ci
        )
        self._print_every = EVERY_IN_CI * (by_default and in_ci) if asked is None else asked
        self._may_draw = by_default and asked is None and not in_ci
        self._live: _LiveStatus | None = None
        self._next_print, self._next_draw, self._next_pulse = (
            now() + self._print_every,
            now() + 2 * REDRAW_EVERY,
            0.0,
        )
        self._pulsed_with_forecast = False
        self._recorder.listeners.append(self._count)

    def _count(self, case: Case) -> None:
        self._done += bool(
            case.name
        )  # a file that was not collected has a row, but is no selected case
        self._failed += case.fails_gate

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        self._live = _LiveStatus.on_terminal(self._config) if self._may_draw else None
        self._dispatcher.fleet.inbox.tickers.append(self._on_tick)
        try:
            return (yield)
        finally:
            self._dispatcher.fleet.inbox.tickers.remove(self._on_tick)
            if self._live:
                self._live.erase()

    def _on_tick(self) -> None:
        time, files = now(), self._dispatcher.record.files
        if files and (
            time >= self._next_pulse or (self._forecast() and not self._pulsed_with_forecast)
        ):
            self._next_pulse, self._pulsed_with_forecast = (
                time + PULSE_EVERY,
                bool(self._forecast()),
            )
            files.note(files.lines.pulse(Pulse(wall_time(), self._seconds_left())))
        if self._print_every and time >= self._next_print:
            self._next_print = time + self._print_every
            for line in self._lines():
                say(self._config, f"ciresults: {line}")
        if self._live and time >= self._next_draw:
            self._live.draw(self._lines())
            self._next_draw = now() + max(
                REDRAW_EVERY, 100 * (now() - time)
            )  # a huge suite takes longer to add up

    def _lines(self) -> list[str]:
        recorder = self._recorder
        done = self._done + len(recorder.inherited)
        progress = Progress(
            done, recorder.selected, self._failed, self._seconds_left(), recorder.under_way
        )
        return progress_lines(progress, wall_time())

    def _seconds_left(self) -> float | None:
        forecast, time = self._forecast(), wall_time()
        if not (forecast and (unbegun := forecast.unbegun())):
            return None
        work, longest = unbegun
        for start in self._recorder.under_way:
            rest = max((start.usual or 0.0) - age_of(start, time), 0.0)
            work, longest = work + rest * len(start.devices), max(longest, rest)
        # On shared devices, memory decides how many slots are in use.
        return round(
            max(
                work / max(self._dispatcher.fleet.slots.devices, len(self._recorder.under_way)),
                longest,
            ),
            1,
        )


class _LiveStatus:
    """Lines below the cursor, which stays where pytest has left it. They go whenever pytest writes."""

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
        if len(lines) > (most := max(height // 2, 2)):
            lines[most - 1 :] = [f"  and {len(lines) - most + 1} more"]
        column = self._writer.width_of_current_line
        if self._stream and (
            column == 0 or column % width
        ):  # at the right edge, terminals differ in where it is
            # Wrapping is off meanwhile, so that each line takes one row whatever the width of its characters.
            below = "".join(f"\n{line[:width]}" for line in lines)
            self._stream.write(
                f"\x1b[J\x1b[?7l\x1b[2m{below}\x1b[0m\x1b[?7h\x1b[{len(lines)}A\x1b[{column % width + 1}G"
            )
            self._stream.flush()
            self._is_shown = True

    def erase(self) -> None:
        if self._stream and self._is_shown:
            self._is_shown = False
            self._stream.write("\x1b[J")
