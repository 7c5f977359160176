"""How long cases usually take, and how much work has not begun."""

from __future__ import annotations

from collections.abc import Sequence

from .estimates import Timings, by_other_name
from .jobs import Fixture, Job


class Forecast:
    def __init__(
        self,
        nodeids: Sequence[str],
        jobs: Sequence[Job],
        fixtures: Sequence[Fixture],
        timings: Timings,
        devices: int,
    ) -> None:
        """``devices`` is how many a case gets that asks for all."""
        self._nodeids, self._jobs, self._fixtures, self._known = (
            nodeids,
            jobs,
            fixtures,
            timings.cases,
        )
        self._devices = devices
        self._begun: set[int] = set()

    def begin(self, case: int) -> float | None:
        """Returns the case's usual seconds, if it has been timed itself. It may have to set up all its fixtures."""
        self._begun.add(case)
        job, nodeid = self._jobs[case], self._nodeids[case]
        if job.seconds is None or (
            nodeid not in self._known and by_other_name(nodeid, self._known) is None
        ):
            return None
        return self.expected(case)

    def expected(self, case: int) -> float:
        job = self._jobs[case]
        return (job.seconds or 0.0) + sum(
            [self._fixtures[each].seconds or 0.0 for each in job.fixtures]
        )

    def unbegun(self) -> tuple[float, float] | None:
        """The device-seconds of all cases that have not begun, and the seconds of the longest. None without timings."""
        if not self._jobs or self._jobs[0].seconds is None:
            return None
        left = [job for case, job in enumerate(self._jobs) if case not in self._begun]
        work = sum((job.seconds or 0.0) * job.width(self._devices) for job in left)
        work += sum(
            self._fixtures[each].seconds or 0.0
            for each in {each for job in left for each in job.fixtures}
        )
        return work, max((job.seconds or 0.0 for job in left), default=0.0)
