"""Which platform a host is taken for, above all in a Slurm job."""

import pytest

from pytest_ciresults import CiResultsError
from pytest_ciresults.devices import detection
from pytest_ciresults.devices.pool import describe_unpinned, detect_platform, find_pool
from tests.devices.stand_ins import slurm_job

FOUR_AMD_GPUS = "\n".join(
    f"GPU: {number}\n    HIP_ID: {number}\n    HIP_UUID: GPU-a{number}" for number in range(4)
)


@pytest.mark.parametrize(
    ("programs", "drivers", "environ", "platform"),
    [
        ("", "cuda", slurm_job("0,1"), "cuda"),
        ("", "rocm", slurm_job("0,3"), "rocm"),
        ("nvidia-smi", "rocm", slurm_job("0,1"), "cuda"),
        ("amd-smi", "cuda", slurm_job("0,1"), "rocm"),
        ("xpu-smi", "", slurm_job("0,1"), "xpu"),
        ("npu-smi", "", slurm_job("0,1"), "ascend"),
        ("", "ascend", {"CUDA_VISIBLE_DEVICES": "0"}, "ascend"),
        ("", "rocm", {"CUDA_VISIBLE_DEVICES": "0"}, "rocm"),
        ("", "cuda", {"ROCR_VISIBLE_DEVICES": "0"}, "cuda"),
    ],
)
def test_hardware_outranks_variables(install, load_driver, programs, drivers, environ, platform):
    for program in programs.split():
        install(program)
    for driver in drivers.split():
        load_driver(driver)
    assert detect_platform(environ) == find_pool(["0"], "auto", environ).platform == platform


def test_a_mask_chooses_among_the_hardware_that_is_there(install, load_driver):
    install("nvidia-smi")
    load_driver("rocm")
    assert detect_platform({}) == "cuda"
    assert detect_platform({"ROCR_VISIBLE_DEVICES": "0"}) == "rocm"


def test_several_vendors_masks_mean_cuda_where_no_other_runtime_could_work(install, monkeypatch):
    monkeypatch.setattr(detection, "RENDER_DEVICES", "/dev/null/dri")
    assert find_pool(None, "auto", slurm_job("0,1")).platform == "cuda"


def test_several_vendors_masks_alone_ask_for_the_platform(install, monkeypatch):
    monkeypatch.setattr(detection, "RENDER_DEVICES", "/dev")
    with pytest.raises(
        CiResultsError, match="pass --ci-platform=cuda or --ci-platform=rocm or --ci-platform=xpu"
    ):
        find_pool(None, "auto", slurm_job("0,1"))
    assert find_pool(None, "xpu", slurm_job("0,1")).ids == ("0", "1")


def test_a_run_that_pins_nothing_is_not_asked(install):
    assert (
        detect_platform(slurm_job("0,1"))
        == describe_unpinned("auto", slurm_job("0,1")).platform
        == "cuda"
    )


@pytest.mark.parametrize(
    ("environ", "platform"),
    [
        (
            {"ROCR_VISIBLE_DEVICES": "3", "HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0"},
            "rocm",
        ),
        ({"ASCEND_RT_VISIBLE_DEVICES": "3", "CUDA_VISIBLE_DEVICES": ""}, "ascend"),
        ({"CUDA_VISIBLE_DEVICES": "3", "GPU_DEVICE_ORDINAL": "3"}, "cuda"),
    ],
)
def test_one_vendors_masks_alone_are_enough(install, environ, platform):
    pool = find_pool(None, "auto", environ)
    assert pool.platform == platform
    assert pool.ids == ("3",)


@pytest.mark.parametrize("dropped", ["nothing", "SLURM_JOB_ID", "ZE_AFFINITY_MASK"])
@pytest.mark.parametrize("devices", ["2,3", "1,2"])
def test_equal_lists_under_slurm_are_one_list(install, devices, dropped):
    install("amd-smi", FOUR_AMD_GPUS)
    pool = find_pool(
        None, "auto", {name: value for name, value in slurm_job(devices).items() if name != dropped}
    )
    assert pool.platform == "rocm"
    assert ",".join(pool.ids) == devices


@pytest.mark.parametrize(
    "environ",
    [
        {"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1,2"},
        {**slurm_job("1,2"), "HIP_VISIBLE_DEVICES": "1"},
    ],
    ids=["outside Slurm", "narrowed in the job"],
)
def test_any_other_second_list_indexes_the_first(install, environ):
    assert find_pool(None, "rocm", environ).ids == ("2",)


def write_suite(project, driver=None):
    """Two cases that run at once, on a host that has only ``driver``'s file."""
    project.write(
        conftest=f"""
        from pytest_ciresults.devices.vendors import VENDORS
        for name, vendor in VENDORS.items():
            VENDORS[name] = vendor._replace(driver_node=__file__ if name == {driver!r} else None)
        """,
        test_pair="""
        @pytest.mark.parametrize("n", range(2))
        def test_case(ci_device, n):
            endings = ("_DEVICES", "_ORDINAL")
            masks = {name: value for name, value in os.environ.items() if name.endswith(endings)}
            note("case", id=ci_device.id, masks=masks)
            wait_for("case", 2)
        """,
    )


def test_a_slurm_job_in_an_nvidia_container_gives_each_worker_its_own_gpu(project):
    project.env = slurm_job("0,1")
    write_suite(project, driver="cuda")
    outcome = project.record("--ci-devices=auto")
    assert "devices 0,1 (cuda)" in outcome.output
    assert {
        note["id"]: note["masks"]["CUDA_VISIBLE_DEVICES"] for note in project.notes("case")
    } == {"0": "0", "1": "1"}
    assert sorted(project.column("Device ID").values()) == ["0", "1"]


@pytest.mark.slow
def test_a_slurm_job_on_an_amd_host_gives_each_worker_its_own_gpu(project):
    project.env = slurm_job("2,3")
    project.install_program("amd-smi", f"echo '{FOUR_AMD_GPUS}'")
    write_suite(project)
    project.record("--ci-devices=auto")
    behind_the_mask = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"), "0")
    assert {note["id"]: note["masks"] for note in project.notes("case")} == {
        device: {"ROCR_VISIBLE_DEVICES": device, **behind_the_mask} for device in "23"
    }
