"""The plugin's part of the terminal summary."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..results.records import Case, Host, Run
from ..util.amounts import in_binary_units
from ..util.text import counted, natural_order, one_line

if TYPE_CHECKING:
    import pytest
    from _pytest.terminal import TerminalReporter

MOST_CASES = 20


class Tally:
    def __init__(self, run: Run, csv_path: Path | None, home: Path) -> None:
        """The paths of logs start at ``home``."""
        self.run = run
        self._csv_path = csv_path
        self.hosts: set[Host] = set()
        self._inherited: Sequence[Case] = ()
        self._home = home
        self._notable: list[Case] = []
        self._measured: list[Case] = []
        self._work: dict[tuple[str, str], list[float]] = {}
        """The seconds of its cases, by host address and device."""
        self.may_overlap = False
        """Whether a device has several workers."""
        self._all: list[Case] = []
        self._narrow_skips: Counter[tuple[str, int]] = Counter()
        """Skipped cases, by host address and the number of devices that they saw."""
        self.pool_sizes: dict[str, int] = {}
        """By host address. Empty where nothing is pinned, or where skipped cases get all."""
        self.remarks: list[str] = []
        """What went wrong with the run itself."""
        self.advice: list[str] = []

    def inherit(self, resumed: Run) -> None:
        self.hosts.update(resumed.hosts)
        self._inherited = resumed.cases

    def add(self, case: Case) -> None:
        for device, seconds in case.seconds_by_device().items():
            self._work.setdefault(device, []).append(seconds)
        if self.may_overlap:
            self._all.append(case)
        if case.quarantined or case.failed or len(case.attempts) > 1:
            self._notable.append(case)
        if case.peak_memory is not None:
            self._measured.append(case)
        if case.result == "skip":
            self._narrow_skips[case.ip, len(case.devices)] += 1

    @property
    def interrupted(self) -> int:
        return sum(1 for case in self._notable if case.result == "interrupted")

    def _skip_lines(self) -> list[str]:
        sizes = {ip: size for ip, size in self.pool_sizes.items() if size > 1}
        count = sum(self._narrow_skips[ip, 1] for ip in sizes)
        if not count:
            return []
        seen = f"{counted(count, 'skipped case')} saw 1 of {max(sizes.values())} devices"
        return [f"{seen}; without --ci-no-widen, those that need more get all of them"]

    def pytest_terminal_summary(self, terminalreporter: TerminalReporter) -> None:
        lines = list(map(one_line, self._case_lines(terminalreporter.config)))
        if len(self._work) > 1:
            lines += self._device_lines()
        lines += map(one_line, self._memory_lines())
        lines += self._skip_lines()
        lines += self.advice
        if self._csv_path:
            lines.append(f"results: {self._csv_path}")
        if lines or self.remarks:
            terminalreporter.write_sep("-", "ciresults")
        for line in lines:
            terminalreporter.write_line(line)
        for remark in self.remarks:
            terminalreporter.write_line(remark, red=True)

    def _case_lines(self, config: pytest.Config) -> Iterator[str]:
        cases = [*self._inherited, *self._notable]
        failures = [case for case in cases if case.fails_gate]
        flaky = [case for case in cases if case.flaky and not case.quarantined]
        quarantined = [case for case in cases if case.quarantined]
        for group in (failures, flaky, quarantined):
            for case in group[:MOST_CASES]:
                yield from self._describe(case, config)
            if len(group) > MOST_CASES:
                yield f"... and {len(group) - MOST_CASES} more"

    def _describe(self, case: Case, config: pytest.Config) -> Iterator[str]:
        from ..reports.rerun import explain_command, hosts_of, logs_of, rerun_command

        here = config.invocation_params.dir
        verdict = "flaky" if case.flaky else case.result
        note = " (quarantined)" if case.quarantined else ""
        yield f"{verdict}{note}: {case.test}"
        run = replace(self.run, hosts=tuple(self.hosts))
        if (case.failed or case.flaky) and (hosts := hosts_of(case, run)):
            yield f"  on: {hosts}"
        for path in logs_of(case, str(self._home)):
            yield f"  log: {os.path.relpath(path, here)}"
        if case.failed:
            first = case.first_failure
            if first.strip() and first != case.message:
                yield f"  first failure: {first.strip().splitlines()[0][:200]}"
            yield f"  rerun: {rerun_command(case, run, os.path.relpath(config.rootpath, here))}"
        if self._csv_path and (
            command := explain_command(case, os.path.relpath(self._csv_path, here))
        ):
            yield f"  explain: {command}"

    def _memory_lines(self) -> Iterator[str]:
        hungriest = sorted(self._measured, key=lambda case: -(case.peak_memory or 0))
        if hungriest:
            most = hungriest[0]
            yield f"most memory: {in_binary_units(most.peak_memory or 0)}, {most.test}"
        over_declared = [case for case in hungriest if case.is_over_declared]
        for case in over_declared[:MOST_CASES]:
            peak = in_binary_units(case.peak_memory or 0)
            declared = in_binary_units(case.declared_memory or 0)
            yield f"took {peak}, but declares {declared}: {case.test}"

    def _device_lines(self) -> list[str]:
        busy = {device: sum(seconds) for device, seconds in self._work.items()}
        if self._all:
            from ..reports.capacity import loads_of

            for place, load in loads_of(self._all).items():
                busy[place] = load.busy_seconds(math.inf)
        several_hosts = len({ip for ip, _ in self._work} | {host.ip for host in self.hosts}) > 1
        # A hook may give hosts of one name different addresses.
        names = {host.ip: host.name for host in self.hosts}
        if len(set(names.values())) < len(names):
            names = {}
        lines = []
        for (ip, device), seconds in self._work.items():
            name = f"{names.get(ip, ip)} device {device}" if several_hosts else f"device {device}"
            lines.append(f"{name}: {counted(len(seconds), 'case')}, busy {busy[ip, device]:.1f} s")
        return sorted(lines, key=natural_order)
