"""The plugin's part of the terminal summary."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..results.records import Case
from ..util.text import counted, natural_order

if TYPE_CHECKING:
    from _pytest.terminal import TerminalReporter


class Tally:
    def __init__(self, csv_path: Path | None) -> None:
        self._csv_path = csv_path
        self._work: dict[tuple[str, tuple[str, ...]], list[float]] = {}
        self.remarks: list[str] = []
        """What went wrong with the run itself."""

    def add(self, case: Case) -> None:
        work = self._work.get((case.ip, case.devices))
        if work is None:
            work = self._work[case.ip, case.devices] = [0, 0.0]
        work[0] += 1
        work[1] += case.seconds

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        lines = self._device_lines()
        if self._csv_path:
            lines.append(f"results: {self._csv_path}")
        if lines or self.remarks:
            terminalreporter.write_sep("-", "ciresults")
        for line in lines:
            terminalreporter.write_line(line)
        for remark in self.remarks:
            terminalreporter.write_line(remark, red=True)

    def _device_lines(self) -> list[str]:
        several_hosts = len({ip for ip, _ in self._work}) > 1
        totals: dict[str, tuple[int, float]] = {}
        for (ip, devices), (count, seconds) in self._work.items():
            for device in devices:
                name = f"{ip} device {device}" if several_hosts else f"device {device}"
                before = totals.get(name, (0, 0.0))
                totals[name] = (before[0] + int(count), before[1] + seconds)
        if len(totals) < 2:
            return []
        return [
            f"{name}: {counted(totals[name][0], 'case')}, busy {totals[name][1]:.1f} s"
            for name in sorted(totals, key=natural_order)
        ]
