"""How the ranks of a case are laid out, where no single host has enough devices."""

from __future__ import annotations

from collections.abc import Sequence


def spread(ranks: int, sizes: Sequence[int]) -> list[int]:
    """How many ranks each host gets, as evenly as their numbers of devices allow."""
    counts = [0] * len(sizes)
    smallest_first = sorted(range(len(sizes)), key=lambda host: (sizes[host], -host))
    for done, host in enumerate(smallest_first):
        counts[host] = min(sizes[host], ranks // (len(sizes) - done))
        ranks -= counts[host]
    return counts


def best_layout(ranks: int, sizes: Sequence[int]) -> list[int]:
    """The ranks on each of the fewest hosts, most first. Empty if all hosts have too few devices.

    A case waits for hosts that allow just this, so that its layout does not depend on timing.
    """
    largest_first = sorted(sizes, reverse=True)
    devices = 0
    for hosts, size in enumerate(largest_first, 1):
        devices += size
        if devices >= ranks:
            return spread(ranks, largest_first[:hosts])
    return []
