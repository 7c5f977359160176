"""Discovery, against stand-in programs on PATH."""

import os
import socket

import pytest

from pytest_ciresults import CiResultsError
from pytest_ciresults.devices import machine, vendors
from pytest_ciresults.devices.ids import parse_device_list
from pytest_ciresults.devices.pool import describe_unpinned, find_pool
from pytest_ciresults.devices.visibility import single_inherited_device

TWO_GPUS = "GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-aaa1)\nGPU 1: NVIDIA A100-SXM4-80GB (UUID: GPU-bbb2)"
SPLIT_GPU = """GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-aaa1)
  MIG 1g.20gb     Device  0: (UUID: MIG-c1)
  MIG 1g.20gb     Device  1: (UUID: MIG-c2)
GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-bbb2)"""
NPUS = """\tNPU ID     Chip ID     Chip Logic ID     Chip Name
\t215        0           0                 Ascend 910B3
\t215        1           1                 Ascend 910B3
\t215        2           -                 Mcu"""
AMD = """GPU: 0
    UUID: 12ff74a1
    HIP_ID: 1
    HIP_UUID: GPU-cd18
GPU: 1
    HIP_ID: 0
    HIP_UUID: GPU-ab12"""
XPUS = '{"device_list": [{"device_id": 0, "uuid": "u0"}, {"device_id": 1, "uuid": "u1"}]}'
OUTPUTS = {"nvidia-smi": TWO_GPUS, "npu-smi": NPUS, "amd-smi": AMD, "xpu-smi": XPUS}


@pytest.fixture
def install(project, monkeypatch):
    monkeypatch.setenv("PATH", str(project.path / "bin"))
    for name, vendor in vendors.VENDORS.items():
        monkeypatch.setitem(vendors.VENDORS, name, vendor._replace(driver_node=None))

    def install(program, output=None, script=None):
        project.install_program(program, script or f"cat <<'END'\n{output or OUTPUTS[program]}\nEND")

    return install


@pytest.mark.parametrize(
    ("text", "ids"), [("0-2,5", "0 1 2 5"), (" 07 , 1", "7 1"), ("GPU-4e-95,MIG-1", "GPU-4e-95 MIG-1"), ("0.1", "0.1")]
)
def test_device_lists(text, ids):
    assert parse_device_list(text) == tuple(ids.split())


@pytest.mark.parametrize("text", ["", "0,,1", "0-", "-1", "3-1", "0,0", "0-3,2", "0-999999", "all", "0 1", "a-b-", "٣"])
def test_bad_device_lists(text):
    with pytest.raises(CiResultsError, match="--ci-devices="):
        parse_device_list(text)


ROCM_SECOND = {"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"}


@pytest.mark.parametrize(
    ("program", "platform", "environ", "ids", "last"),
    [
        ("nvidia-smi", "auto", {}, "0 1", {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}),
        ("nvidia-smi", "auto", {"CUDA_VISIBLE_DEVICES": "3,2,-1,0"}, "3 2", {"CUDA_VISIBLE_DEVICES": "2"}),
        (None, "auto", {"CUDA_VISIBLE_DEVICES": "MIG-x"}, "MIG-x", {"CUDA_VISIBLE_DEVICES": "MIG-x"}),
        ("npu-smi", "auto", {}, "0 1", {"ASCEND_RT_VISIBLE_DEVICES": "1", "DEVICE_ID": "0"}),
        ("npu-smi", "auto", {"CUDA_VISIBLE_DEVICES": ""}, "0 1", {"ASCEND_RT_VISIBLE_DEVICES": "1", "DEVICE_ID": "0"}),
        ("npu-smi", "ascend-id", {}, "0 1", {"DEVICE_ID": "1"}),
        (None, "ascend-id", {"ASCEND_RT_VISIBLE_DEVICES": "4,6"}, "4 6", {"DEVICE_ID": "1"}),
        ("amd-smi", "auto", {}, "0 1", {"ROCR_VISIBLE_DEVICES": "1", **ROCM_SECOND}),
        ("amd-smi", "auto", {"CUDA_VISIBLE_DEVICES": "1"}, "1", {"ROCR_VISIBLE_DEVICES": "1", **ROCM_SECOND}),
        (
            None, "auto", {"ROCR_VISIBLE_DEVICES": "0,3,4,7", "HIP_VISIBLE_DEVICES": "0,1"},
            "0 3", {"ROCR_VISIBLE_DEVICES": "3", **ROCM_SECOND},
        ),
        ("xpu-smi", "auto", {}, "0 1", {"ZE_AFFINITY_MASK": "1"}),
        (None, "auto", {"ZE_AFFINITY_MASK": "0.0,0.1"}, "0.0 0.1", {"ZE_AFFINITY_MASK": "0.1"}),
    ],
)  # fmt: skip
def test_auto_finds_the_pool_and_its_variables(install, program, platform, environ, ids, last):
    if program:
        install(program)
    pool = find_pool(None, platform, environ)
    assert pool.ids == tuple(ids.split())
    assert pool.variables(pool.ids[-1:]) == last


def test_ascend_masks_ascend(install):
    pool = find_pool(["10", "2"], "ascend", {})
    assert pool.variables(pool.ids)["ASCEND_RT_VISIBLE_DEVICES"] == "2,10"


def test_a_split_gpu_is_used_through_its_slices(install):
    install("nvidia-smi", SPLIT_GPU)
    pool = find_pool(None, "auto", {})
    assert (pool.ids, pool.model) == (("MIG-c1", "MIG-c2", "1"), "H100")
    assert pool.variables(["1"])["CUDA_VISIBLE_DEVICES"] == "GPU-bbb2"


def test_a_device_has_one_identity_however_it_is_named(install):
    install("nvidia-smi")
    pools = [find_pool(["1"], "auto", {}), find_pool(["GPU-bb"], "auto", {})]
    pools.append(find_pool(None, "auto", {"CUDA_VISIBLE_DEVICES": "1"}))
    assert {pool.devices[0].identity for pool in pools} == {"cuda-GPU-bbb2"}


@pytest.mark.parametrize(
    ("wanted", "environ", "cause"),
    [
        (["0"], {"CUDA_VISIBLE_DEVICES": "2,3"}, "outside this job's CUDA_VISIBLE_DEVICES=2,3"),
        (None, {"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, "hides every device"),
        (["2"], {}, "no cuda device 2"),
        (["0", "GPU-aaa1"], {}, "the same device"),
    ],
)
def test_devices_that_are_not_there(install, wanted, environ, cause):
    install("nvidia-smi")
    with pytest.raises(CiResultsError, match=cause):
        find_pool(wanted, "auto", environ)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'Driver/library version mismatch'; exit 18", r"status 18 \(Driver"),
        ("echo 'No devices were found'", "listed no device"),
        (f"echo '{TWO_GPUS}'; echo 'Unable to determine the device handle for gpu 3'", "gpu 3"),
    ],
)
def test_a_failing_program_never_falls_back_to_labels(install, script, cause):
    install("nvidia-smi", script=script)
    with pytest.raises(CiResultsError, match=cause):
        find_pool(["0", "1"], "auto", {})
    assert describe_unpinned("auto", {}).devices == ()


def test_a_hanging_program_is_given_up(install):
    install("npu-smi", script="sleep 600")
    with pytest.raises(CiResultsError, match="no answer"):
        vendors.list_cards(vendors.VENDORS["ascend"], patience=0.1)


def test_auto_without_a_device_says_what_it_tried(install):
    with pytest.raises(CiResultsError, match=r"CUDA_VISIBLE_DEVICES.*nvidia-smi, npu-smi, amd-smi"):
        find_pool(None, "auto", {"NVIDIA_VISIBLE_DEVICES": "all"})


@pytest.mark.parametrize(
    ("platform", "environ", "device"),
    [
        ("cuda", {"CUDA_VISIBLE_DEVICES": "5"}, "5"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "5,6", "DEVICE_ID": "0"}, None),
        ("ascend", {"ASCEND_RT_VISIBLE_DEVICES": "5", "DEVICE_ID": "0"}, "5"),
        ("ascend", {"ASCEND_RT_VISIBLE_DEVICES": "5,6", "DEVICE_ID": "1"}, "6"),
        ("cpu", {"DEVICE_ID": "3"}, "3"),
    ],
)
def test_the_one_inherited_device(platform, environ, device):
    assert single_inherited_device(platform, environ) == device


@pytest.mark.parametrize(("program", "pattern"), [("npu-smi", "ASCEND_{}_910B"), ("nvidia-smi", "GPU_{}_A100")])
def test_env_type_names_the_accelerator(install, program, pattern):
    machine_part = machine.env_type(describe_unpinned("auto", {})).removeprefix("CPU_")
    install(program)
    assert machine.env_type(describe_unpinned("auto", os.environ)) == pattern.format(machine_part)


def test_the_address_is_one_of_this_hosts_own_and_needs_no_lookup(monkeypatch):
    for name in ("gethostbyname", "getaddrinfo", "getfqdn"):
        monkeypatch.delattr(socket, name)
    monkeypatch.setattr(socket.socket, "connect", None)
    import psutil

    assert machine.address() in {each.address for found in psutil.net_if_addrs().values() for each in found}
