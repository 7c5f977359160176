"""--ci-share and --ci-cpu-workers, with real memory on the cpu platform."""

import json
import shutil

import pytest

from pytest_ciresults import load_results, summarize
from pytest_ciresults.util.amounts import Amount, amount

MIB = 2**20
ONE_DEVICE = ("--ci-devices=0", "--ci-device-memory=1GiB")
TIMED = """
    def take(mib): return b"x" * (mib * 2**20)

    @pytest.fixture(autouse=True)
    def timed(request):
        note("begin", case=request.node.name)
        yield
        note("end", case=request.node.name)
"""
# What nvidia-ml-py offers, for one card of 1 GiB.
# A process "allocates" by writing a file named after its pid.
NVML = """
    from types import SimpleNamespace as Record

    class NVMLError(Exception): pass
    def nvmlInit(): pass
    def nvmlDeviceGetHandleByUUID(uuid): return uuid
    def allocate(mib): (HERE / f"{os.getpid()}.used").write_text(str(mib * 2**20))

    def nvmlDeviceGetComputeRunningProcesses(handle):
        files = [path for path in HERE.glob("*.used") if os.path.exists(f"/proc/{path.stem}")]
        used = {int(path.stem): int(path.read_text() or 0) for path in files}
        return [Record(pid=pid, usedGpuMemory=size) for pid, size in used.items()]

    def nvmlDeviceGetMemoryInfo(handle):
        used = sum(each.usedGpuMemory for each in nvmlDeviceGetComputeRunningProcesses(handle))
        return Record(total=2**30, free=2**30 - used - int(os.environ.get("STRANGERS", 0)) * 2**20)
"""


def companies(project):
    """The sets of cases that ran at the same moment."""
    running = set()
    seen = []
    for note in project.notes("begin|end"):
        if note["name"] == "begin":
            running.add(note["case"])
        else:
            running.discard(note["case"])
        seen.append(frozenset(running))
    return seen


def peaks(project):
    return {
        case.name: case.peak_memory / MIB for case in load_results(project.path / "out.csv").cases
    }


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("6GiB", Amount(6 * 2**30)),
        ("500 MB", Amount(500_000_000)),
        ("1.5g", Amount(3 * 2**29)),
        ("25%", Amount(share=0.25)),
        (4096, Amount(4096)),
        *(
            (bad, None)
            for bad in ("6 gigs", "120%", "-1GiB", "1,5GiB", 0.25, 1.5, True, float("nan"))
        ),
    ],
)
def test_amounts_as_people_write_them(given, expected):
    assert amount(given) == expected


def test_cases_share_a_device_as_far_as_their_declared_memory_fits(project):
    project.write(
        test_a=TIMED
        + """
    @pytest.mark.ci_needs(memory="25%")
    @pytest.mark.parametrize("n", range(3))
    def test_small(n): note("small"); wait_for("small", 3)

    @pytest.mark.ci_needs(memory="900MiB")
    def test_large(): time.sleep(0.3)

    def test_unknown(): time.sleep(0.3)

    @pytest.mark.ci_needs(memory="2GiB")
    def test_huge(): pass
    """
    )
    project.record(*ONE_DEVICE, "--ci-share=4", status=1)
    assert all(
        len(each) == 1 for each in companies(project) if each & {"test_large", "test_unknown"}
    )
    assert list(project.results().values()).count("pass") == 5
    assert "needs 2 GiB of memory, and the largest device has 1 GiB" in project.message("test_huge")
    leg = summarize(load_results(project.path / "out.csv")).legs[0]
    assert max(leg.devices[0].busy_seconds, leg.lower_bound_seconds) <= leg.wall_seconds
    project.record(*ONE_DEVICE, "--ci-skip-unmet", "-n0", "-k", "huge")
    assert project.results() == {"test_huge": "skip"}


@pytest.mark.slow
def test_the_second_run_packs_by_what_the_first_has_measured(project):
    project.write(
        test_a=TIMED
        + """
    @pytest.mark.parametrize("n", range(2))
    def test_small(n):
        kept = take(100)
        if noted("second"): note("small"); wait_for("small", 2)

    @pytest.mark.parametrize("n", range(2))
    def test_large(n): kept = take(600); time.sleep(0.2)
    """
    )
    project.record(*ONE_DEVICE, "--ci-share=3")
    assert max(map(len, companies(project))) == 1
    project.note("second")
    project.record(*ONE_DEVICE, "--ci-share=3")
    assert not any(each >= {"test_large[0]", "test_large[1]"} for each in companies(project))


@pytest.mark.slow
def test_a_peak_has_the_children_and_the_cases_own_fixtures_but_nothing_of_earlier_cases(project):
    project.write(
        test_a=TIMED
        + """
    leaked = []

    @pytest.fixture(scope="module")
    def model(): return take(150)

    def test_lean(): pass
    def test_spike(): take(300)
    def test_loads(model): pass
    def test_after(): pass
    def test_uses(model): pass
    @pytest.mark.ci_needs(memory="50MiB")
    def test_child():
        code = "import time; kept = b'x' * 250 * 2**20; time.sleep(1)"
        subprocess.run([sys.executable, "-c", code])
    def test_leak(): leaked.append(take(200))
    """
    )
    outcome = project.record(*ONE_DEVICE)
    lean, *others = peaks(project).values()
    assert [each - lean for each in others] == pytest.approx([300, 150, 0, 150, 260, 200], abs=25)
    summary = summarize(load_results(project.path / "out.csv"))
    assert summary.hungriest[0].test == "test_a.py::test_spike"
    assert summary.over_declared[0].test == "test_a.py::test_child"
    assert "but declares 50 MiB: test_a.py::test_child" in outcome.output


@pytest.mark.slow
def test_a_peak_that_a_pool_may_hide_is_unknown(project):
    project.write(
        test_a=TIMED
        + """
    pool = []
    def allocate(mib):
        if not pool: pool.append(take(mib))

    def test_first(): allocate(400)
    def test_second(): allocate(300)
    """
    )
    project.record(*ONE_DEVICE)
    assert project.ending("test_first")["peak_memory"] > 400 * MIB
    assert "peak_memory" not in project.ending("test_second")


@pytest.mark.slow
def test_frameworks_are_told_not_to_take_a_shared_card_unless_the_user_has_spoken(project):
    project.env = {"TF_FORCE_GPU_ALLOW_GROWTH": "false"}
    project.write(test_a="def test_it(): note('ran', seen=dict(os.environ))")
    project.record(*ONE_DEVICE, "--ci-platform=cpu", "--ci-share=2")
    seen = project.notes("ran")[0]["seen"]
    assert seen["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert seen["TF_FORCE_GPU_ALLOW_GROWTH"] == "false"


@pytest.mark.slow
def test_a_worker_that_keeps_memory_makes_way(project):
    project.write(
        test_a=TIMED
        + """
    leaked = []

    @pytest.mark.ci_needs(memory="700MiB")
    @pytest.mark.parametrize("n", range(2))
    def test_it(n): note("ran", leaked=len(leaked)); leaked.append(take(400))
    """
    )
    project.record(*ONE_DEVICE, "--ci-share=2")
    assert [note["leaked"] for note in project.notes("ran")] == [0, 0]


def test_a_case_that_is_crowded_out_runs_again_alone_and_its_estimate_rises(project):
    project.write(
        test_a=TIMED
        + """
    @pytest.mark.ci_needs(memory="100MiB")
    def test_neighbour(): note("here"); wait_for("failing"); time.sleep(0.5)

    @pytest.mark.ci_needs(memory="100MiB")
    def test_greedy():
        wait_for("here")
        if not noted("failing"):
            note("failing")
            raise RuntimeError("CUBLAS_STATUS_NOT_INITIALIZED")
        note("again", beside=noted("begin") - noted("end"))
    """
    )
    project.record(*ONE_DEVICE, "--ci-share=2", "-x")
    crowded, alone = project.ending("test_greedy")["attempts"]
    assert crowded["crowded_out"]
    assert "crowded_out" not in alone
    ends = [note for note in project.notes("end") if note["case"] == "test_neighbour"]
    assert ends[0]["time"] < project.notes("again")[0]["time"]
    assert summarize(load_results(project.path / "out.csv")).flaky == ()
    cache = project.path / ".pytest_cache/d/ciresults/timings.json"
    (cached,) = json.loads(cache.read_text())["env_types"].values()
    assert cached["peaks"]["test_a.py::test_greedy"] > 1.2 * peaks(project)["test_greedy"] * MIB


@pytest.mark.slow
def test_a_session_fixture_that_fails_after_a_wait_fails_the_run(project):
    project.write(
        conftest="""
        @pytest.fixture(scope="session")
        def bad():
            yield
            raise RuntimeError("leak check")
        """,
        test_a="""
        @pytest.mark.ci_needs(memory="10%")
        def test_short(bad): note("short")
        @pytest.mark.ci_needs(memory="40%")
        def test_long(): wait_for("short"); time.sleep(1)
        """,
        test_b="@pytest.mark.ci_needs(memory='99%')\ndef test_whole(): pass",
    )
    cache = {
        "cases": {
            "test_a.py::test_long": 90,
            "test_a.py::test_short": 30,
            "test_b.py::test_whole": 1,
        },
        "modules": {},
    }
    project.write_file(
        ".pytest_cache/d/ciresults/timings.json",
        json.dumps({"version": 1, "env_types": {"X": cache}}),
    )
    assert "leak check" in project.record(*ONE_DEVICE, "--ci-share=2", status=1).output
    assert "error" in (*project.results().values(), *project.run_rows())


@pytest.mark.slow
def test_devices_of_different_sizes_and_cases_with_several(project):
    project.write(
        test_a="""
        @pytest.mark.ci_needs(memory="2GiB")
        @pytest.mark.parametrize("n", range(3))
        def test_large(n): pass
        @pytest.mark.ci_needs(devices=2, memory="2GiB")
        def test_wide(): pass
        """
    )
    project.record(
        "--ci-devices=0-2",
        "--ci-device-memory=1GiB,4GiB,4GiB",
        "--ci-share=2",
        "--ci-lock-devices",
        "--ci-lock-dir=locks",
    )
    assert set(project.column("Device ID").values()) <= {"1", "2", "1+2"}


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--ci-shard=1/1", "--ci-retries=1"]])
def test_cases_without_a_device_run_beside_the_others_in_workers_that_see_none(project, options):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        conftest="""
        def pytest_ciresults_needs(item):
            if item.path.parent.name == "unit": return {"devices": 0}
        """,
        test_gpu="""
        assert os.environ["CUDA_VISIBLE_DEVICES"], "this file needs a device to be imported"
        def test_gpu(): note("gpu"); wait_for("cpu")
        @pytest.mark.ci_needs(devices=0)
        def test_stranded(): pass
        """,
        unit__test_cpu="""
        def test_cpu(): note("cpu", mask=os.environ["CUDA_VISIBLE_DEVICES"]); wait_for("gpu")
        """,
    )
    project.record("--ci-devices=auto", "--ci-platform=cuda", "--ci-cpu-workers=2", *options)
    devices = project.column("Device ID")
    assert devices["test_cpu"] == "cpu"
    assert project.notes("cpu")[0]["mask"] == ""
    assert devices["test_stranded"] in ("0", "1")


@pytest.mark.slow
def test_nvml_tells_the_size_what_others_use_and_each_peak(project):
    project.install_program("nvidia-smi", "echo 'GPU 0: NVIDIA H100 (UUID: GPU-4e95022b)'")
    project.write(
        pynvml=NVML,
        test_a=TIMED
        + """
    from pynvml import allocate

    @pytest.mark.ci_needs(memory="400MiB")
    @pytest.mark.parametrize("n", range(4))
    def test_it(n): allocate(300); time.sleep(0.7); allocate(0)
    """,
    )
    project.env = {"STRANGERS": "500"}
    project.record("--ci-devices=auto", "--ci-share=4")
    assert max(map(len, companies(project))) == 1
    assert set(peaks(project).values()) == {300}
    assert project.journal("host")[0]["memory"] == [1024 * MIB]


@pytest.mark.slow
def test_a_hook_measures_for_another_vendor(project):
    project.write(
        conftest="""
        def pytest_ciresults_memory_used(devices, pids):
            return noted("used") * 2**20 if os.getpid() in pids else 0
        """,
        test_a="def test_it(): note('used'); note('used')",
    )
    project.record(*ONE_DEVICE, "--ci-share=2")
    assert peaks(project) == {"test_it": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ci-devices=0", "--ci-share=2"], "cannot tell how much memory device 0"),
        (["--ci-share=2"], "--ci-share needs this plugin's scheduler"),
        (["--ci-devices=0-2", "--ci-device-memory=1G,2G"], "2 sizes for 3 devices"),
        (["--ci-devices=0", "--ci-device-memory=24"], "give a size with its unit"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line(project, options, message):
    outcome = project.run(*options)
    assert outcome.status == 4
    assert message in outcome.output
    assert "Traceback" not in outcome.output


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU")
def test_a_real_gpu_is_measured_and_shared(project):
    pytest.importorskip("pynvml")
    (project.path / "bin" / "nvidia-smi").symlink_to(shutil.which("nvidia-smi"))
    project.write(
        test_gpu="""
        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            cuda = ctypes.CDLL("libcuda.so.1")
            context = ctypes.c_void_p()
            block = ctypes.c_void_p()
            assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
            assert cuda.cuCtxSetCurrent(context) == 0
            assert cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(2**30)) == 0
            if noted("second"): note("here"); wait_for("here", 2)
            time.sleep(1)
            assert cuda.cuMemFree_v2(block) == 0
        """
    )
    project.record("--ci-devices=0", "--ci-share=2")
    assert all(1024 <= each < 2560 for each in peaks(project).values())
    project.note("second")
    project.record("--ci-devices=0", "--ci-share=2")


@pytest.mark.slow
def test_a_dependency_group_is_not_cut_by_a_case_that_keeps_memory(project):
    project.plugins = ["dependency"]
    project.write(
        test_a="""
        pytestmark = pytest.mark.ci_needs(devices=2)
        kept = []
        @pytest.mark.dependency()
        def test_first(): kept.append(b"x" * 64 * 2**20)
        @pytest.mark.dependency(depends=["test_first"])
        def test_second(): assert False
        """
    )
    project.record("--ci-devices=0-1", "--ci-device-memory=1GiB", status=1)
    assert project.results() == {"test_first": "pass", "test_second": "fail"}


@pytest.mark.slow
def test_measuring_does_not_touch_a_tests_mocks(project):
    project.write(
        test_a="""
        from unittest import mock

        def test_it():
            with mock.patch("builtins.open") as opening, mock.patch("os.listdir") as listing:
                time.sleep(0.5)
            assert not (opening.called or listing.called)
        """
    )
    project.record(*ONE_DEVICE)


@pytest.mark.slow
def test_a_case_that_runs_out_of_memory_after_a_leak_gets_a_fresh_process(project):
    project.write(
        test_a="""
        kept = []
        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            if kept:
                raise MemoryError
            kept.append(b"x" * 100 * 2**20)
        """
    )
    assert "so it runs again alone" in project.record(*ONE_DEVICE, "--ci-share=2").output


@pytest.mark.slow
def test_a_cache_that_parameters_share_counts_for_each(project):
    project.write(
        test_a="""
        import functools
        @functools.cache
        def model(): return b"x" * 200 * 2**20
        @pytest.mark.parametrize("n", range(3))
        def test_it(n): model()
        """
    )
    project.record(*ONE_DEVICE)
    assert min(peaks(project).values()) > 200
