"""Which process gets which device, and when."""

import shutil
import subprocess
import sys

import pytest

from tests.harness import wait_until

AT_IMPORT = """
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    note("import", saw=os.environ.get("CUDA_VISIBLE_DEVICES"), worker=worker)
"""
ONE_TEST = "def test_one(): pass"


def seen_by_workers(project):
    notes = [note for note in project.notes("import") if note["worker"]]
    return [note["saw"] for note in sorted(notes, key=lambda note: note["worker"])]


@pytest.mark.parametrize(
    ("workers", "expected"), [pytest.param("-n4", "2323", marks=pytest.mark.slow), ("-nauto", "23")]
)
def test_workers_share_out_the_inherited_list_before_any_import(project, workers, expected):
    project.env = {"CUDA_VISIBLE_DEVICES": "2,3", "PYTHONPATH": str(project.path)}
    project.write(early_plugin=AT_IMPORT, test_one=ONE_TEST)
    outcome = project.record("--ci-devices=auto", "-pearly_plugin", workers)
    assert seen_by_workers(project) == [*expected, "2,3"]  # the last one only collects
    assert "devices 2,3 (cuda), pinned by CUDA_VISIBLE_DEVICES" in outcome.output


@pytest.mark.parametrize(
    ("mode", "seen"),
    [
        ("-n0", "3,5"),
        pytest.param("--pdb", "3,5", marks=pytest.mark.slow),
        pytest.param("-pno:xdist", "3,5", marks=pytest.mark.slow),
        pytest.param("-n0 --ci-no-widen", "3", marks=pytest.mark.slow),
    ],
)
def test_a_run_without_workers_takes_its_devices_before_conftest(project, mode, seen):
    project.env = {"CUDA_VISIBLE_DEVICES": "2,3,5"}
    project.write(conftest=AT_IMPORT, test_one=ONE_TEST)
    project.record("--ci-devices=3,5", *mode.split())
    assert [note["saw"] for note in project.notes("import")] == [seen]
    assert project.column("Device ID") == {"test_one": seen.replace(",", "+")}


@pytest.mark.slow
def test_without_devices_nothing_is_pinned_and_the_inherited_one_is_recorded(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "6"}
    project.write(conftest=AT_IMPORT, test_one=ONE_TEST)
    project.record("-n2")
    assert seen_by_workers(project) == ["6", "6"]
    assert project.column("Device ID") == {"test_one": "6"}


@pytest.mark.slow
def test_running_cases_have_their_own_device_and_port_and_the_run_leaves_nothing_behind(project):
    project.write(
        test_pair="""
        import socket
        @pytest.mark.parametrize("n", range(2))
        def test_case(ci_device, n):
            with socket.create_server(("127.0.0.1", ci_device.port)):
                note("port", port=ci_device.port, ids=ci_device.ids, platform=ci_device.platform)
                wait_for("port", 2)
        """
    )
    outcome = project.record("--ci-devices=4,7")
    first, second = project.notes("port")
    assert first["port"] != second["port"]
    assert sorted(first["ids"] + second["ids"]) == ["4", "7"]
    assert first["platform"] == "cpu"
    for text in (
        "the ids are only labels",
        "device 4: 1 case, busy",
        f"results: {project.path / 'out.csv'}",
    ):
        assert text in outcome.output
    wait_until(lambda: not project.leftovers(), "the watchdogs to go")
    assert not list(project.path.glob("tmp/ciresults-*"))


def real_gpus():
    if not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not real_gpus(), reason="needs an NVIDIA GPU")
def test_the_driver_shows_each_worker_one_real_gpu(project):
    (project.path / "bin" / "nvidia-smi").symlink_to(shutil.which("nvidia-smi"))
    project.write(
        test_gpu="""
        def test_driver():
            cuda = ctypes.CDLL("libcuda.so.1")
            count = ctypes.c_int()
            uuid = ctypes.create_string_buffer(16)
            assert cuda.cuInit(0) == cuda.cuDeviceGetCount(ctypes.byref(count)) == 0
            assert count.value == 1
            assert cuda.cuDeviceGetUuid_v2(uuid, 0) == 0
            note("gpu", uuid=uuid.raw.hex())
        """
    )
    project.record("--ci-devices=auto", "--dist=each")
    uuids = {note["uuid"] for note in project.notes("gpu")}
    assert len(uuids) == len(project.journal("host")[0]["devices"])
    assert project.rows()[0]["Env Type"].startswith("GPU_")


@pytest.mark.slow
def test_only_whole_gpus_serve_a_case_on_several_devices(project):
    slices = "".join(f"  MIG 1g.20gb     Device  {n}: (UUID: MIG-5965dcb{n})\n" for n in range(2))
    listing = (
        f"GPU 0: NVIDIA A100 (UUID: GPU-4e95022b)\n{slices}GPU 1: NVIDIA A100 (UUID: GPU-b460f740)"
    )
    project.install_program("nvidia-smi", f"echo '{listing}'")
    project.write(
        test_wide="""
        @pytest.mark.allcards
        def test_all(): assert os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-b460f740"
        @pytest.mark.ci_needs(devices=2)
        def test_two(): pass
        """
    )
    project.record("--ci-devices=auto", status=1)
    assert project.results() == {"test_all": "pass", "test_two": "error"}
    assert "MIG slices cannot be combined" in project.message("test_two")


@pytest.mark.slow
def test_the_header_says_that_an_inherited_list_names_gpus_that_are_not_there(project):
    project.install_program("nvidia-smi", "echo 'GPU 0: NVIDIA A100 (UUID: GPU-4e95022b)'")
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(test_one=ONE_TEST)
    header = project.record("--ci-devices=auto").output.partition("rootdir")[0]
    assert header.count("ciresults:") == 2
    assert project.journal("host")[0]["devices"] == ["0"]
