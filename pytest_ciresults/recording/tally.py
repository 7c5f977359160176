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
        self._work: dict[tuple[str, str], tuple[int, float]] = {}
        """Cases and seconds, by host address and device."""
        self.remarks: list[str] = []
        """What went wrong with the run itself."""

    def add(self, case: Case) -> None:
        for device, seconds in case.seconds_by_device().items():
            count, busy = self._work.get(device, (0, 0.0))
            self._work[device] = count + 1, busy + seconds

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        lines = self._device_lines() if len(self._work) > 1 else []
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
        lines = [
            f"{f'{ip} ' * several_hosts}device {device}: {counted(count, 'case')}, busy {seconds:.1f} s"
            for (ip, device), (count, seconds) in self._work.items()
        ]
        return sorted(lines, key=natural_order)
