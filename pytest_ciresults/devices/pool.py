"""Choosing a host's platform, and the devices that a run may use on it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..util.errors import CiResultsError
from .vendors import VENDORS, Card, list_cards
from .visibility import MASKS, inherited_list, variables_for, vendor_of

QUIET_PATIENCE = 5.0


class Device(NamedTuple):
    id: str
    """As the user named it."""
    selector: str
    """As the platform's variable must name it."""
    identity: str
    """The same for every run on the host, however each names the device."""


class Pool(NamedTuple):
    platform: str
    devices: tuple[Device, ...] = ()
    """Empty where nothing is pinned."""
    model: str = ""
    discovered: bool = False
    """Whether indices are those of the vendor's program, not of an inherited list."""

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(device.id for device in self.devices)

    def variables(self, ids: Sequence[str]) -> dict[str, str]:
        selectors = {device.id: device.selector for device in self.devices}
        variables = variables_for(self.platform, [selectors[each] for each in ids])
        if self.platform == "cuda" and self.discovered:
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # CUDA's own order is not nvidia-smi's
        return variables


def detect_platform(environ: Mapping[str, str], wanted: Sequence[str] = ()) -> str:
    """The platform that the strongest sign points to. ``cpu`` only if there is no sign at all."""
    installed = [name for name, vendor in VENDORS.items() if vendor.installed]
    # ROCm also obeys CUDA's variable, so that one alone does not make a host CUDA's.
    looks_like_rocm = MASKS["rocm"] in environ or "HIP_VISIBLE_DEVICES" in environ or "rocm" in installed
    candidates = [name for name in VENDORS if name != "rocm" or looks_like_rocm]
    if looks_like_rocm and "cuda" not in installed:
        candidates.remove("cuda")
    limited = [name for name in candidates if inherited_list(name, environ)]
    signs = (
        [name for name in limited if name in installed],
        limited,
        [name for name in installed if inherited_list(name, environ) is None],
        installed,
        [name for name in candidates if inherited_list(name, environ) is not None],
        [name for name, vendor in VENDORS.items() if vendor.driver_node and os.path.exists(vendor.driver_node)],
        ["cuda" for each in wanted if each.startswith(("GPU-", "MIG-"))],
    )
    return next((names[0] for names in signs if names), "cpu")


def describe_unpinned(platform: str, environ: Mapping[str, str]) -> Pool:
    """What a run that pins nothing has under it. Never fails: the answer only labels results."""
    if platform != "auto":
        return Pool(platform, model=_model(_quiet_cards(platform)))
    platform = detect_platform(environ)
    visible = inherited_list(platform, environ)
    cards = _quiet_cards(platform) if visible != () else []
    return Pool(platform, model=_model(cards)) if visible or cards else Pool("cpu")


def find_pool(wanted: Sequence[str] | None, platform: str, environ: Mapping[str, str]) -> Pool:
    """The devices ``wanted``, or all that there are for None."""
    if platform == "auto":
        platform = detect_platform(environ, wanted or ())
    vendor = VENDORS.get(vendor_of(platform))
    visible = inherited_list(platform, environ)
    if visible is not None:
        return _from_inherited(wanted, platform, visible, environ)
    if vendor and vendor.installed:
        return _from_cards(wanted, platform, list_cards(vendor))
    if wanted is None:
        names = [vendor_of(platform)] if vendor else list(VENDORS)
        tried = ", ".join([MASKS[name] for name in names] + [VENDORS[name].command[0] for name in names])
        raise CiResultsError(
            f"--ci-devices=auto found no device (tried {tried}); name the devices, such as --ci-devices=0-3"
        )
    if vendor_of(platform) == "ascend" and not all(each.isdigit() for each in wanted):
        raise CiResultsError(f"--ci-devices={','.join(wanted)}: Ascend devices are numbers, such as 0-7")
    devices = tuple(Device(each, each, _identity(platform, each, None)) for each in wanted)
    return Pool(platform, devices, discovered=True)


def _from_inherited(
    wanted: Sequence[str] | None, platform: str, visible: tuple[str, ...], environ: Mapping[str, str]
) -> Pool:
    names = [MASKS[vendor_of(platform)]]
    names += ["HIP_VISIBLE_DEVICES", MASKS["cuda"]] if platform == "rocm" else []
    source = " with ".join(f"{name}={environ[name]}" for name in names if name in environ)
    if not visible:
        raise CiResultsError(f"{source} hides every device; unset it, or pass --ci-platform=cpu")
    for each in wanted or ():
        if each not in visible:
            raise CiResultsError(
                f"device {each} is outside this job's {source}; "
                f"choose from {','.join(visible)}, or pass --ci-devices=auto"
            )
    cards = _quiet_cards(platform)
    # CUDA's default order is fastest first, which is nvidia-smi's order only among equal cards.
    same_order = (
        platform != "cuda"
        or environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        or len({card.model for card in cards}) == 1
    )
    devices = tuple(
        Device(
            each,
            str(visible.index(each)) if platform == "ascend-id" else each,
            _identity(platform, each, _card_named(each, cards) if same_order or not each.isdigit() else None),
        )
        for each in wanted or visible
    )
    return Pool(platform, devices, _model(cards))


def _from_cards(wanted: Sequence[str] | None, platform: str, cards: list[Card]) -> Pool:
    names = [card.number or card.uuid or "" for card in cards]
    has_slices = any(card.number is None for card in cards)  # they throw off CUDA's indices
    devices: dict[str, Device] = {}
    chosen = []
    for each in wanted or names:
        whole, dot, piece = each.partition(".") if platform == "xpu" else (each, "", "")
        card = _card_named(whole, cards)
        if card is None:
            raise CiResultsError(f"this host has no {platform} device {each}; choose from {','.join(names)}")
        identity = _identity(platform, whole, card) + dot + piece
        if identity in devices:
            raise CiResultsError(f"{devices[identity].id} and {each} are the same device; name it once")
        devices[identity] = Device(each, card.uuid if has_slices and card.uuid else each, identity)
        chosen.append(card)
    return Pool(platform, tuple(devices.values()), _model(chosen), discovered=True)


def _card_named(name: str, cards: Sequence[Card]) -> Card | None:
    """CUDA also takes any unique start of a UUID."""
    abbreviates = name.startswith(("GPU-", "MIG-"))
    found = [card for card in cards if card.number == name or (abbreviates and (card.uuid or "").startswith(name))]
    return found[0] if len(found) == 1 else None


def _identity(platform: str, name: str, card: Card | None) -> str:
    return f"{vendor_of(platform)}-{card.uuid if card and card.uuid else name}"


def _quiet_cards(platform: str) -> list[Card]:
    vendor = VENDORS.get(vendor_of(platform))
    try:
        return list_cards(vendor, QUIET_PATIENCE) if vendor and vendor.installed else []
    except CiResultsError:
        return []


def _model(cards: Sequence[Card]) -> str:
    return cards[0].model if cards else ""
