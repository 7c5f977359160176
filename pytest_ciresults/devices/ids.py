"""Reading a device list such as ``0-3,6``."""

from __future__ import annotations

import re
from collections import Counter

from ..util.errors import CiResultsError

MAX_DEVICES = 1024

_RANGE = re.compile(r"([0-9]+)-([0-9]+)")
# An index, a subdevice (0.1), or a vendor's id, which has a digit or a dash in it: GPU-4e95, npu0.
_ID = re.compile(r"[0-9]{1,9}(\.[0-9]+)?|[A-Za-z](?=.*[0-9-])[\w.:/-]*\w", re.ASCII)


def parse_device_list(text: str) -> tuple[str, ...]:
    def refuse(cause: str) -> CiResultsError:
        return CiResultsError(f"--ci-devices={text}: {cause}")

    ids: list[str] = []
    for entry in map(str.strip, text.split(",")):
        if span := _RANGE.fullmatch(entry):
            # The digits are cut short because int() raises on thousands of them.
            first, last = (int(end.lstrip("0")[:12] or 0) for end in span.groups())
            if first > last:
                raise refuse(f"the range {entry} runs backwards; write {last}-{first}")
            ids += map(str, range(first, min(last, first + MAX_DEVICES) + 1))
        elif _ID.fullmatch(entry):
            ids.append(str(int(entry)) if entry.isdigit() else entry)
        else:
            raise refuse(
                f"{entry!r} is not a device; write a list such as 0-7, 0,2,5 or UUIDs, or auto"
            )
        if len(ids) > MAX_DEVICES:
            raise refuse(f"that is more than {MAX_DEVICES} devices; name those of one host")
    repeated, times = Counter(ids).most_common(1)[0]
    if times > 1:
        raise refuse(f"device {repeated} is named twice; for more workers per device, use -n")
    return tuple(ids)
