"""Holding an inherited device list against the devices that the host has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile

from .cards import Card, card_named, models_of, split_gpus
from .tiles import tile_named


def seen_by_runtime(platform: str, listed: Sequence[str], cards: Sequence[Card]) -> tuple[str, ...]:
    """``listed`` without what the runtime would drop. Only a surely absent device is dropped."""

    def may_exist(entry: str) -> bool:
        if not cards or any(card.answers_to(entry) for card in (*cards, *split_gpus(cards))):
            return True
        if entry.isdigit():
            return int(entry) < len(cards)
        if platform == "xpu":
            return tile_named(entry, cards) is not None
        # amd-smi's UUIDs are not always ROCR's, and a slice has an older name that nvidia-smi
        # may not print.
        return platform != "cuda" or entry.startswith("MIG-GPU-")

    # Level Zero skips an entry without a device. The others stop reading there.
    if platform == "xpu":
        return tuple(filter(may_exist, listed))
    return tuple(takewhile(may_exist, listed))


def order_is_unknown(platform: str, cards: Sequence[Card], environ: Mapping[str, str]) -> bool:
    """CUDA's default order is fastest first, which is nvidia-smi's order only among equal cards."""
    is_mixed = len({card.model for card in cards}) > 1
    return platform == "cuda" and is_mixed and environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"


def card_behind(
    entry: str, platform: str, cards: Sequence[Card], environ: Mapping[str, str]
) -> Card | None:
    """The card, or the split GPU, that an inherited entry means. None where that cannot be told."""
    if entry.isdigit() and order_is_unknown(platform, cards, environ):
        return None
    if platform == "xpu" and "." in entry:
        return tile_named(entry, cards)
    return card_named(entry, [*cards, *split_gpus(cards)])


def model_behind(
    entries: Sequence[str], platform: str, cards: Sequence[Card], environ: Mapping[str, str]
) -> str:
    """Empty rather than the model of a card that the job may not have."""
    behind = (card_behind(entry, platform, cards, environ) for entry in entries)
    found = [card for card in behind if card]
    if len(found) == len(entries):
        return models_of(found)
    has_all = len(entries) == len(cards)
    are_alike = len({card.model for card in cards}) == 1
    return models_of(cards) if has_all or are_alike else ""
