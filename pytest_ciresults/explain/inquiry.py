"""Which experiments to make for one failure, and what they prove. It starts no process."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from functools import partial
from typing import TypeVar

from .evidence import Count, is_beyond_luck
from .experiments import Circumstance, Circumstances, Experiment, Observation, Where, describe
from .finding import Finding
from .search import find_all, find_one

Answer = TypeVar("Answer")
Steps = Generator[list[Experiment], list[Observation], Answer]
"""Yields experiments that may run side by side, and is sent what each has shown."""

TRIES_TO_TELL_FLAKY = 12  # from a case that always fails
FEWEST_TRIES_FOR_ALONE = 3  # where the time runs out first
MOSTLY = 0.75  # of its tries; another fault may come first in the rest
TRIES_TO_SEE_IT_AGAIN = 24
MOST_TRIES_TO_CONFIRM = 20
TRIES_FOR_A_QUICK_LOOK = 4
TRIES_WITHOUT_A_SUSPECT = 3
ROUNDS_OF_CIRCUMSTANCES = 3
REPEATS_FOR_A_WEAK_CAUSE = 4  # one that makes the case fail only at times


class Inquiry:
    """The case is tried alone first. While that never fails, the run's circumstances are suspects.

    1. It is tried with the earlier cases of its process, then beside the cases that shared its
       device, and then with both and with the imports of the whole suite.
    2. A set with which it fails is cut down. That set is accused only once tries with it and
       without it differ beyond luck.
    3. As soon as it fails alone, the suspects are cleared. More tries then tell whether it always
       fails, fails on one device, or is flaky.

    Attributes:
        stage: What it is doing, for the progress line.
        _width: How many experiments can run side by side.
        _has_failed_undisturbed: Whether it has failed alone while no other experiment ran. Two
            copies of a case can break each other, as over a port.
        _passes_at_first: How often it has passed alone before any other case had run here.
    """

    def __init__(
        self,
        circumstances: Sequence[Circumstance],
        width: int,
        has_other_devices: bool,
        has_hash_seed: bool,
        has_all_options: bool = True,
    ) -> None:
        self._circumstances = tuple(circumstances)
        self._width = width
        self._has_other_devices = has_other_devices
        self._has_hash_seed = has_hash_seed
        self._has_all_options = has_all_options
        self._has_failed_undisturbed = False
        self._passes_at_first = 0
        self._seeds: dict[str, int | None] = {}
        self.finding = Finding()
        self.stage = "trying it alone"

    def steps(self) -> Steps[None]:
        finding = self.finding
        (first,) = yield from self._try_alone([Where.OWN])
        if first.result == "not run":
            finding.verdict = "not again"
            finding.remarks.append(f"it does not run here: {first.detail}")
            return
        for round_number in range(ROUNDS_OF_CIRCUMSTANCES):
            yield from self._try_circumstances()
            if round_number == 0 and self._is_open:
                yield from self._try_alone_many_times()
        if finding.alone.failed:
            yield from self._judge_by_itself()
        elif self._is_open:
            self._give_up()
        if experiment := finding.experiment:
            yield from self._try_command(experiment)

    def cut_short(self, why: str) -> Finding:
        finding = self.finding
        by_itself = finding.alone + finding.elsewhere
        has_tried_others = finding.elsewhere.tries or not self._has_other_devices
        always_fails = by_itself.failed == by_itself.tries >= FEWEST_TRIES_FOR_ALONE
        if finding.verdict == "undecided" and always_fails and has_tried_others:
            self._conclude_alone()
        finding.remarks.append(f"{why} while {self.stage}")
        return finding

    @property
    def _is_open(self) -> bool:
        return self.finding.verdict == "undecided" and not self.finding.alone.failed

    def _try(self, experiments: list[Experiment]) -> Steps[list[Observation]]:
        observations = yield experiments
        for observation in observations:
            if observation.result == "other failure":
                self.finding.other_failure = self.finding.other_failure or observation.detail
        return observations

    # ---- By itself ----

    def _try_alone(self, places: Sequence[Where]) -> Steps[list[Observation]]:
        finding = self.finding
        observations = yield from self._try([Experiment(where=where) for where in places])
        for where, observation in zip(places, observations):
            (finding.alone if where is Where.OWN else finding.elsewhere).add([observation])
            self._seeds[observation.result] = observation.hash_seed
        self._has_failed_undisturbed |= len(places) == 1 and observations[0].is_same
        if not finding.with_all_of:
            self._passes_at_first = finding.alone.passed
        return observations

    def _one_on_each_device(self, most: int) -> list[Where]:
        others = Where.OTHER if self._has_other_devices else Where.OWN
        return [Where.OWN, *[others] * (min(self._width, most) - 1)]

    def _try_alone_many_times(self) -> Steps[None]:
        self.stage = "waiting for it to fail alone"
        finding = self.finding
        while not finding.alone.failed:
            # Once it has failed elsewhere, only its own device can tell more.
            tries = finding.alone.tries + (
                0 if finding.elsewhere.failed else finding.elsewhere.tries
            )
            if tries >= TRIES_TO_SEE_IT_AGAIN and finding.alone.tries >= TRIES_TO_TELL_FLAKY:
                return
            is_shared = tries < TRIES_TO_SEE_IT_AGAIN and not finding.elsewhere.failed
            yield from self._try_alone(self._one_on_each_device(self._width if is_shared else 1))

    def _judge_by_itself(self) -> Steps[None]:
        finding = self.finding
        finding.cause = ()
        self.stage = "counting how often it fails alone"
        while not self._has_failed_undisturbed and finding.alone.tries < 2 * TRIES_TO_SEE_IT_AGAIN:
            yield from self._try_alone([Where.OWN])
        if not self._has_failed_undisturbed:
            finding.remarks.append("it failed only while another copy of it was running")
            return
        if (yield from self._fails_only_on_its_device()):
            finding.verdict = "device"
            return
        while (missing := TRIES_TO_TELL_FLAKY - (finding.alone + finding.elsewhere).tries) > 0:
            yield from self._try_alone(self._one_on_each_device(missing))
        by_itself = finding.alone + finding.elsewhere
        if not by_itself.passed and by_itself.failed >= MOSTLY * by_itself.tries:
            self._conclude_alone()
        elif not by_itself.passed:
            finding.remarks.append("it never passes alone, but does not always fail in this way")
        elif by_itself.passed == self._passes_at_first and (
            yield from self._has_changed_for_good()
        ):
            finding.remarks.append(
                "it passed alone at first, and has always failed since other cases have run here; "
                "one of them may leave a file behind"
            )
        else:
            finding.verdict = "flaky"
            yield from self._try_hash_seeds()

    def _conclude_alone(self) -> None:
        """With no try that passes, nothing shows that the experiments are sound."""
        if self._has_all_options:
            self.finding.verdict = "alone"
        else:
            self.finding.remarks.append("it fails alone, perhaps for want of a withheld option")

    def _fails_only_on_its_device(self) -> Steps[bool]:
        finding = self.finding
        while self._has_other_devices and finding.elsewhere.passed == finding.elsewhere.tries:
            self.stage = "comparing its device with others"
            if is_beyond_luck(finding.alone, finding.elsewhere):
                return True
            if min(finding.alone.tries, finding.elsewhere.tries) >= 2 * MOST_TRIES_TO_CONFIRM:
                break
            yield from self._try_alone([Where.OWN, Where.OTHER])
        return False

    def _has_changed_for_good(self) -> Steps[bool]:
        if not self.finding.with_all_of:
            return False
        for _ in range(TRIES_FOR_A_QUICK_LOOK):
            (observation,) = yield from self._try_alone([Where.OWN])
            if not observation.is_same:
                return False
        return True

    def _try_hash_seeds(self) -> Steps[None]:
        """Each process has had a seed of its own, and so its own order of sets."""
        if self._has_hash_seed:
            return
        self.stage = "trying its hash seed"
        bad_seed = self._seeds["same failure"]
        with_bad = Count()
        with_good = Count()
        while with_bad.failed == with_bad.tries and with_good.passed == with_good.tries:
            if is_beyond_luck(with_bad, with_good):
                self.finding.hash_seed = bad_seed
                self.finding.with_cause = with_bad
                return
            with_bad.add((yield from self._try([Experiment(hash_seed=bad_seed)])))
            with_good.add((yield from self._try([Experiment(hash_seed=self._seeds["pass"])])))

    # ---- In the run's circumstances ----

    def _try_circumstances(self) -> Steps[None]:
        everything = self._circumstances
        earlier = tuple(each for each in everything if each.kind == "earlier")
        beside = tuple(each for each in everything if each.kind == "beside")
        for suspects in filter(None, dict.fromkeys([earlier, beside, everything])):
            count = self.finding.with_all_of.get(suspects, Count())
            if count.failed or not self._is_open:
                return
            self.stage = f"trying it with {describe(suspects)}"
            self.finding.with_all_of[suspects] = count
            count.add((yield from self._try([Experiment(suspects)])))
            if count.failed and self.finding.alone.passed:
                yield from self._find_cause(suspects)

    def _find_cause(self, suspects: Circumstances) -> Steps[None]:
        """The quick search needs luck: one cause, which works every time and on any device."""
        searches = [
            (find_one, Where.ANY, 1),
            (find_all, Where.OWN, 1),
            (find_all, Where.OWN, REPEATS_FOR_A_WEAK_CAUSE),
        ]
        finding = self.finding
        for search, where, repeats in searches:
            self.stage = f"cutting down {describe(suspects)}"
            finding.cause = suspects
            width = self._width if where is Where.ANY or not self._has_other_devices else 1
            found = yield from search(suspects, partial(self._fails, where, repeats), width)
            if (yield from self._fails(Where.OWN, repeats, [found]))[0]:
                finding.cause = found
                if (yield from self._prove()):
                    is_beside = any(each.kind == "beside" for each in finding.cause)
                    finding.verdict = "beside" if is_beside else "after"
                    return
            # The next search takes longer, and is in vain if the case is flaky.
            for _ in range(TRIES_FOR_A_QUICK_LOOK):
                if finding.alone.failed:
                    return
                yield from self._try_alone([Where.OWN])
        finding.cause = suspects

    def _fails(self, where: Where, repeats: int, sets: list[Circumstances]) -> Steps[list[bool]]:
        has_failed = [False] * len(sets)
        for _ in range(repeats):
            left = [index for index, failed in enumerate(has_failed) if not failed]
            if left:
                seen = yield from self._try([Experiment(sets[index], where) for index in left])
                for index, observation in zip(left, seen):
                    has_failed[index] = observation.is_same
        if failing := [each for each, failed in zip(sets, has_failed) if failed]:
            self.finding.cause = min([self.finding.cause, *failing], key=len)
        return has_failed

    def _prove(self) -> Steps[bool]:
        """That the suspects make it fail, and that each of them is needed."""
        finding = self.finding
        finding.cause = yield from self._without_needless(finding.cause, TRIES_WITHOUT_A_SUSPECT)
        while (yield from self._confirm()):
            if finding.with_cause.failed == finding.with_cause.tries:
                return True
            # A weak cause may have passed those few tries by luck.
            confirmed = finding.cause
            finding.cause = yield from self._without_needless(confirmed, TRIES_TO_TELL_FLAKY)
            if finding.cause == confirmed:
                return True
        return False

    def _without_needless(self, cause: Circumstances, repeats: int) -> Steps[Circumstances]:
        """A case may be innocent, and only stand for the import of its file."""
        for suspect in cause:
            rest = tuple(each for each in cause if each != suspect)
            lesser = [rest] if rest else []
            imported = Circumstance("import", suspect.file)
            if suspect.kind == "earlier" and imported in self._circumstances:
                lesser.append((imported, *rest))
            for smaller in lesser:
                if (yield from self._fails(Where.OWN, repeats, [smaller]))[0]:
                    return (yield from self._without_needless(smaller, repeats))
        return cause

    def _confirm(self) -> Steps[bool]:
        """The tries that led to the suspect do not count, as they were picked for their results."""
        finding = self.finding
        self.stage = f"confirming {describe(finding.cause)}"
        with_cause = finding.with_cause = Count()
        while not is_beyond_luck(with_cause, finding.alone):
            is_hopeless = with_cause.tries >= TRIES_FOR_A_QUICK_LOOK and not with_cause.failed
            if finding.alone.failed or is_hopeless or with_cause.tries >= MOST_TRIES_TO_CONFIRM:
                return False
            with_cause.add((yield from self._try([Experiment(finding.cause)])))
            yield from self._try_alone([Where.OWN])
        return True

    # ---- The end ----

    def _give_up(self) -> None:
        finding = self.finding
        has_failed_again = any(count.failed for count in finding.with_all_of.values())
        if finding.elsewhere.failed:
            finding.remarks.append(
                "it failed only on other devices, while copies of it were running"
            )
        elif not has_failed_again:
            finding.verdict = "not again"
        elif finding.alone.passed:
            finding.remarks.append("it has failed again, but too rarely to prove a cause")
        else:
            finding.remarks.append("it has failed again, but it cannot pass alone to be compared")

    def _try_command(self, experiment: Experiment) -> Steps[None]:
        """A command that only has to fail now and then is not tried."""
        finding = self.finding
        decisive = finding.with_cause if finding.cause or finding.hash_seed else finding.alone
        if decisive.failed == decisive.tries:
            self.stage = "trying the command"
            (observation,) = yield [experiment]
            finding.does_command_fail = observation.is_same
