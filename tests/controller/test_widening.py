"""Pinning loses no case: the verdicts are those of plain pytest on the same host."""

import json
import time

import pytest

from tests.harness import start_server

COUNT = 'import unittest\ndef count(): return len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))\n'
ASKS_FOR_THE_COUNT = (
    COUNT
    + """
def test_plain(): pass
@pytest.mark.skipif(count() < 2, reason="needs 2")
def test_marked(): note("wide")
@pytest.mark.skipif(count() > 1, reason="needs exactly 1")
def test_single(): assert False
@pytest.mark.xfail(count() > 1, reason="broken on several")
def test_expected(): assert count() == 1
def test_gives_up():
    if count() < 2: pytest.xfail("one device")
    assert False
class TestUnit(unittest.TestCase):
    def test_part(self):
        with self.subTest("wide"):
            if count() < 2: self.skipTest("needs 2")
            self.fail()
    @unittest.skipUnless(count() > 2, "needs 3")
    def test_unless(self): note("wide"); self.fail("a real failure")
def test_body():
    if count() < 4: pytest.skip("needs 4")
    note("wide")
@pytest.fixture
def several():
    if count() < 2: pytest.skip("needs 2")
def test_fixture(several): note("wide")
@pytest.mark.parametrize("world", [n for n in (1, 2, 4, 8) if n <= count()])
def test_world(world): pass
@pytest.mark.parametrize("n", [count()])
def test_named(n): pass
@pytest.mark.parametrize("devices", [list(range(count()))])
def test_one_id(devices): assert len(devices) == 4
@pytest.mark.parametrize("mesh", [{"shape": (count(), 1)}])
def test_nested(mesh): assert mesh["shape"] == (4, 1)
@pytest.mark.parametrize("last", [f"cuda:{count() - 1}"], ids=["last"])
def test_last_device(last): assert last == "cuda:3"
@pytest.mark.xfail(raises=KeyError)
def test_marked_and_gives_up():
    if count() < 2: pytest.xfail("one device")
    raise ValueError
def test_in_a_handler():
    try: import not_installed
    except ImportError:
        if count() < 2: pytest.skip("needs 2")
@pytest.mark.parametrize("n", range(20))
def test_never(n): note("never"); pytest.skip("no data")
@pytest.mark.skip(reason="not today")
def test_off(): pass
"""
)
WHOLE_FILE = f"""{COUNT}
if count() < 2: pytest.skip("needs 2", allow_module_level=True)
def test_in_file(): note("wide")
"""
WIDEN = ("--ci-devices=auto",)


@pytest.fixture
def host(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}
    project.write(test_asks=ASKS_FOR_THE_COUNT, test_file=WHOLE_FILE)
    return project


def collecting_all_devices_after(statement):
    """A conftest.py that gives the pinned workers a head start."""
    return f"{COUNT}def pytest_collection_finish():\n    if count() > 1: {statement}"


def summary_line(outcome):
    return outcome.output.strip().splitlines()[-1].strip("= ").rpartition(" in ")[0]


def test_each_case_has_one_row_with_the_verdict_of_plain_pytest(host, ciresults):
    """The all-devices collection ends only once the pinned workers have run some cases."""
    host.write(
        test_sure="@pytest.mark.parametrize('n', range(20))\ndef test_sure(n): note('sure')",
    )
    plain = host.record("-n0", status=1)
    expected = host.results()
    (host.path / "notes.jsonl").unlink()
    host.write(conftest=collecting_all_devices_after("wait_for('sure', 20)"))
    outcome = host.record(*WIDEN, "--junitxml=junit.xml", status=1)
    assert host.results() == expected
    assert expected["test_gives_up"] == expected["TestUnit::test_part"] == "fail"
    assert summary_line(outcome) == summary_line(plain)
    assert f'tests="{len(expected)}"' in (host.path / "junit.xml").read_text()
    devices = host.column("Device ID")
    assert devices["test_body"] == "4+5+6+7"
    assert devices["test_world[4]"] == "4+5+6+7"
    assert len(devices["test_world[1]"]) == 1
    assert len({note["pid"] for note in host.notes("wide")}) == 1
    assert len({note["pid"] for note in host.notes("never")}) <= 5
    summary = json.loads(ciresults("summary", "out.csv", "--format=json").output)
    assert summary["problems"] == []
    assert summary["flaky"] == []
    assert host.journal("selected")[0]["count"] == len(expected)
    assert "saw 1 of 4" not in outcome.output


@pytest.mark.slow
def test_keywords_and_shards_select_among_what_plain_pytest_would_collect(host, ciresults):
    names = []
    for part in (1, 2):
        options = ["-k", "world or file", f"--ci-shard={part}/2", f"--ci-csv=out/{part}.csv"]
        assert host.run(*WIDEN, *options).status == 0
        names += host.results(f"out/{part}.csv")
    assert sorted(names) == ["test_in_file", "test_world[1]", "test_world[2]", "test_world[4]"]
    assert ciresults("summary", "out").status == 0


@pytest.mark.slow
def test_a_crash_among_widened_cases_costs_one_row_and_marked_needs_are_kept(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "4,5,6"}
    project.write(
        test_file=WHOLE_FILE
        + """
def test_dies(): die()
def test_after(): pass
@pytest.mark.ci_needs(devices=2)
def test_two(): assert count() == 2
@pytest.mark.ci_needs(devices=2)
def test_two_is_not_enough():
    if count() < 3: pytest.skip("needs 3")
@pytest.mark.ci_needs(devices=9)
def test_too_many(): pass
"""
    )
    project.record(*WIDEN, status=1)
    results = project.results()
    assert results.pop("test_dies") == "crash"
    assert results.pop("test_too_many") == "error"
    assert list(results.values()) == ["pass"] * 4


@pytest.mark.slow
def test_an_isolated_case_that_skips_is_widened_into_a_process_of_its_own(host):
    host.record(*WIDEN, "--ci-isolate", "-k", "body or fixture")
    assert host.results() == {"test_body": "pass", "test_fixture": "pass"}
    assert len({note["pid"] for note in host.notes("wide")}) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "off", [["--ci-no-widen"], ["-o", "ci_widen=false"], ["--ci-no-widen", "--dist=load"]]
)
def test_switched_off_one_line_says_what_the_skipped_cases_saw(host, off):
    outcome = host.record("--ci-devices=auto", *off, "-k", "marked or body")
    assert outcome.output.count("3 skipped cases saw 1 of 4 devices; without --ci-no-widen") == 1


@pytest.mark.parametrize(
    "mode", [["--dist=load"], ["-n0"], ["-n2", "--dist=worksteal"], ["--ci-widen"], ["-n1"]]
)
def test_no_way_of_running_loses_a_case_that_needs_two_devices(project, mode):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        test_a=COUNT
        + """
@pytest.mark.parametrize("world", range(1, count() + 1))
def test_world(world): assert world == 1
@pytest.mark.skipif(count() < 2, reason="needs 2")
def test_marked(): assert False
@pytest.mark.ci_needs(isolate=True)
def test_isolated():
    if count() < 2: pytest.skip("needs 2")
def test_unguarded():
    if count() < 2: raise RuntimeError("CUDA error: invalid device ordinal")
"""
    )
    assert "flaky" not in project.record("--ci-devices=auto", *mode, status=1).output
    expected = {
        "test_world[1]": "pass",
        "test_world[2]": "fail",
        "test_marked": "fail",
        "test_unguarded": "pass",
    }
    assert project.results() == {**expected, "test_isolated": "pass"}


@pytest.mark.slow
def test_a_scheduler_that_cannot_widen_is_refused(host):
    outcome = host.run("--ci-devices=auto", "--dist=each")
    assert outcome.status == 4
    assert "pass --ci-no-widen if the suite has no such case" in outcome.output


@pytest.mark.slow
def test_cases_run_before_the_all_devices_collection_ends_and_only_plain_pytests_count(host):
    host.write(test_sure="@pytest.mark.parametrize('n', range(20))\ndef test_sure(n): note('sure')")
    plain = host.record("-n0", status=1)
    expected = host.results()
    host.write(
        conftest=COUNT + "def pytest_collection_finish(): count() > 1 and wait_for('sure', 20)"
    )
    (host.path / "notes.jsonl").unlink()
    outcome = host.record(*WIDEN, "--junitxml=junit.xml", status=1)
    assert host.results() == expected
    assert summary_line(outcome) == summary_line(plain)
    assert f'tests="{len(expected)}"' in (host.path / "junit.xml").read_text()


@pytest.mark.slow
def test_a_case_that_plain_pytest_may_not_run_does_not_begin_early(project):
    """Each kind has its own file, since the later cases of a file wait too."""
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        conftest=collecting_all_devices_after("wait_for('first'); time.sleep(0.5)"),
        test_a="def test_first(): note('first')",
        test_mark=f"""{COUNT}
@pytest.mark.skipif(count() > 1, reason="needs exactly 1")
def test_marked(): note("harm", by="mark")
""",
        test_parameter=f"""{COUNT}
@pytest.mark.parametrize("n", [count()])
def test_counts(n):
    if n == 1: note("harm", by="parameter")
""",
        test_unittest=f"""{COUNT}
class TestIt(unittest.TestCase):
    @unittest.skipIf(count() > 1, "")
    def test_it(self): note("harm", by="unittest")
""",
    )
    project.record(*WIDEN)
    assert len(project.rows()) == 4
    assert project.notes("harm") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "guard",
    [
        "def pytest_collection_modifyitems():\n if count() < 2: raise pytest.UsageError('needs 2')",
        "def pytest_sessionstart():\n if count() < 2: pytest.exit('needs 2')",
        "assert count() > 1",
    ],
    ids=["collection", "start", "import"],
)
def test_a_suite_that_insists_on_two_devices_runs_with_them(project, guard):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(conftest=COUNT + guard, test_a="def test_a(): pass\ndef test_b(): assert False")
    assert "does not start with one device" in project.record(*WIDEN, status=1).output
    assert project.results() == {"test_a": "pass", "test_b": "fail"}


@pytest.mark.slow
def test_a_failure_that_plain_pytest_would_never_see_does_not_stop_the_run(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        conftest=collecting_all_devices_after("wait_for('narrow')"),
        test_a=COUNT
        + "@pytest.mark.parametrize('n', [count(), 4])\ndef test_n(n): note('narrow'); assert n > 1",
    )
    project.record(*WIDEN, "-x")
    assert project.results() == {"test_n[2]": "pass", "test_n[4]": "pass"}


@pytest.mark.slow
@pytest.mark.parametrize(("end", "status"), [("die()", 1), ("note('stuck'); time.sleep(60)", 2)])
def test_without_the_all_devices_collection_early_cases_keep_their_rows_and_the_run_is_red(
    project, end, status
):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        conftest=COUNT
        + f"def pytest_collection_finish():\n if count() > 1: wait_for('last'); {end}",
        test_a="""
        @pytest.mark.xdist_group("in turn")
        @pytest.mark.parametrize("n", "ab")
        def test_it(n): n == "b" and note("last")
        """,
    )
    process = project.start(*WIDEN, "--ci-csv=out.csv")
    if status == 2:
        project.wait_for("stuck")
        time.sleep(1)
        process.terminate()
    assert project.finish(process).status == status
    assert project.results()["test_it[a]"] == "pass"
    assert {"error", "interrupted"} & {*project.run_rows(), *project.results().values()}


@pytest.mark.slow
@pytest.mark.parametrize("deed", ["time.sleep(600)", "ctypes.string_at(0)", "os._exit(3)"])
def test_an_early_attempt_at_a_case_that_plain_pytest_skips_cannot_hang_or_fail_the_run(
    project, deed
):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        conftest=collecting_all_devices_after("wait_for('narrow')"),
        test_a=COUNT
        + f"""
def test_before(): pass
@pytest.mark.ci_needs(devices=1)
def test_one(): assert count() == 1
def test_single(): note("narrow"); {deed}
if count() > 1: test_single = pytest.mark.skip(test_single)
def test_after(): pass
""",
    )
    project.record(*WIDEN, "--max-worker-restart=0")
    assert project.results() == {
        "test_before": "pass",
        "test_one": "pass",
        "test_single": "skip",
        "test_after": "pass",
    }


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["--ci-cpu-workers=1"]])
def test_a_case_that_skips_itself_gets_its_verdict_with_the_state_of_its_group(project, mode):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        test_a=COUNT
        + """
STATE = []
pytestmark = pytest.mark.ci_needs(devices=0)
def test_first(): STATE.append(1)
def test_asserts(): assert STATE; pytest.skip("no data")
def test_skips():
    if not STATE: pytest.skip("no state")
    if count() < 2: pytest.skip("needs 2")
    assert False
""",
        test_b="def test_once(): note('once')\ndef test_never(): pytest.skip('no data')",
    )
    outcome = project.record(*WIDEN, "--dist=loadfile", *mode, status=1)
    expected = {"test_first": "pass", "test_asserts": "skip", "test_skips": "fail"}
    assert project.results() == {**expected, "test_once": "pass", "test_never": "skip"}
    assert summary_line(outcome) == "1 failed, 2 passed, 2 skipped"
    assert len(project.notes("once")) == 1


@pytest.mark.slow
def test_a_case_that_is_widened_after_the_start_is_retried_like_any_other(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        conftest=COUNT + "def pytest_collection_finish(): count() > 1 and wait_for('first')",
        test_a=COUNT
        + """
def test_first(): note("first")
@pytest.mark.skipif(count() < 2, reason="needs 2")
def test_flaky(): note("tried"); assert noted("tried") > 1
""",
    )
    project.record(*WIDEN, "--ci-retries=1")
    assert [each["result"] for each in project.ending("test_flaky")["attempts"]] == ["fail", "pass"]


@pytest.mark.slow
def test_a_bare_socket_server_with_several_devices_is_refused(project):
    project.write(test_a="def test_a(): pass")
    server = start_server(project, "bare", CUDA_VISIBLE_DEVICES="0,1")
    project.env = {"LC_ALL": "C.UTF-8"}
    outcome = project.run(*WIDEN, f"--tx={server}//chdir={project.path}")
    assert outcome.status == 4
    assert "use --px with popen//via=" in outcome.output


@pytest.mark.slow
def test_ordinary_skips_cost_no_process(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        conftest="def pytest_collection_finish(): note('collected')",
        test_a="""
        def test_importorskip(): pytest.importorskip("not_installed")
        def test_caught():
            try: import not_installed
            except ImportError: pytest.skip("needs not_installed")
        @pytest.mark.skipif(True, reason="another platform")
        @pytest.mark.ci_needs(isolate=True)
        def test_isolated(): pass
        @pytest.mark.skip
        @pytest.mark.ci_needs(devices=2)
        def test_off(): pass
        """,
    )
    project.record(*WIDEN)
    assert list(project.results().values()) == ["skip"] * 4
    assert len(project.notes("collected")) == 3


@pytest.mark.slow
def test_a_quarantined_failure_is_no_reason_to_widen(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(test_a=COUNT + "def test_it(): assert count() > 1")
    project.write_file("known.txt", "test_a.py::test_it")
    project.record(*WIDEN, "--ci-quarantine=known.txt")
    assert [each["result"] for each in project.ending("test_it")["attempts"]] == ["fail"]


@pytest.mark.slow
@pytest.mark.parametrize("devices", ["0", "0,1"])
def test_a_skip_for_want_of_any_device_in_a_cpu_worker_is_no_skip(project, devices):
    project.env = {"CUDA_VISIBLE_DEVICES": devices}
    project.write(
        test_a="""
        HAS_DEVICE = bool(os.environ["CUDA_VISIBLE_DEVICES"])
        pytestmark = pytest.mark.ci_needs(devices=0)
        @pytest.mark.skipif(not HAS_DEVICE, reason="no device")
        def test_marked(): assert False
        def test_body():
            if not HAS_DEVICE: pytest.skip("no device")
            assert False
        def test_never(): pytest.skip("no data")
        def test_plain(): pass
        """
    )
    project.record(*WIDEN, "--ci-cpu-workers=1", status=1)
    assert project.results() == {
        "test_marked": "fail",
        "test_body": "fail",
        "test_never": "skip",
        "test_plain": "pass",
    }
    assert project.column("Device ID")["test_plain"] == "cpu"


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["-n1"]])
def test_a_case_that_is_ordered_first_still_goes_first(project, mode):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.plugins = ["pytest_order"]
    project.write(
        test_a="""
        def test_uses(): assert noted("ready")
        @pytest.mark.order(0)
        def test_prepares(): note("ready")
        """
    )
    project.record(*WIDEN, *mode)
    assert project.results() == {"test_prepares": "pass", "test_uses": "pass"}


@pytest.mark.slow
def test_the_all_devices_collection_waits_for_no_lock(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "0,1"}
    project.write(
        test_holds="def test_holds(): note('holding'); wait_for('done')",
        test_a="""
        def test_a(): pass
        @pytest.mark.ci_needs(isolate=True)
        @pytest.mark.parametrize("n", "ab")
        def test_alone(n): pass
        """,
    )
    locks = ("--ci-lock-devices", "--ci-lock-dir=locks")
    holder = project.start("test_holds.py", "--ci-devices=0", *locks)
    project.wait_for("holding")
    project.record("test_a.py", *WIDEN, *locks)
    project.note("done")
    assert project.finish(holder).status == 0
    assert list(project.column("Device ID").values()) == ["1"] * 3


@pytest.mark.slow
def test_a_hook_translates_a_projects_own_markers(project):
    project.write(
        conftest="""
        def pytest_ciresults_needs(item):
            if mark := item.get_closest_marker("multi_gpu"): return {"devices": mark.args[0]}
        """,
        test_own="""
        pytestmark = pytest.mark.env_onecard
        @pytest.mark.multi_gpu(3)
        def test_translated(): pass
        @pytest.mark.multi_gpu(3)
        @pytest.mark.ci_needs(devices=2)
        def test_overruled(): pass
        @pytest.mark.multi_gpu("many")
        def test_mistaken(): pass
        """,
    )
    project.record("--ci-devices=0-2", "-Wignore", status=1)
    widths = {name: devices.count("+") + 1 for name, devices in project.column("Device ID").items()}
    assert widths == {"test_translated": 3, "test_overruled": 2, "test_mistaken": 1}
    message = project.message("test_mistaken")
    assert "pytest_ciresults_needs(devices='many'): give a whole number" in message


@pytest.mark.slow
def test_a_skipped_subtest_and_a_call_of_xfail_are_widened_too(host):
    host.write(
        test_parts=COUNT
        + """
def test_gives_up():
    if count() < 2: pytest.xfail("one device")
    assert False
class TestParts(unittest.TestCase):
    def test_part(self):
        with self.subTest("wide"):
            if count() < 2: self.skipTest("needs 2")
            self.fail()
"""
    )
    host.record(*WIDEN, "test_parts.py", status=1)
    assert host.results() == {"test_gives_up": "fail", "TestParts::test_part": "fail"}


@pytest.mark.slow
def test_a_widened_case_runs_by_its_id_and_an_import_that_needs_all_devices_does_not_stop_the_run(
    host,
):
    host.write(test_import=COUNT + "assert count() > 1\ndef test_there(): pass")
    host.record(*WIDEN, "-x", "test_import.py", "test_asks.py::test_world[2]")
    assert host.results() == {"test_there": "pass", "test_world[2]": "pass"}


@pytest.mark.slow
def test_a_devices_id_may_be_a_parameter_and_a_group_is_widened_whole(host):
    host.write(
        test_ids=COUNT
        + """
@pytest.mark.parametrize("device", os.environ["CUDA_VISIBLE_DEVICES"].split(","))
def test_each(device): pass
STATE = []
needs_two = pytest.mark.skipif(count() < 2, reason="needs 2")
@pytest.mark.xdist_group("steps")
@pytest.mark.parametrize("n", [0, pytest.param(1, marks=needs_two), 2])
def test_step(n): assert len(STATE) == n; STATE.append(n)
def test_narrow(): assert count() == 1
"""
    )
    host.record(*WIDEN, "test_ids.py")
    assert list(host.results().values()) == ["pass"] * 8


@pytest.mark.slow
def test_a_case_that_never_gets_all_devices_is_not_called_skipped(host):
    host.write(
        test_stop=COUNT
        + "def test_put_off(): count() < 2 and pytest.skip()\ndef test_fails(): assert False"
    )
    host.record(*WIDEN, "test_stop.py", "-n1", "-x", status=2)
    assert host.results() == {"test_put_off": "interrupted", "test_fails": "fail"}


@pytest.mark.slow
def test_a_skip_in_another_plugins_rerun_is_widened_too(project):
    project.plugins = ["rerunfailures"]
    project.write(
        test_a="""
        def test_needs_two(ci_device):
            if not os.path.exists("downloaded"):
                open("downloaded", "w").close()
                raise OSError
            if len(ci_device.ids) < 2:
                pytest.skip("needs 2")
            assert 0, "a real fault"

        def test_other(): pass
        """
    )
    project.record("--ci-devices=0-1", "--ci-widen", "--reruns=1", status=1)
    assert project.results() == {"test_needs_two": "fail", "test_other": "pass"}
    assert "a real fault" in project.message("test_needs_two")
