"""Pinning loses no case: with --ci-widen, the verdicts are those of plain pytest on the same host."""

import json

import pytest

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
class TestUnit(unittest.TestCase):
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
@pytest.mark.parametrize("n", range(20))
def test_never(n): note("never"); pytest.skip("no data")
@pytest.mark.skip(reason="not today")
def test_off(): pass
"""
)
WHOLE_FILE = COUNT + "if count() < 2: pytest.skip('needs 2', allow_module_level=True)\ndef test_in_file(): note('wide')"
WIDEN = ("--ci-devices=auto", "--ci-widen")


@pytest.fixture
def host(project):
    project.env = {"CUDA_VISIBLE_DEVICES": "4,5,6,7"}
    project.write(test_asks=ASKS_FOR_THE_COUNT, test_file=WHOLE_FILE)
    return project


def summary_line(outcome):
    return outcome.output.strip().splitlines()[-1].strip("= ").rpartition(" in ")[0]


def test_each_case_has_one_row_with_the_verdict_of_plain_pytest(host, ciresults):
    plain = host.record("-n0", status=1)
    expected = host.results()
    (host.path / "notes.jsonl").unlink()
    outcome = host.record(*WIDEN, status=1)
    assert (host.results(), summary_line(outcome)) == (expected, summary_line(plain))
    devices = host.column("Device ID")
    assert (devices["test_body"], devices["test_world[4]"], len(devices["test_world[1]"])) == ("4+5+6+7", "4+5+6+7", 1)
    assert len({note["pid"] for note in host.notes("wide")}) == 1
    assert len({note["pid"] for note in host.notes("never")}) <= 5
    summary = json.loads(ciresults("summary", "out.csv", "--format=json").output)
    assert (summary["problems"], summary["flaky"], host.journal("selected")[0]["count"]) == ([], [], len(expected))
    assert "saw 1 of 4" not in outcome.output


def test_keywords_and_shards_select_among_what_plain_pytest_would_collect(host, ciresults):
    names = []
    for part in (1, 2):
        assert host.run(*WIDEN, "-k", "world or file", f"--ci-shard={part}/2", f"--ci-csv=out/{part}.csv").status == 0
        names += host.results(f"out/{part}.csv")
    assert sorted(names) == ["test_in_file", "test_world[1]", "test_world[2]", "test_world[4]"]
    assert ciresults("summary", "out").status == 0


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
    assert (results.pop("test_dies"), results.pop("test_too_many"), list(results.values())) == (
        "crash",
        "error",
        ["pass"] * 4,
    )


def test_an_isolated_case_that_skips_is_widened_into_a_process_of_its_own(host):
    host.record(*WIDEN, "--ci-isolate", "-k", "body or fixture")
    assert host.results() == {"test_body": "pass", "test_fixture": "pass"}
    assert len({note["pid"] for note in host.notes("wide")}) == 2


def test_without_the_option_one_line_says_what_the_skipped_cases_saw(host):
    outcome = host.record("--ci-devices=auto", "-k", "marked or body")
    assert outcome.output.count("3 skipped cases saw 1 of 4 devices; --ci-widen") == 1


def test_the_option_is_refused_where_it_could_not_work(host):
    outcome = host.run(*WIDEN, "-n0")
    assert (outcome.status, "--ci-widen needs this plugin's scheduler" in outcome.output) == (4, True)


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
    assert "pytest_ciresults_needs(devices='many'): give a whole number" in project.message("test_mistaken")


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


def test_a_widened_case_runs_by_its_id_and_an_import_that_needs_all_devices_does_not_stop_the_run(host):
    host.write(test_import=COUNT + "assert count() > 1\ndef test_there(): pass")
    host.record(*WIDEN, "-x", "test_import.py", "test_asks.py::test_world[2]")
    assert host.results() == {"test_there": "pass", "test_world[2]": "pass"}


def test_a_devices_id_may_be_a_parameter_and_a_group_is_widened_whole(host):
    host.write(
        test_ids=COUNT
        + """
@pytest.mark.parametrize("device", os.environ["CUDA_VISIBLE_DEVICES"].split(","))
def test_each(device): pass
STATE = []
@pytest.mark.xdist_group("steps")
@pytest.mark.parametrize("n", [0, pytest.param(1, marks=pytest.mark.skipif(count() < 2, reason="needs 2")), 2])
def test_step(n): assert len(STATE) == n; STATE.append(n)
def test_narrow(): assert count() == 1
"""
    )
    host.record(*WIDEN, "test_ids.py")
    assert list(host.results().values()) == ["pass"] * 8


def test_a_case_that_never_gets_all_devices_is_not_called_skipped(host):
    host.write(test_stop=COUNT + "def test_put_off(): count() < 2 and pytest.skip()\ndef test_fails(): assert False")
    host.record(*WIDEN, "test_stop.py", "-n1", "-x", status=2)
    assert host.results() == {"test_put_off": "interrupted", "test_fails": "fail"}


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
