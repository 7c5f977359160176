"""Each platform's visibility variables: reading inherited ones, and writing ours."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile

MASKS = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "ascend": "ASCEND_RT_VISIBLE_DEVICES",
    "rocm": "ROCR_VISIBLE_DEVICES",
    "xpu": "ZE_AFFINITY_MASK",
}
# On ROCm the first of these that is set indexes what ROCR_VISIBLE_DEVICES has left.
_HIP_FILTERS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_OPENCL_FILTER = "GPU_DEVICE_ORDINAL"
SECOND_FILTERS = (*_HIP_FILTERS, _OPENCL_FILTER)

_VALID_ENTRY = re.compile(r"\d+(\.\d+)?|(GPU|MIG)-\S+", re.ASCII)


def vendor_of(platform: str) -> str:
    return "ascend" if platform == "ascend-id" else platform


def inherited_list(platform: str, environ: Mapping[str, str]) -> tuple[str, ...] | None:
    """The devices that ``environ`` shows a process, or None if it does not limit them."""
    mask = _entries(environ.get(MASKS.get(vendor_of(platform), "")))
    if platform == "xpu":
        return mask or None  # Level Zero takes an empty mask as no mask
    if platform == "rocm":
        return _after_second_filter(mask, environ)
    return mask


def _after_second_filter(
    mask: tuple[str, ...] | None, environ: Mapping[str, str]
) -> tuple[str, ...] | None:
    """What ROCm's second filter leaves of ROCR's ``mask``, which it indexes."""
    second = _entries(next((environ[name] for name in SECOND_FILTERS if name in environ), None))
    if mask is None:
        return second
    if second is None:
        return mask
    if mask == second and _comes_from_slurm(mask, environ):
        return mask
    by_uuid = {entry: entry for entry in mask if not entry.isdigit()}
    devices = {**by_uuid, **_numbered(mask)}
    return tuple(devices[entry] for entry in takewhile(lambda entry: entry in devices, second))


def _comes_from_slurm(mask: tuple[str, ...], environ: Mapping[str, str]) -> bool:
    """Slurm copies one list into every vendor's variable.

    Intel's variable gives that away where a container hides the job's id.
    """
    return "SLURM_JOB_ID" in environ or _entries(environ.get(MASKS["xpu"])) == mask


def describe_masks(platform: str, environ: Mapping[str, str]) -> str:
    """The variables that ``inherited_list`` goes by, with their values."""
    second = [name for name in SECOND_FILTERS if name in environ and platform == "rocm"]
    names = [MASKS[vendor_of(platform)], *second[:1]]
    return " with ".join(f"{name}={environ[name]}" for name in names if name in environ)


def inherited_selectors(platform: str, environ: Mapping[str, str]) -> tuple[str, ...]:
    """The inherited variables that choose devices, and so must be rewritten along with our mask."""
    choosers = [] if platform == "cpu" else ["DEVICE_ID"]
    if vendor_of(platform) == "ascend":
        choosers.append("ASCEND_DEVICE_ID")
    names = [name for name in choosers if environ.get(name, "").strip().isdigit()]
    if platform == "rocm":
        names += [name for name in (MASKS["rocm"], *SECOND_FILTERS) if name in environ]
    return tuple(names)


def _numbered(entries: Sequence[str]) -> dict[str, str]:
    return {str(index): entry for index, entry in enumerate(entries)}


def _entries(value: str | None) -> tuple[str, ...] | None:
    if value is None:
        return None
    # The runtimes stop reading at the first invalid entry, such as -1 or NoDevFiles.
    return tuple(dict.fromkeys(takewhile(_VALID_ENTRY.fullmatch, map(str.strip, value.split(",")))))


def single_inherited_device(platform: str, environ: Mapping[str, str]) -> str | None:
    """The device of a process that someone else pinned to exactly one."""
    visible = inherited_list(platform, environ)
    if visible and len(visible) == 1:
        return visible[0]
    chosen = environ.get("DEVICE_ID", "").strip()
    if vendor_of(platform) not in ("ascend", "cpu") or not re.fullmatch(r"\w[\w.:/-]*", chosen):
        return None
    return _numbered(visible).get(chosen) if visible else chosen


def device_of_rank(platform: str, environ: Mapping[str, str], local_rank: int) -> str:
    """By convention, a launcher's rank takes the visible device that its local rank counts to."""
    if visible := inherited_list(platform, environ):
        return visible[local_rank % len(visible)]
    return str(local_rank)


def variables_that_hide(platform: str) -> dict[str, str]:
    """What shows a process no device."""
    if platform == "cpu":
        return {"DEVICE_ID": "cpu"}
    if platform == "xpu":  # Level Zero takes an empty mask as none, so this one names no card
        return {MASKS["xpu"]: "9999"}
    if platform == "rocm":
        return dict.fromkeys((MASKS["rocm"], *_HIP_FILTERS), "")
    return {MASKS[vendor_of(platform)]: ""}


def variables_for(
    platform: str, selectors: Sequence[str], inherited: Sequence[str] = ()
) -> dict[str, str]:
    """What shows a process exactly the devices that its runtime knows as ``selectors``.

    ``inherited`` is the answer of ``inherited_selectors``.
    """
    if platform in ("cpu", "ascend-id"):
        return dict.fromkeys(("DEVICE_ID", *inherited), selectors[0])
    if platform == "ascend":
        masks = {MASKS[platform]: ",".join(sorted(selectors, key=int)), "DEVICE_ID": "0"}
    elif platform == "rocm":
        masks = _rocm_masks(selectors, inherited)
    else:
        masks = {MASKS[platform]: ",".join(selectors)}
    return {**masks, **{name: "0" for name in inherited if name not in masks}}


def _rocm_masks(selectors: Sequence[str], inherited: Sequence[str]) -> dict[str, str]:
    """Narrows the inherited masks, and adds one only if HIP would obey none of them.

    Libraries are particular about the set: verl refuses ROCR's mask beside another, and Ray
    refuses it without HIP's.
    """
    listed = ",".join(selectors)
    second = [name for name in SECOND_FILTERS if name in inherited]
    if MASKS["rocm"] in inherited:
        return {MASKS["rocm"]: listed, **dict.fromkeys(second, ",".join(_numbered(selectors)))}
    if set(second).isdisjoint(_HIP_FILTERS):
        second.insert(0, _HIP_FILTERS[0])
    return dict.fromkeys(second, listed)
