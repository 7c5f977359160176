"""Reading what each vendor's program prints."""

from __future__ import annotations

import json
import re
from collections import Counter

from .cards import Card

# The words around the number that make another chip of it. Memory sizes and form factors do not.
_GPU_MODEL = re.compile(
    r"TITAN \w+|(?:[GR]TX (?:PRO )?)?\b[A-Z]*\d+[A-Z]*(?: (?:Ada|Ti|SUPER|D|Laptop)\b)*"
)
_NPU_TITLE = re.compile(r"\w+ ID|Chip Logic ID|Chip \S+|\S+(?: \S+)*")
_TILES_OF_MAX = {"1100": 1, "1550": 2}


def parse_nvidia_smi(output: str) -> list[Card]:
    cards: list[Card] = []
    for line in output.splitlines():
        if whole := re.match(r"GPU (\d+): (.*?) \(UUID: (\S+)\)", line):
            cards.append(Card(whole[1], whole[3], _gpu_model(whole[2]), identity=whole[3]))
        elif piece := re.match(r"\s+MIG .*\(UUID: (\S+)\)", line):
            if not cards:
                continue
            gpu = cards[-1].parent
            if gpu is None:  # a split GPU is used only through its slices, so they take its place
                gpu = cards.pop()
            cards.append(Card(None, piece[1], gpu.model, identity=piece[1], parent=gpu))
        elif line.startswith("Unable to determine the device handle"):
            raise ValueError(line)
    return cards


def parse_mig_modes(output: str) -> list[str]:
    """The UUIDs of the GPUs on which MIG is on."""
    return re.findall(r"^(GPU-\S+), Enabled", output, re.MULTILINE)


def _gpu_model(name: str) -> str:
    match = _GPU_MODEL.search(name)
    return match[0].replace(" ", "").upper() if match else ""


def parse_npu_smi(output: str) -> list[Card]:
    cards = []
    titles: list[str] = []
    for line in output.splitlines():
        if "Chip Logic ID" in line:
            titles = _NPU_TITLE.findall(line)
        elif titles:
            # The name comes last, and may hold a space.
            cells = line.split(maxsplit=len(titles) - 1)
            row = dict(zip(titles, cells))
            if len(cells) == len(titles) and row["Chip Logic ID"].isdigit():
                match = re.search(r"\d{3}[A-Z]?", cells[-1])
                model = match[0] if match else ""
                cards.append(Card(row["Chip Logic ID"], model=model, identity=_physical_chip(row)))
    return cards


def _physical_chip(row: dict[str, str]) -> str | None:
    """Logic ids start from 0 in every container, so they cannot tell containers' chips apart."""
    if row.get("Chip Phy-ID", "").isdigit():
        return row["Chip Phy-ID"]
    card = row.get("NPU ID")
    chip = row.get("Chip ID", "0")
    return card if card is None or chip == "0" else f"{card}.{chip}"


def parse_amd_smi(output: str) -> list[Card]:
    cards = []
    for block in re.split(r"^GPU: *\d+", output, flags=re.MULTILINE)[1:]:
        fields = dict(re.findall(r"^[ \t]+(\w+): *(\S+)", block, re.MULTILINE))
        if fields.get("HIP_ID", "").isdigit():
            cards.append(_amd_card(fields))
    # An identity that is still shared tells nothing apart, and the number then has to do.
    uses = Counter(card.identity for card in cards)
    cards = [card if uses[card.identity] == 1 else card._replace(identity=None) for card in cards]
    # HIP_ID is the driver's number less the lowest, so it has gaps where a container lacks a GPU.
    # A mask's numbers have no gaps.
    cards.sort(key=lambda card: int(card.number or 0))
    return [card._replace(number=str(position)) for position, card in enumerate(cards)]


def _amd_card(fields: dict[str, str]) -> Card:
    uuid = fields.get("HIP_UUID", "")
    if not re.fullmatch(r"GPU-[0-9a-fA-F-]+", uuid):
        return Card(fields["HIP_ID"])
    partition = fields.get("PARTITION_ID", "")
    is_further_partition = partition.isdigit() and int(partition) > 0
    identity = f"{uuid}.{partition}" if is_further_partition else uuid
    return Card(fields["HIP_ID"], uuid, identity=identity)


def parse_xpu_smi(output: str) -> list[Card]:
    """In the order of the PCI addresses."""
    listed = json.loads(output)["device_list"]
    in_order = sorted(listed, key=lambda device: device.get("pci_bdf_address", ""))
    return [Card(str(device["device_id"]), identity=device.get("uuid")) for device in in_order]


def parse_xpu_tiles(output: str) -> int:
    """How many tiles a card has. Raises LookupError for a model that is not known.

    xpu-smi 2 says 1 of every card. Only the Max series has more, so there the model's name decides.
    """
    details = json.loads(output)
    tiles = max(1, int(details["number_of_tiles"]))
    model = re.search(r"\bMax (\d+)", details.get("device_name", ""))
    if tiles > 1 or model is None:
        return tiles
    return _TILES_OF_MAX[model[1]]
