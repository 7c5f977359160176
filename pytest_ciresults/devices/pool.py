"""The devices that a run may use on a host."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..util.errors import CiResultsError, NoDeviceError
from . import tiles
from .cards import Card, card_named, models_of, split_gpus
from .cuda_modes import mps_notices, without_slices
from .detection import certain_platform, likely_platforms
from .inheritance import card_behind, model_behind, order_is_unknown, seen_by_runtime
from .vendors import (
    OPTIONAL_TOOL_TIMEOUT,
    TOOL_TIMEOUT,
    VENDORS,
    list_cards,
    list_cards_quietly,
    with_tile_counts,
)
from .visibility import (
    MASKS,
    describe_masks,
    inherited_list,
    inherited_selectors,
    variables_for,
    vendor_of,
)


class Device(NamedTuple):
    id: str
    """As the user named it."""
    selector: str
    """As the platform's variable must name it."""
    identity: str
    """The same for every run on the host, however each names the device."""
    is_slice: bool = False
    """Whether a process that is given the device gets a MIG slice."""


class Pool(NamedTuple):
    platform: str
    devices: tuple[Device, ...] = ()
    """Empty where nothing is pinned."""
    model: str = ""
    """The devices' models, with a space between them."""
    numbering: tuple[tuple[str, str], ...] = ()
    """Variables that make the runtime number devices as we did. Empty under an inherited list."""
    inherited_selectors: tuple[str, ...] = ()
    """The names of inherited variables that choose devices, and so must follow our mask."""
    notices: tuple[str, ...] = ()
    """Sentences for pytest's header."""

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(device.id for device in self.devices)

    @property
    def combinable_ids(self) -> tuple[str, ...]:
        """The ids that one process can have together. CUDA does not combine MIG slices freely."""
        return tuple(device.id for device in self.devices if not device.is_slice)

    def variables(self, ids: Sequence[str]) -> dict[str, str]:
        if self.platform == "ascend-id" and len(ids) > 1:
            # A launcher gives its ranks the devices from 0 up, whatever DEVICE_ID says.
            return variables_for("ascend", ids, self.inherited_selectors)
        selector_of = {device.id: device.selector for device in self.devices}
        selectors = [selector_of[device_id] for device_id in ids]
        variables = variables_for(self.platform, selectors, self.inherited_selectors)
        return {**variables, **dict(self.numbering)}

    def variables_of_rank(self, ids: Sequence[str], local_rank: int) -> dict[str, str]:
        """On top of ``variables``. Every rank sees all ``ids``; ``DEVICE_ID`` chooses its own."""
        if len(ids) < 2 or "DEVICE_ID" not in self.variables(ids):
            return {}
        return {"DEVICE_ID": ids[local_rank] if self.platform == "cpu" else str(local_rank)}


def detect_platform(environ: Mapping[str, str], wanted: Sequence[str] = ()) -> str:
    """The best guess, for labels. ``cpu`` only if there is no sign at all."""
    return likely_platforms(environ, wanted)[0]


def describe_unpinned(platform: str, environ: Mapping[str, str]) -> Pool:
    """What a run that pins nothing has under it. Never fails: the answer only labels results."""
    chosen = detect_platform(environ) if platform == "auto" else platform
    listed = inherited_list(chosen, environ)
    cards = list_cards_quietly(VENDORS.get(vendor_of(chosen))) if listed != () else []
    if platform == "auto" and not (listed or cards):
        return Pool("cpu")
    if listed is None:
        return Pool(chosen, model=models_of(cards))
    visible = seen_by_runtime(chosen, listed, cards)
    return Pool(chosen, model=model_behind(visible, chosen, cards, environ))


def find_pool(wanted: Sequence[str] | None, platform: str, environ: Mapping[str, str]) -> Pool:
    """The devices ``wanted``, or all that there are for None."""
    if platform == "auto":
        platform = certain_platform(environ, wanted or ())
    listed = inherited_list(platform, environ)
    if listed is None:
        pool = _discover(wanted, platform, environ)
    else:
        pool = _inherit(wanted, platform, listed, environ)
    if platform == "cuda":
        pool = pool._replace(notices=(*pool.notices, *mps_notices(environ)))
    elif platform == "xpu":
        tiles.check_oneapi_selector(environ, len(pool.devices))
    return pool._replace(inherited_selectors=inherited_selectors(platform, environ))


def _usable(
    ids: Sequence[str], unusable: Sequence[str], are_named: bool
) -> tuple[tuple[str, ...], list[str]]:
    """``ids`` without the GPUs that have MIG on and no slices, and a notice of those."""
    if not unusable:
        return tuple(ids), []
    problem = f"MIG is on for GPU {','.join(unusable)} and no slice exists, so CUDA cannot use it"
    usable = tuple(name for name in ids if name not in unusable)
    if are_named or not usable:
        raise CiResultsError(f"{problem}; create slices, or switch MIG off")
    return usable, [f"{problem}; it is left out"]


def _inherit(
    wanted: Sequence[str] | None, platform: str, listed: tuple[str, ...], environ: Mapping[str, str]
) -> Pool:
    """Choose among the devices ``listed`` in an inherited mask."""
    source = describe_masks(platform, environ)
    if not listed:
        raise NoDeviceError(f"{source} hides every device; unset it, or pass --ci-platform=cpu")
    cards = list_cards_quietly(VENDORS[vendor_of(platform)])
    if platform == "xpu":
        names_tiles = any("." in entry for entry in listed)
        hierarchy = tiles.COMPOSITE if names_tiles else environ.get(tiles.HIERARCHY, tiles.FLAT)
        cards = tiles.as_the_mask_numbers(with_tile_counts(cards, OPTIONAL_TOOL_TIMEOUT), hierarchy)
    visible = seen_by_runtime(platform, listed, cards)
    notices = []
    if visible != listed:
        mismatch = f"{source} names a device that is not among this host's {len(cards)}"
        if not visible:
            raise CiResultsError(
                f"{mismatch}, so the runtime sees none; correct the list, or unset it"
            )
        source = f"{source}, of which the runtime sees only {','.join(visible)}"
        notices.append(
            f"{mismatch}, so the runtime sees only {','.join(visible)}; correct the list"
        )
    empty = without_slices(cards) if platform == "cuda" else []
    asked = wanted or visible
    unusable = [name for name in asked if card_behind(name, platform, cards, environ) in empty]
    chosen, left_out = _usable(asked, unusable, are_named=bool(wanted))
    notices += left_out
    devices = []
    for name in chosen:
        if name not in visible:
            raise NoDeviceError(
                f"device {name} is outside this job's {source}; "
                f"choose from {','.join(visible)}, or pass --ci-devices=auto"
            )
        card = card_behind(name, platform, cards, environ)
        selector = str(visible.index(name)) if platform == "ascend-id" else name
        is_slice = name.startswith("MIG-") or card in split_gpus(cards)
        devices.append(Device(name, selector, _identity(platform, name, card), is_slice))
    model = model_behind(chosen, platform, cards, environ)
    if not model and order_is_unknown(platform, cards, environ):
        notices.append(
            f"this host mixes GPU models, so it is not known which of them {source} means; "
            "set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list UUIDs"
        )
    return Pool(platform, tuple(devices), model, notices=tuple(notices))


def _discover(wanted: Sequence[str] | None, platform: str, environ: Mapping[str, str]) -> Pool:
    """Choose among all the host's devices, where no mask is inherited."""
    vendor = VENDORS.get(vendor_of(platform))
    cards = list_cards(vendor) if vendor and vendor.installed else []
    numbering = {}
    if platform == "cuda":  # its default order is not nvidia-smi's
        numbering = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    elif platform == "xpu":
        cards = with_tile_counts(cards, TOOL_TIMEOUT)
        hierarchy = tiles.hierarchy_to_set(wanted or (), cards, environ)
        cards = tiles.as_the_mask_numbers(cards, hierarchy)
        numbering = {tiles.HIERARCHY: hierarchy, tiles.PCI_ORDER: "1"}
    pool = _from_cards(wanted, platform, cards) if cards else _from_names(wanted, platform)
    return pool._replace(numbering=tuple(numbering.items()))


def _from_names(wanted: Sequence[str] | None, platform: str) -> Pool:
    """Without a list of the host's devices, the user's word stands."""
    if wanted is None:
        raise NoDeviceError(
            f"--ci-devices=auto {_why_none(platform)}; name the devices, such as --ci-devices=0-3"
        )
    if vendor_of(platform) == "ascend" and not all(name.isdigit() for name in wanted):
        raise CiResultsError(
            f"--ci-devices={','.join(wanted)}: Ascend devices are numbers, such as 0-7"
        )
    devices = (
        Device(name, name, _identity(platform, name, None), name.startswith("MIG-"))
        for name in wanted
    )
    return Pool(platform, tuple(devices))


def _why_none(platform: str) -> str:
    vendor = VENDORS.get(vendor_of(platform))
    if vendor and vendor.installed:
        if platform == "xpu":
            lack = "how many tiles a card has"
        else:
            lack = "HIP's numbers, as it does from ROCm 6.4"
        return f"cannot number the devices, because this {vendor.command[0]} does not tell {lack}"
    names = [vendor_of(platform)] if vendor else list(VENDORS)
    tried = [MASKS[name] for name in names] + [VENDORS[name].command[0] for name in names]
    return f"found no device (tried {', '.join(tried)})"


def _from_cards(wanted: Sequence[str] | None, platform: str, cards: list[Card]) -> Pool:
    names = [card.number or card.uuid or "" for card in cards]
    empty = without_slices(cards) if platform == "cuda" else []
    asked = wanted or names
    unusable = [name for name in asked if card_named(name, cards) in empty]
    ids, notices = _usable(asked, unusable, are_named=bool(wanted))
    has_mig = bool(empty or split_gpus(cards))  # it throws off CUDA's indices
    devices: dict[str, Device] = {}
    chosen = []
    for name in ids:
        is_tile = platform == "xpu" and "." in name
        card = tiles.tile_named(name, cards) if is_tile else card_named(name, cards)
        if card is None:
            is_ambiguous = any(card.answers_to(name) for card in cards)
            found = "more than one" if is_ambiguous else "no"
            raise (CiResultsError if is_ambiguous else NoDeviceError)(
                f"this host has {found} {platform} device {name}; choose from {','.join(names)}"
            )
        whole = name.partition(".")[0]
        if is_tile and wanted and whole in wanted:
            raise CiResultsError(f"{name} is part of device {whole}; name the card or its tiles")
        identity = _identity(platform, name, card)
        if identity in devices:
            raise CiResultsError(
                f"{devices[identity].id} and {name} are the same device; name it once"
            )
        selector = name
        if has_mig and card.uuid:
            selector = card.uuid
        elif platform == "rocm" and card.number:  # not every reader of HIP's mask takes a UUID
            selector = card.number
        devices[identity] = Device(name, selector, identity, is_slice=card.parent is not None)
        chosen.append(card)
    return Pool(platform, tuple(devices.values()), models_of(chosen), notices=tuple(notices))


def _identity(platform: str, name: str, card: Card | None) -> str:
    if card is None:
        return f"{vendor_of(platform)}-{name}"
    return f"{vendor_of(platform)}-{card.identity or card.number}"
