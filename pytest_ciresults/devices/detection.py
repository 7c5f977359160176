"""Telling a host's platform from the signs that it shows."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from ..util.errors import CiResultsError
from .vendors import VENDORS
from .visibility import MASKS, inherited_list

# Neither AMD's runtime nor Intel's works without this. NVIDIA's can make its files on demand.
RENDER_DEVICES = "/dev/dri"


def likely_platforms(environ: Mapping[str, str], wanted: Sequence[str]) -> list[str]:
    """One platform, or several if nothing but their variables speaks for them.

    Hardware outranks variables, because Slurm sets several vendors' masks whatever a node has.
    On a host with several vendors' hardware, the variables choose among those.
    """
    lists = {name: inherited_list(name, environ) for name in VENDORS}
    installed = [name for name, vendor in VENDORS.items() if vendor.installed]
    with_driver = [name for name, vendor in VENDORS.items() if vendor.has_driver]
    strongest_first = (
        [name for name in installed + with_driver if lists[name]],
        [name for name in installed if lists[name] is None],
        installed,
        [name for name in with_driver if lists[name] is None],
        with_driver,
    )
    for candidates in strongest_first:
        if candidates:
            return candidates[:1]
    masked = [name for name in VENDORS if lists[name] is not None and _has_own_mask(name, environ)]
    if masked:
        return [name for name in masked if lists[name]] or masked[:1]
    has_uuid = any(device.startswith(("GPU-", "MIG-")) for device in wanted)
    return ["cuda" if has_uuid else "cpu"]


def certain_platform(environ: Mapping[str, str], wanted: Sequence[str]) -> str:
    """Refuses to guess: the wrong vendor's mask would put every worker on the same device."""
    platforms = likely_platforms(environ, wanted)
    if len(platforms) > 1 and "cuda" in platforms and not os.path.exists(RENDER_DEVICES):
        return "cuda"
    if len(platforms) > 1:
        options = " or ".join(f"--ci-platform={name}" for name in platforms)
        raise CiResultsError(
            f"cannot tell the platform: the variables of {', '.join(platforms)} are set, "
            "as Slurm does by default, and no vendor's program or driver file is here; "
            f"pass {options}"
        )
    return platforms[0]


def _has_own_mask(platform: str, environ: Mapping[str, str]) -> bool:
    """ROCm also obeys CUDA's variable. Beside HIP's, which Slurm never sets, it is ROCm's."""
    if "HIP_VISIBLE_DEVICES" in environ and platform in ("cuda", "rocm"):
        return platform == "rocm"
    return MASKS[platform] in environ
