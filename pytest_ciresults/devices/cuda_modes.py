"""Modes of NVIDIA's driver that ``nvidia-smi -L`` does not show: MIG with no slices, and MPS."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from .cards import Card
from .vendors import gpus_in_mig_mode


def without_slices(cards: Sequence[Card]) -> list[Card]:
    """The GPUs that are listed as whole, though MIG is on. CUDA cannot use them."""
    whole = [card for card in cards if card.parent is None]
    in_mig_mode = gpus_in_mig_mode() if whole else ()
    return [card for card in whole if card.uuid in in_mig_mode]


def mps_notices(environ: Mapping[str, str]) -> tuple[str, ...]:
    """An MPS server's state is undefined once a client has died with work under way."""
    folder = environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps")
    if not os.path.exists(os.path.join(folder, "control")):
        return ()
    return (
        "NVIDIA's MPS is on, so a case that crashes or is killed "
        "can make other cases fail or hang; "
        "to run without it, set CUDA_MPS_PIPE_DIRECTORY to an empty folder",
    )
