"""How Level Zero numbers Intel's cards and their tiles.

xpu-smi numbers cards. The mask numbers tiles, across all cards, unless the hierarchy is COMPOSITE.
There it numbers cards, and ``1.0`` is the first tile of the second card.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ..util.errors import CiResultsError
from .cards import Card

HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"
PCI_ORDER = "ZE_ENABLE_PCI_ID_DEVICE_ORDER"
COMPOSITE = "COMPOSITE"
FLAT = "FLAT"


def hierarchy_to_set(
    wanted: Sequence[str], cards: Sequence[Card], environ: Mapping[str, str]
) -> str:
    """The user's own, else Level Zero's default wherever the devices can be numbered in it."""
    own = environ.get(HIERARCHY)
    dotted = next((name for name in wanted if "." in name), None)
    if dotted and own and own != COMPOSITE:
        raise CiResultsError(
            f"device {dotted} names a tile of a card, which {HIERARCHY}={own} does not allow; "
            "unset that variable, or name the tiles as 0, 1, 2 and so on"
        )
    if own:
        return own
    return COMPOSITE if dotted or any(card.tiles is None for card in cards) else FLAT


def check_oneapi_selector(environ: Mapping[str, str], pool_size: int) -> None:
    """Refuse device numbers in ``ONEAPI_DEVICE_SELECTOR``.

    They count what the mask has left, so they would hide a worker's device or some of a case's.
    """
    selector = environ.get("ONEAPI_DEVICE_SELECTOR", "")
    numbers = set(re.findall(r"\d+", selector))
    if numbers and (pool_size > 1 or numbers != {"0"}):
        raise CiResultsError(
            f"ONEAPI_DEVICE_SELECTOR={selector} has device numbers, "
            "which mean other devices under a worker's mask; "
            "use level_zero:*, and choose the devices with --ci-devices"
        )


def as_the_mask_numbers(cards: Sequence[Card], hierarchy: str) -> list[Card]:
    """Empty if the mask numbers tiles and their count is not known."""
    if hierarchy != COMPOSITE:
        if any(card.tiles is None for card in cards):
            return []
        cards = [_tile(card, index) for card in cards for index in range(card.tiles or 1)]
    return [card._replace(number=str(number)) for number, card in enumerate(cards)]


def tile_named(name: str, cards: Sequence[Card]) -> Card | None:
    """The tile that a name such as ``1.0`` means."""
    number, _, index = name.partition(".")
    card = next((card for card in cards if card.number == number), None)
    if card is None or not index.isdigit() or (card.tiles is not None and int(index) >= card.tiles):
        return None
    return _tile(card, int(index))


def _tile(card: Card, index: int) -> Card:
    """A card's only tile is the card."""
    if card.tiles == 1:
        return card
    return card._replace(identity=f"{card.identity or card.number}.{index}", tiles=1)
