"""The plugin's part of the terminal summary."""

from __future__ import annotations

from collections import Counter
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
        self._narrow_skips: Counter[tuple[str, int]] = Counter()
        """Skipped cases, by host address and the number of devices that they saw."""
        self.pool_sizes: dict[str, int] = {}
        """By host address. Empty where nothing is pinned, or where ``--ci-widen`` sees to skips."""
        self.remarks: list[str] = []
        """What went wrong with the run itself."""
        self.advice: list[str] = []

    def add(self, case: Case) -> None:
        for device, seconds in case.seconds_by_device().items():
            count, busy = self._work.get(device, (0, 0.0))
            self._work[device] = count + 1, busy + seconds
        if case.result == "skip":
            self._narrow_skips[case.ip, len(case.devices)] += 1

    def _skip_lines(self) -> list[str]:
        sizes = {ip: size for ip, size in self.pool_sizes.items() if size > 1}
        count = sum(self._narrow_skips[ip, 1] for ip in sizes)
        advice = "--ci-widen runs those that need more with all of them"
        return [f"{counted(count, 'skipped case')} saw 1 of {max(sizes.values())} devices; {advice}"] if count else []

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        lines = self._device_lines() if len(self._work) > 1 else []
        lines += [*self._skip_lines(), *self.advice]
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
