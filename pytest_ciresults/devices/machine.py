"""This host's address and env type, read from the host alone: no DNS, and no packet sent."""

from __future__ import annotations

import platform
import re
import socket
from contextlib import suppress
from pathlib import Path

from .pool import Pool
from .visibility import vendor_of

_ACCELERATORS = {"cuda": "GPU"}
_CPU_FAMILIES = {"x86_64": "X86", "amd64": "X86", "i686": "X86", "aarch64": "ARM", "arm64": "ARM"}
# Bridges that have the same address on every host.
_VIRTUAL = ("docker", "br-", "virbr", "veth", "cni", "flannel", "podman")
_LOCAL_ONLY = re.compile(r"127\.|169\.254\.|fe80:|::1$")  # loopback and link-local addresses
_LOOPBACK = "127.0.0.1"


def env_type(pool: Pool) -> str:
    """Such as ``ASCEND_ARM_EULEROS_910B``."""
    vendor = vendor_of(pool.platform)
    machine = platform.machine().lower()
    models = pool.model.split()
    parts = (
        _ACCELERATORS.get(vendor, vendor),
        _CPU_FAMILIES.get(machine, machine),
        _system(),
        *models,
    )
    return "_".join(re.sub(r"[^A-Z0-9]", "", part.upper()) for part in parts if part)


def _system() -> str:
    with suppress(OSError):
        release = Path("/etc/os-release").read_text(encoding="utf-8", errors="replace")
        if match := re.search(r"^ID=[\"']?([\w.-]+)", release, re.MULTILINE):
            return match[1]
    return platform.system()


def address() -> str:
    """The address of the interface with the default route, else of the likeliest other one."""
    import psutil

    try:
        down = {name for name, stats in psutil.net_if_stats().items() if not stats.isup}
        interfaces = psutil.net_if_addrs()
    except OSError:
        return _LOOPBACK
    routed = _default_route_interfaces()
    candidates = []
    for name, entries in interfaces.items():
        for entry in entries:
            is_ip = entry.family in (socket.AF_INET, socket.AF_INET6)
            if name in down or not is_ip or _LOCAL_ONLY.match(entry.address):
                continue
            is_ipv6 = entry.family != socket.AF_INET
            drawbacks = (is_ipv6, name not in routed, name.startswith(_VIRTUAL))
            candidates.append((drawbacks, name, entry.address))
    return min(candidates)[-1] if candidates else _LOOPBACK


def _default_route_interfaces() -> set[str]:
    try:
        routes = [line.split() for line in Path("/proc/net/route").read_text().splitlines()]
    except (OSError, ValueError):
        return set()
    return {route[0] for route in routes if route[1:2] == ["00000000"]}
