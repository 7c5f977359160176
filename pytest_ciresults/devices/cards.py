"""A device as its vendor's program lists it, and which one a name means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Card(NamedTuple):
    number: str | None
    """None for a MIG slice, which has no number of its own."""
    uuid: str | None = None
    model: str = ""
    identity: str | None = None
    """What tells the device from the host's others, also from inside a container."""
    parent: Card | None = None
    """The GPU that a MIG slice is part of."""
    tiles: int | None = None
    """How many an Intel card has, where that is known."""

    def answers_to(self, name: str) -> bool:
        """CUDA also takes the start of a UUID."""
        if name == self.number:
            return True
        return name.startswith(("GPU-", "MIG-")) and (self.uuid or "").startswith(name)


def card_named(name: str, cards: Sequence[Card]) -> Card | None:
    """None unless exactly one card has that name."""
    found = [card for card in cards if card.answers_to(name)]
    return found[0] if len(found) == 1 else None


def split_gpus(cards: Sequence[Card]) -> list[Card]:
    return list(dict.fromkeys(card.parent for card in cards if card.parent))


def models_of(cards: Sequence[Card]) -> str:
    """Such as ``H100``, or ``A100 H100`` for a mix."""
    return " ".join(sorted({card.model for card in cards if card.model}))
