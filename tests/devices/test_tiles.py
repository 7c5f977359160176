"""Intel's cards and tiles, which xpu-smi and the mask number differently."""

import json

import pytest

from pytest_ciresults import CiResultsError
from pytest_ciresults.devices import locks
from pytest_ciresults.devices.pool import find_pool
from tests.devices.stand_ins import XPUS

HIERARCHY = "ZE_FLAT_DEVICE_HIERARCHY"


@pytest.fixture
def two_cards(install):
    def two_cards(tiles, listing=XPUS):
        details = json.dumps({"number_of_tiles": tiles} if tiles else {"error": "not supported"})
        install(
            "xpu-smi",
            script=f"""if [ "$2" = -d ]; then echo '{details}'; else echo '{listing}'; fi""",
        )

    return two_cards


def hardware(pool):
    return " ".join(device.identity.removeprefix("xpu-") for device in pool.devices)


@pytest.mark.parametrize(
    ("tiles", "wanted", "own", "behind", "hierarchy"),
    [
        (2, None, None, "u0.0 u0.1 u1.0 u1.1", "FLAT"),
        ("2", "0 1 2 3", None, "u0.0 u0.1 u1.0 u1.1", "FLAT"),
        (2, "2", "COMBINED", "u1.0", "COMBINED"),
        (2, None, "COMPOSITE", "u0 u1", "COMPOSITE"),
        (2, "0 1.1", None, "u0 u1.1", "COMPOSITE"),
        (1, None, None, "u0 u1", "FLAT"),
        (None, None, None, "u0 u1", "COMPOSITE"),
        (None, "3", "FLAT", "3", "FLAT"),
    ],
)
def test_the_mask_and_the_hierarchy_are_set_together(
    two_cards, tiles, wanted, own, behind, hierarchy
):
    two_cards(tiles)
    pool = find_pool(wanted and wanted.split(), "auto", {HIERARCHY: own} if own else {})
    assert hardware(pool) == behind
    assert pool.variables(pool.ids[-1:]) == {
        "ZE_AFFINITY_MASK": pool.ids[-1],
        HIERARCHY: hierarchy,
        "ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1",
    }


def test_cards_are_numbered_by_pci_address(two_cards):
    cards = [
        {"device_id": n, "uuid": f"u{n}", "pci_bdf_address": f"0000:{bus}:00.0"}
        for n, bus in enumerate((99, 18))
    ]
    two_cards(1, json.dumps({"device_list": cards}))
    assert hardware(find_pool(None, "auto", {})) == "u1 u0"


@pytest.mark.parametrize(
    ("mask", "environ", "behind", "notices"),
    [
        ("2,3", {}, "u1.0 u1.1", 0),
        ("0,4,3", {}, "u0.0 u1.1", 1),
        ("1,2", {HIERARCHY: "COMPOSITE"}, "u1", 1),
        ("1.1,1.2", {HIERARCHY: "COMPOSITE"}, "u1.1", 1),
    ],
)
def test_an_inherited_mask_keeps_its_numbering(two_cards, mask, environ, behind, notices):
    two_cards(2)
    pool = find_pool(None, "auto", {"ZE_AFFINITY_MASK": mask, **environ})
    assert hardware(pool) == behind
    assert len(pool.notices) == notices
    assert pool.variables(pool.ids[:1]) == {"ZE_AFFINITY_MASK": pool.ids[0]}


def test_the_program_is_asked_without_the_mask(install, monkeypatch):
    monkeypatch.setenv("ZE_AFFINITY_MASK", "1")
    install("xpu-smi", script=f"""[ -z "$ZE_AFFINITY_MASK" ] && echo '{XPUS}'""")
    assert (
        hardware(find_pool(None, "auto", {"ZE_AFFINITY_MASK": "1", HIERARCHY: "COMPOSITE"})) == "u1"
    )


@pytest.mark.parametrize(
    ("tiles", "wanted", "environ", "cause"),
    [
        (2, ["4"], {}, "no xpu device 4; choose from 0,1,2,3"),
        (2, ["0.2"], {}, r"no xpu device 0\.2"),
        (2, ["0", "0.1"], {}, "part of device 0"),
        (2, ["0.1"], {HIERARCHY: "FLAT"}, "FLAT does not allow; unset"),
        (None, None, {HIERARCHY: "FLAT"}, "how many tiles a card has; name the devices"),
    ],
)
def test_devices_that_the_mask_cannot_name(two_cards, tiles, wanted, environ, cause):
    two_cards(tiles)
    with pytest.raises(CiResultsError, match=cause):
        find_pool(wanted, "auto", environ)


@pytest.mark.parametrize(
    ("name", "behind", "hierarchy"),
    [
        ("Intel(R) Data Center GPU Max 1550", "u0.0 u0.1 u1.0 u1.1", "FLAT"),
        ("Intel(R) Data Center GPU Max 1100", "u0 u1", "FLAT"),
        ("Intel(R) Data Center GPU Max 1450", "u0 u1", "COMPOSITE"),
        ("Intel(R) Arc(TM) Pro B60 Graphics", "u0 u1", "FLAT"),
    ],
)
def test_xpu_smi_2_is_not_believed_that_every_card_has_one_tile(install, name, behind, hierarchy):
    details = json.dumps({"device_name": name, "number_of_tiles": "1"})
    install(
        "xpu-smi", script=f"""if [ "$2" = -d ]; then echo '{details}'; else echo '{XPUS}'; fi"""
    )
    pool = find_pool(None, "auto", {})
    assert hardware(pool) == behind
    assert pool.variables(["0"])[HIERARCHY] == hierarchy


def test_a_oneapi_selector_that_would_hide_a_workers_device_is_refused(two_cards):
    two_cards(1)
    for wanted, selector in [(None, "level_zero:0"), (["1"], "level_zero:1")]:
        with pytest.raises(CiResultsError, match="has device numbers"):
            find_pool(wanted, "auto", {"ONEAPI_DEVICE_SELECTOR": selector})
    assert find_pool(["1"], "auto", {"ONEAPI_DEVICE_SELECTOR": "level_zero:0"}).ids == ("1",)
    assert find_pool(None, "auto", {"ONEAPI_DEVICE_SELECTOR": "level_zero:*"}).ids == ("0", "1")


def test_a_card_and_its_tiles_are_never_locked_at_once(two_cards, tmp_path):
    two_cards(2)
    devices = [
        *find_pool(["0", "1"], "auto", {}).devices,
        *find_pool(["0"], "auto", {HIERARCHY: "COMPOSITE"}).devices,
    ]
    first, second, card = (locks.lock_path(str(tmp_path), device.identity) for device in devices)
    assert locks.try_acquire(first, "a") is None
    assert locks.try_acquire(second, "b") is None
    locks.release(first)
    assert locks.try_acquire(card, "c")
    locks.release(second)
    assert locks.try_acquire(card, "c") is None
    assert locks.try_acquire(first, "a")
    locks.release(card)
