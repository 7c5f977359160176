"""Cases that need several devices, a fresh process or a time limit, and devices that go bad."""

import pytest

from pytest_ciresults import load_results, merge_results
from tests.harness import is_alive, start_server, wait_until

WIDE = """
    import psutil
    def is_another_live_process(pid):
        if pid == os.getpid() or not psutil.pid_exists(pid): return False
        return psutil.Process(pid).status() != "zombie"
    def occupy(name):
        notes = [json.loads(line) for line in (HERE / "notes.jsonl").read_text().splitlines()]
        workers = [entry for entry in notes if entry["name"] == "import"]
        alive = [worker["saw"] for worker in workers if is_another_live_process(worker["pid"])]
        note(name, saw=os.environ["CUDA_VISIBLE_DEVICES"], beside=alive)
    note("import", saw=os.environ["CUDA_VISIBLE_DEVICES"])

    @pytest.mark.allcards
    def test_all(ci_device):
        occupy("all"); assert ci_device.ids == ("4", "5", "6")
    @pytest.mark.ci_needs(devices=2)
    def test_two(): occupy("two")
    def test_one(): pass
"""


def test_a_wide_case_has_its_devices_to_itself_in_a_fresh_process(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "4,5,6"}
    project.write(
        test_wide=WIDE, test_other="note('other', saw=os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    project.record("--ci-devices=auto", "--ci-no-widen")
    devices = project.column("Device ID")
    assert devices["test_all"] == "4+5+6"
    assert len(devices["test_two"]) == 3
    assert len(devices["test_one"]) == 1
    for note in project.notes("all|two"):
        assert note["saw"] == devices[f"test_{note['name']}"].replace("+", ",")
        assert not set(note["saw"].split(",")) & set(",".join(note["beside"]).split(","))
    assert not [note for note in project.notes("other") if "," in note["saw"]]


@pytest.mark.slow
def test_without_workers_a_wide_case_still_gets_its_devices(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "4,5,6"}
    project.write(test_wide=WIDE)
    project.record("--ci-devices=auto", "--ci-no-widen", "-n0", "-k", "not two")
    assert project.column("Device ID") == {"test_all": "4+5+6", "test_one": "4"}


UNMET = """
    @pytest.mark.xfail
    @pytest.mark.ci_needs(devices={})
    def test_wide(): note("ran")
    @pytest.mark.skip
    @pytest.mark.ci_needs(devices=9)
    def test_skipped(): pass
"""


@pytest.mark.parametrize(
    ("devices", "arguments", "result", "reason"),
    [
        (4, "--ci-devices=0-1", "error", "needs 4 devices, and this host has 2 devices"),
        pytest.param(
            4, "--ci-devices=0-1 --ci-skip-unmet", "skip", "needs 4 devices", marks=pytest.mark.slow
        ),
        pytest.param(
            2,
            "--ci-devices=0-1 --dist=load --ci-skip-unmet",
            "error",
            "leave --dist out",
            marks=pytest.mark.slow,
        ),
        pytest.param(2, "", "error", "pass --ci-devices", marks=pytest.mark.slow),
        pytest.param("'two'", "", "error", "give a whole number", marks=pytest.mark.slow),
    ],
)
def test_unmet_needs_are_told_and_the_case_is_not_run(project, devices, arguments, result, reason):
    project.write(test_unmet=UNMET.format(devices))
    project.record(*arguments.split(), status=1 if result == "error" else 0)
    assert project.results() == {"test_wide": result, "test_skipped": "skip"}
    assert project.notes() == []
    assert reason in project.message("test_wide")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "--ci-devices=3"])
def test_isolated_cases_leak_nothing_and_report_as_usual(project, mode):
    project.plugins = ["pytest_cov", "rerunfailures"]
    project.write_file("library.py", "def one():\n    return 1\ndef two():\n    return 2\n")
    project.write(
        test_alone="""
        import library, warnings
        pytestmark = pytest.mark.level2
        def test_leaks():
            library.one(); library.leaked = os.environ["LEAKED"] = "1"
            warnings.warn("from afar")
        def test_fails():
            library.two(); assert not hasattr(library, "leaked") and "LEAKED" not in os.environ
            print("captured words")
            assert [1] == [2]
        @pytest.mark.flaky(reruns=1)
        def test_crashes_once():
            note("try")
            if noted("try") == 1: ctypes.string_at(0)
        """,
        test_other="note('other')",
    )
    outcome = project.record("--ci-isolate", "--cov=library", *mode.split(), status=1)
    assert project.results() == {
        "test_leaks": "pass",
        "test_fails": "fail",
        "test_crashes_once": "pass",
    }
    assert "SIGSEGV" in project.ending("test_crashes_once")["attempts"][0]["message"]
    assert set(project.column("Case Level").values()) == {"level2"}
    for text in (
        "Captured stdout call",
        "E       assert [1] == [2]",
        "from afar",
        "1 failed, 2 passed",
    ):
        assert text in outcome.output
    assert "library.py       4      0   100%" in outcome.output
    assert len(project.notes("other")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("mode", [["-n0"], ["--ci-deadline=1h"]])
def test_one_isolated_case_among_others_leaves_their_fixtures_in_order(project, mode):
    project.write(
        test_a="""
        @pytest.fixture(scope="module")
        def shared():
            yield
            raise RuntimeError("module teardown")
        def test_here(shared): note("here")
        @pytest.mark.ci_needs(isolate=True)
        def test_there(): note("there")
        @pytest.mark.ci_needs(isolate=True)
        @pytest.mark.parametrize("n", [os.getpid()], ids=lambda n: f"pid{n}")
        def test_vanishes(n): pass
        """,
        test_b="def test_next(): note('here')",
    )
    outcome = project.record(*mode, status=1)
    assert list(project.results().values()) == ["pass", "pass", "error", "pass"]
    (waiting_worker,) = {note["pid"] for note in project.notes("here")}
    assert project.notes("there")[0]["pid"] != waiting_worker
    assert "did not collect this case again" in outcome.output
    assert "module teardown" in outcome.output


HANGS = """
    def hang():
        command = "/bin/sleep 600 & echo $!"
        daemon = subprocess.Popen(command, shell=True, stdout=-1, start_new_session=True)
        note("daemon", daemon=int(daemon.stdout.readline()))
        print("last words")
        hang_in_native_code()
    @pytest.mark.ci_needs({})
    def test_hangs(): hang()
    def test_after(): pass
"""


@pytest.mark.parametrize(
    ("marker", "arguments"),
    [
        ("", "--ci-timeout=1"),
        ("timeout=1", "-n0"),
        pytest.param("timeout=1", "-n1 --dist=loadscope", marks=pytest.mark.slow),
        pytest.param("timeout=1", "-n1 --dist=each", marks=pytest.mark.slow),
    ],
)
def test_a_timeout_ends_the_case_and_all_it_started_and_the_run_goes_on(project, marker, arguments):
    project.write(test_hang=HANGS.format(marker))
    project.record(*arguments.split(), "--max-worker-restart=0", status=1)
    assert project.results() == {"test_hangs": "timeout", "test_after": "pass"}
    for text in ("killed after 1 s", "last words", "in hang_in_native_code"):
        assert text in project.message("test_hangs")
    assert not is_alive(project.notes("daemon")[0]["daemon"])
    wait_until(lambda: not project.leftovers(), "all processes to go")
    assert not list(project.path.glob("tmp/ciresults-*"))


@pytest.mark.slow
@pytest.mark.parametrize("where", ["conftest", "test_wide"])
def test_an_import_that_fails_only_on_several_devices_is_that_cases_one_row(project, where):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    sources = {"conftest": "", "test_wide": "@pytest.mark.allcards\ndef test_wide(): pass\n"}
    sources[where] += (
        "if 'PYTEST_XDIST_WORKER' in os.environ: int(os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    project.write(**sources)
    project.record("--ci-devices=auto", "--ci-no-widen", status=1)
    assert list(project.results()) == ["test_wide"]
    assert "invalid literal for int()" in project.message("test_wide")


@pytest.mark.slow
def test_a_fresh_process_shows_its_output_has_a_clean_environment_and_can_end_the_run(project):
    project.write(
        test_alone="""
        os.environ["FLAGS"] = os.environ.get("FLAGS", "") + "once"
        def test_prints(): print("flags:", os.environ["FLAGS"], "end"); os.setpgrp()
        def test_exits(): pytest.exit("no device", returncode=7)
        """
    )
    output = project.record("--ci-isolate", "-s", status=7).output
    assert "flags: once end" in output
    assert "no device" in output
    assert project.results() == {"test_prints": "pass", "test_exits": "interrupted"}


STICKY = """
    broken = []
    @pytest.mark.parametrize("n", range(8))
    def test_case(n):
        note("case"); wait_for("case", int(os.environ.get("TOGETHER", 1)))
        if {}: broken.append(n)
        assert not broken
"""


@pytest.mark.slow
def test_a_fresh_worker_follows_each_failure(project):
    project.write(test_sticky=STICKY.format("n in (1, 4)"))
    project.record("--ci-restart-on-failure", "--max-worker-restart=0", status=1)
    failed = [name for name, result in project.results().items() if result != "pass"]
    assert failed == ["test_case[1]", "test_case[4]"]
    assert len(project.rows()) == 8


def test_an_unhealthy_device_is_retired_and_the_others_take_over(project):
    project.env = {"TOGETHER": "2"}
    project.write(
        conftest="def pytest_ciresults_device_healthy(config, device): return device != '1'",
        test_sticky=STICKY.format("os.environ['DEVICE_ID'] == '1'"),
    )
    outcome = project.record("--ci-devices=0-1", "--ci-platform=cpu", status=1)
    results = sorted((row["Device ID"], row["Result"]) for row in project.rows())
    assert results == [("0", "pass")] * 7 + [("1", "fail")]
    assert outcome.output.count("is unhealthy, and was retired") == 1
    assert "is unhealthy, and was retired" in project.journal("warning")[0]["message"]


@pytest.mark.slow
def test_a_run_that_loses_every_device_ends_and_says_so(project):
    project.write(
        conftest="def pytest_ciresults_device_healthy(): raise TimeoutError",
        test_sticky=STICKY.format("True"),
    )
    assert "7 selected cases did not run" in project.record("--ci-devices=0", status=1).output
    assert list(project.results().values()) == ["fail"]


def test_a_fresh_process_that_crashes_as_it_exits_fails_the_run(project):
    project.write(test_exit="import atexit\ndef test_unloads(): atexit.register(os.abort)")
    outcome = project.record("--ci-isolate", status=1)
    assert "test_unloads had ended: crash: the process died of SIGABRT" in outcome.output


@pytest.mark.slow
def test_one_scheduler_spans_hosts_through_crashes_timeouts_and_wide_cases(project, request):
    if "px" not in vars(request.config.option):
        pytest.skip("--px needs xdist 3.7")
    project.write(
        conftest="def pytest_ciresults_environment(): return os.environ.get('HOST_NAME'), None",
        test_spread="""
        @pytest.mark.ci_needs(devices=2)
        def test_wide(): assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,5"
        def test_crash(): ctypes.string_at(0)
        @pytest.mark.ci_needs(timeout=0.5)
        def test_hang(): hang_in_native_code()
        @pytest.mark.parametrize("n", range(6))
        def test_case(n): pass
        """,
    )
    small = start_server(project, "small", CUDA_VISIBLE_DEVICES="7")
    large = start_server(project, "large", CUDA_VISIBLE_DEVICES="4,5")
    project.env = {"LC_ALL": "C.UTF-8"}
    here = f"chdir={project.path}"
    project.record(
        "--ci-devices=auto",
        "--ci-lock-devices",
        "--ci-lock-dir=locks",
        f"--px=id=a//{small}",
        f"--px=id=b//{large}",
        f"--tx=popen//via=a//{here}",
        f"--tx=2*popen//via=b//{here}",
        status=1,
    )
    results = project.results()
    assert [results.pop(name) for name in ("test_crash", "test_hang")] == ["crash", "timeout"]
    assert list(results.values()) == ["pass"] * 7
    assert project.column("Environment IP")["test_wide"] == "large"
    assert project.column("Device ID")["test_wide"] == "4+5"
    assert "SIGSEGV" in project.message("test_crash")


@pytest.mark.slow
@pytest.mark.parametrize("more", [(), ("--ci-csv-append",)])
def test_the_csv_can_keep_device_id_a_number(project, more):
    project.write(test_a="@pytest.mark.ci_needs(devices=2)\ndef test_wide(): pass")
    project.record("--ci-devices=0-1", "--ci-csv-first-device", *more)
    assert [row["Device ID"] for row in project.rows()] == ["0"]
    merge_results(project.path / "out.csv", project.path / "merged.csv")
    merged = project.path / "merged.csv"
    merged.write_bytes(merged.read_bytes().replace(b"\n", b"\r\n"))
    for name in ("out.csv", "merged.csv"):
        results = load_results(project.path / name)
        assert results.cases[0].devices == ("0", "1")
        assert results.findings == ()
