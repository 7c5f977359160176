"""Discovery, against stand-in programs on PATH."""

import os
import pickle
import socket

import pytest

from pytest_ciresults import CiResultsError
from pytest_ciresults.devices import machine, vendors
from pytest_ciresults.devices.ids import parse_device_list
from pytest_ciresults.devices.pool import describe_unpinned, find_pool
from pytest_ciresults.devices.visibility import single_inherited_device
from tests.devices.stand_ins import NPUS, SPLIT_GPU, TWO_GPUS, gpus


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("0-2,5", "0 1 2 5"),
        (" 07 , 1", "7 1"),
        ("GPU-4e-95,MIG-1", "GPU-4e-95 MIG-1"),
        ("0.1", "0.1"),
    ],
)
def test_device_lists(text, ids):
    assert parse_device_list(text) == tuple(ids.split())


@pytest.mark.parametrize(
    "text", ["", "0,,1", "0-", "-1", "3-1", "0,0", "0-3,2", "0-999999", "all", "0 1", "a-b-", "٣"]
)
def test_bad_device_lists(text):
    with pytest.raises(CiResultsError, match="--ci-devices="):
        parse_device_list(text)


@pytest.mark.parametrize(
    ("program", "platform", "environ", "ids", "last"),
    [
        (
            "nvidia-smi",
            "auto",
            {},
            "0 1",
            {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
        ),
        (
            "nvidia-smi",
            "auto",
            {"CUDA_VISIBLE_DEVICES": "1,-1,0"},
            "1",
            {"CUDA_VISIBLE_DEVICES": "1"},
        ),
        (
            None,
            "auto",
            {"CUDA_VISIBLE_DEVICES": "MIG-x"},
            "MIG-x",
            {"CUDA_VISIBLE_DEVICES": "MIG-x"},
        ),
        ("npu-smi", "auto", {}, "0 1", {"ASCEND_RT_VISIBLE_DEVICES": "1", "DEVICE_ID": "0"}),
        (
            "npu-smi",
            "auto",
            {"CUDA_VISIBLE_DEVICES": ""},
            "0 1",
            {"ASCEND_RT_VISIBLE_DEVICES": "1", "DEVICE_ID": "0"},
        ),
        ("npu-smi", "ascend-id", {}, "0 1", {"DEVICE_ID": "1"}),
        (None, "ascend-id", {"ASCEND_RT_VISIBLE_DEVICES": "4,6"}, "4 6", {"DEVICE_ID": "1"}),
        ("amd-smi", "auto", {}, "0 1", {"HIP_VISIBLE_DEVICES": "1"}),
        ("amd-smi", "auto", {"ROCR_VISIBLE_DEVICES": "0,1"}, "0 1", {"ROCR_VISIBLE_DEVICES": "1"}),
        ("amd-smi", "auto", {"CUDA_VISIBLE_DEVICES": "1"}, "1", {"CUDA_VISIBLE_DEVICES": "1"}),
        (
            None,
            "auto",
            {"ROCR_VISIBLE_DEVICES": "0,3,4,7", "HIP_VISIBLE_DEVICES": "0,1"},
            "0 3",
            {"ROCR_VISIBLE_DEVICES": "3", "HIP_VISIBLE_DEVICES": "0"},
        ),
        (None, "auto", {"ZE_AFFINITY_MASK": "0.0,0.1"}, "0.0 0.1", {"ZE_AFFINITY_MASK": "0.1"}),
    ],
)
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
    assert pool.ids == ("MIG-c1", "MIG-c2", "1")
    assert pool.model == "H100"
    assert pool.variables(["1"])["CUDA_VISIBLE_DEVICES"] == "GPU-bbb2"


def test_a_device_has_one_identity_however_it_is_named(install):
    install("nvidia-smi")
    pools = [find_pool(["1"], "auto", {}), find_pool(["GPU-bb"], "auto", {})]
    pools.append(find_pool(None, "auto", {"CUDA_VISIBLE_DEVICES": "1"}))
    assert {pool.devices[0].identity for pool in pools} == {"cuda-GPU-bbb2"}


@pytest.mark.parametrize(
    ("wanted", "environ", "cause"),
    [
        (["0"], {"CUDA_VISIBLE_DEVICES": "1"}, "outside this job's CUDA_VISIBLE_DEVICES=1"),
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
        vendors.list_cards(vendors.VENDORS["ascend"], timeout=0.1)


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


@pytest.mark.parametrize(
    ("program", "pattern"), [("npu-smi", "ASCEND_{}_910B"), ("nvidia-smi", "GPU_{}_A100")]
)
def test_env_type_names_the_accelerator(install, program, pattern):
    machine_part = machine.env_type(describe_unpinned("auto", {})).removeprefix("CPU_")
    install(program)
    assert machine.env_type(describe_unpinned("auto", os.environ)) == pattern.format(machine_part)


def test_the_address_is_one_of_this_hosts_own_and_needs_no_lookup(monkeypatch):
    for name in ("gethostbyname", "getaddrinfo", "getfqdn"):
        monkeypatch.delattr(socket, name)
    monkeypatch.setattr(socket.socket, "connect", None)
    import psutil

    assert machine.address() in {
        each.address for found in psutil.net_if_addrs().values() for each in found
    }


@pytest.mark.parametrize(
    ("program", "wanted", "environ", "combinable"),
    [
        (SPLIT_GPU, None, {}, ("1",)),
        (SPLIT_GPU, None, {"CUDA_VISIBLE_DEVICES": "MIG-c2,GPU-bbb2"}, ("GPU-bbb2",)),
        (SPLIT_GPU, None, {"CUDA_VISIBLE_DEVICES": "GPU-aaa1,GPU-bbb2"}, ("GPU-bbb2",)),
        (SPLIT_GPU, None, {"CUDA_VISIBLE_DEVICES": "0,1"}, ("1",)),
        (None, ["MIG-c1", "MIG-c2"], {}, ()),
        (TWO_GPUS, None, {}, ("0", "1")),
    ],
    ids=[
        "discovered",
        "inherited",
        "split gpu by uuid",
        "split gpu by number",
        "named",
        "no slices",
    ],
)
def test_only_whole_gpus_can_be_combined(install, program, wanted, environ, combinable):
    if program:
        install("nvidia-smi", program)
    assert find_pool(wanted, "auto", environ).combinable_ids == combinable


@pytest.mark.parametrize(
    ("wanted", "environ"), [("4567", {}), (None, {"ASCEND_RT_VISIBLE_DEVICES": "4,5,6,7"})]
)
def test_under_ascend_id_a_case_on_several_devices_gets_the_mask(install, wanted, environ):
    pool = find_pool(wanted and list(wanted), "ascend-id", environ)
    assert pool.variables(["7", "5"]) == {"ASCEND_RT_VISIBLE_DEVICES": "5,7", "DEVICE_ID": "0"}
    assert list(pool.variables(["5"])) == ["DEVICE_ID"]


@pytest.mark.parametrize(
    ("platform", "name", "ids", "rewritten"),
    [
        ("cuda", "DEVICE_ID", "23", "0"),
        ("rocm", "DEVICE_ID", "2", "0"),
        ("xpu", "DEVICE_ID", "2", "0"),
        ("ascend", "ASCEND_DEVICE_ID", "2", "0"),
        ("ascend-id", "ASCEND_DEVICE_ID", "2", "2"),
    ],
)
def test_an_inherited_index_follows_the_mask(install, platform, name, ids, rewritten):
    assert find_pool(["2", "3"], platform, {name: "3"}).variables(list(ids))[name] == rewritten
    assert name not in find_pool(["2", "3"], platform, {}).variables(list(ids))


def test_a_device_id_that_is_no_number_belongs_to_someone_else(install):
    assert "DEVICE_ID" not in find_pool(["0"], "cuda", {"DEVICE_ID": "sensor-7"}).variables(["0"])


def test_the_opencl_list_limits_the_pool_and_follows_the_mask(install):
    pool = find_pool(None, "rocm", {"GPU_DEVICE_ORDINAL": "2,3"})
    assert pool.ids == ("2", "3")
    assert pool.variables(["3"]) == {"HIP_VISIBLE_DEVICES": "3", "GPU_DEVICE_ORDINAL": "3"}
    assert pool.variables(pool.ids)["GPU_DEVICE_ORDINAL"] == "2,3"


@pytest.mark.parametrize(
    ("program", "name", "listed", "seen"),
    [
        ("nvidia-smi", "CUDA_VISIBLE_DEVICES", "0,1,2,3", "0,1"),
        ("nvidia-smi", "CUDA_VISIBLE_DEVICES", "1,2,0", "1"),
        ("nvidia-smi", "CUDA_VISIBLE_DEVICES", "GPU-bbb,GPU-gone", "GPU-bbb"),
        ("amd-smi", "ROCR_VISIBLE_DEVICES", "0,1,2", "0,1"),
        ("npu-smi", "ASCEND_RT_VISIBLE_DEVICES", "1,2", "1"),
    ],
)
def test_an_inherited_list_ends_at_the_first_device_that_the_host_lacks(
    install, program, name, listed, seen
):
    install(program)
    pool = find_pool(None, "auto", {name: listed})
    assert ",".join(pool.ids) == seen
    assert pool.notices == (
        f"{name}={listed} names a device that is not among this host's 2, "
        f"so the runtime sees only {seen}; correct the list",
    )


@pytest.mark.parametrize(
    ("wanted", "listed", "cause"),
    [
        (None, "2,3", "the runtime sees none"),
        (["2"], "0,1,2", "outside .* sees only 0,1; choose from 0,1"),
    ],
)
def test_an_inherited_device_that_the_host_lacks_is_refused(install, wanted, listed, cause):
    install("nvidia-smi")
    with pytest.raises(CiResultsError, match=cause):
        find_pool(wanted, "auto", {"CUDA_VISIBLE_DEVICES": listed})


@pytest.mark.parametrize(
    ("script", "listed"),
    [("exit 9", "0,1,2,3"), (f"echo '{SPLIT_GPU}'", "MIG-GPU-aaa1/7/0")],
    ids=["fails", "old name"],
)
def test_an_inherited_list_stands_where_the_program_cannot_judge_it(install, script, listed):
    install("nvidia-smi", script=script)
    pool = find_pool(None, "auto", {"CUDA_VISIBLE_DEVICES": listed})
    assert ",".join(pool.ids) == listed
    assert pool.notices == ()


def test_a_pool_travels_between_hosts_as_a_key(install):
    install("nvidia-smi", SPLIT_GPU)
    pools = [
        find_pool(None, "auto", environ)
        for environ in ({"DEVICE_ID": "3"}, {"CUDA_VISIBLE_DEVICES": "1,9"})
    ]
    assert set(pickle.loads(pickle.dumps(pools))) == set(pools)


MIXED_GPUS = gpus("NVIDIA A100-SXM4-80GB", "NVIDIA H100 80GB HBM3")


@pytest.mark.parametrize(
    ("environ", "ending"),
    [
        ({"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "_H100"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-1abc"}, "_H100"),
        ({"CUDA_VISIBLE_DEVICES": "1,0"}, "_A100_H100"),
        ({}, "_A100_H100"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, ""),
    ],
)
@pytest.mark.parametrize("platform", ["auto", "cuda"])
def test_env_type_names_the_models_that_the_job_has(install, platform, environ, ending):
    expected = machine.env_type(describe_unpinned("cuda", {})) + ending
    install("nvidia-smi", MIXED_GPUS)
    assert machine.env_type(find_pool(None, platform, environ)) == expected
    assert machine.env_type(describe_unpinned(platform, environ)) == expected


def test_the_model_is_that_of_the_named_devices(install):
    install("nvidia-smi", MIXED_GPUS)
    assert find_pool(["1"], "auto", {}).model == "H100"
    assert (
        find_pool(["GPU-1abc"], "auto", {"CUDA_VISIBLE_DEVICES": "GPU-0abc,GPU-1abc"}).model
        == "H100"
    )


def test_an_index_in_cudas_own_order_on_a_mixed_host_gets_a_notice(install):
    install("nvidia-smi", MIXED_GPUS)
    (notice,) = find_pool(None, "auto", {"CUDA_VISIBLE_DEVICES": "1"}).notices
    assert "set CUDA_DEVICE_ORDER=PCI_BUS_ID" in notice


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("Quadro RTX 6000", "RTX6000"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX6000ADA"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTXPRO6000"),
        ("NVIDIA RTX A6000", "RTXA6000"),
        ("NVIDIA GeForce RTX 4070", "RTX4070"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX4070TISUPER"),
        ("NVIDIA GeForce RTX 4070 Laptop GPU", "RTX4070LAPTOP"),
        ("NVIDIA TITAN V", "TITANV"),
        ("Tesla V100-SXM2-32GB", "V100"),
        ("NVIDIA H100 PCIe", "H100"),
        ("NVIDIA L40S", "L40S"),
    ],
)
def test_gpu_models(install, name, model):
    install("nvidia-smi", gpus(name))
    assert find_pool(None, "auto", {}).model == model


def identities(pool):
    return [device.identity for device in pool.devices]


@pytest.mark.parametrize("environ", [{}, {"ASCEND_RT_VISIBLE_DEVICES": "0,1"}])
def test_an_ascend_chip_is_known_by_its_physical_id(install, environ):
    titles = "NPU ID  Chip ID  Chip Logic ID  Chip Phy-ID  Chip Name"
    install("npu-smi", f"{titles}\n2 0 0 4 Ascend910\n2 1 1 5 Ascend910\n2 2 - - Mcu")
    pool = find_pool(None, "auto", environ)
    assert pool.ids == ("0", "1")
    assert identities(pool) == ["ascend-4", "ascend-5"]


def test_without_a_physical_id_an_ascend_chip_is_known_by_its_card(install):
    install("npu-smi", NPUS)
    assert identities(find_pool(None, "auto", {})) == ["ascend-215", "ascend-215.1"]


def amd_partitions(*partitions):
    block = "GPU: {0}\n    PARTITION_ID: {1}\n    HIP_ID: {0}\n    HIP_UUID: GPU-cd18"
    return "\n".join(block.format(*each) for each in enumerate(partitions))


@pytest.mark.parametrize("environ", [{}, {"ROCR_VISIBLE_DEVICES": "0,1"}])
@pytest.mark.parametrize(
    ("partitions", "expected"),
    [
        ((0, 1), ["rocm-GPU-cd18", "rocm-GPU-cd18.1"]),
        ((4, 5), ["rocm-GPU-cd18.4", "rocm-GPU-cd18.5"]),
        (("N/A", "N/A"), ["rocm-0", "rocm-1"]),
    ],
)
def test_amd_partitions_that_share_a_uuid_are_different_devices(
    install, environ, partitions, expected
):
    install("amd-smi", amd_partitions(*partitions))
    assert identities(find_pool(None, "auto", environ)) == expected


def test_a_shared_uuid_names_no_single_partition(install):
    install("amd-smi", amd_partitions(0, 1))
    with pytest.raises(CiResultsError, match="more than one rocm device GPU-cd18; choose from 0,1"):
        find_pool(["GPU-cd18"], "auto", {})


OLD_AMD_SMI = """[ "$2" = -e ] && { echo "Parameter '-e' is invalid" >&2; exit 2; }
printf 'GPU: 0\\n    BDF: 0000:0c:00.0\\nGPU: 1\\n    BDF: 0000:22:00.0\\n'"""


def test_named_devices_work_with_an_old_amd_smi(install):
    install("amd-smi", script=OLD_AMD_SMI)
    assert find_pool(["0", "1"], "auto", {}).variables(["1"]) == {"HIP_VISIBLE_DEVICES": "1"}


def test_auto_with_an_old_amd_smi_asks_for_names(install):
    install("amd-smi", script=OLD_AMD_SMI)
    with pytest.raises(CiResultsError, match=r"ROCm 6\.4; name the devices"):
        find_pool(None, "auto", {})


def test_a_broken_amd_smi_is_not_taken_for_an_old_one(install):
    install("amd-smi", script="echo 'Drivers not loaded' >&2; exit 255")
    with pytest.raises(CiResultsError, match=r"Drivers not loaded.*repair it"):
        find_pool(["0", "1"], "auto", {})


def test_the_mask_counts_amd_gpus_by_position_where_a_container_lacks_some(install):
    install(
        "amd-smi",
        "GPU: 0\n    HIP_ID: 3\n    HIP_UUID: GPU-cd18\n"
        "GPU: 1\n    HIP_ID: 0\n    HIP_UUID: GPU-ab12",
    )
    pool = find_pool(None, "auto", {})
    assert pool.ids == ("0", "1")
    assert identities(pool) == ["rocm-GPU-ab12", "rocm-GPU-cd18"]
    assert find_pool(["GPU-cd18"], "auto", {}).variables(["GPU-cd18"]) == {
        "HIP_VISIBLE_DEVICES": "1"
    }


FIRST_GPU_HAS_NO_SLICES = (
    f"""[ "$1" = -L ] && echo '{TWO_GPUS}' || printf 'GPU-aaa1, Enabled\\nGPU-bbb2, Disabled\\n'"""
)


@pytest.mark.parametrize(
    ("environ", "mask"), [({}, "GPU-bbb2"), ({"CUDA_VISIBLE_DEVICES": "0,1"}, "1")]
)
def test_a_gpu_with_mig_on_and_no_slices_gets_no_worker(install, environ, mask):
    install("nvidia-smi", script=FIRST_GPU_HAS_NO_SLICES)
    pool = find_pool(None, "auto", environ)
    assert pool.ids == ("1",)
    assert pool.variables(pool.ids)["CUDA_VISIBLE_DEVICES"] == mask
    assert pool.notices[0].startswith("MIG is on for GPU 0 and no slice exists")


@pytest.mark.parametrize(
    ("wanted", "environ"), [(["0", "1"], {}), (None, {"CUDA_VISIBLE_DEVICES": "GPU-aaa1"})]
)
def test_a_run_that_needs_a_gpu_without_slices_is_refused(install, wanted, environ):
    install("nvidia-smi", script=FIRST_GPU_HAS_NO_SLICES)
    with pytest.raises(CiResultsError, match="create slices, or switch MIG off"):
        find_pool(wanted, "auto", environ)


def test_a_running_mps_gets_a_notice(install, tmp_path):
    install("nvidia-smi")
    environ = {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path)}
    assert find_pool(None, "auto", environ).notices == ()
    (tmp_path / "control").touch()
    assert "MPS is on" in find_pool(None, "auto", environ).notices[0]


@pytest.mark.slow
def test_a_dgx_spark_is_shared_by_the_hosts_memory(project):
    project.install_program("nvidia-smi", f"echo '{gpus('NVIDIA GB10')}'")
    project.write(
        test_a="""
        @pytest.mark.ci_needs(memory="10MiB")
        @pytest.mark.parametrize("n", range(2))
        def test_it(n): note("began"); wait_for("began", 2)
        """
    )
    project.record("--ci-devices=auto", "--ci-share=2")
    assert list(project.results().values()) == ["pass", "pass"]
