"""Times, devices and messages of attempts, where tests and other plugins make them hard to tell."""

import json
import re
import resource
from xml.etree import ElementTree

import pytest

from pytest_ciresults import load_results
from pytest_ciresults.util.secrets import keepable


@pytest.mark.slow
def test_each_attempt_counts_for_the_device_that_it_ran_on(project, ciresults):
    project.plugins = ["rerunfailures"]
    project.write(
        test_moves="""
        def test_moves():
            note("try")
            if noted("try") == 1: time.sleep(0.6); die()
        """
    )
    outcome = project.record("--ci-devices=0-1", "--reruns=1")
    first, second = (note["device"] for note in project.notes("try"))
    (case,) = load_results(project.path / "out.csv").cases
    assert first != second
    assert case.devices == (second,)
    assert [each.stay.devices for each in case.attempts] == [(first,), (second,)]
    (leg,) = json.loads(ciresults("summary", "out.csv", "--format=json").output)["legs"]
    busy = {use["device"]: use["busy_seconds"] for use in leg["devices"]}
    assert 0.5 < busy[first] <= leg["wall_seconds"] - busy[second]
    (printed,) = re.findall(rf"device {first}: 1 case, busy (\S+) s", outcome.output)
    assert float(printed) == pytest.approx(busy[first], abs=0.06)


@pytest.mark.slow
def test_a_case_that_empties_the_temp_folder_does_not_hide_a_later_timeout(project):
    project.write(
        test_tidy="""
        import shutil
        def test_tidies(): shutil.rmtree(os.environ["TMPDIR"])
        def test_hangs(): hang_in_native_code()
        def test_after(): pass
        """
    )
    project.record("--ci-devices=0", "--ci-timeout=1", "-pno:tmpdir", status=1)
    assert project.results() == {
        "test_tidies": "pass",
        "test_hangs": "timeout",
        "test_after": "pass",
    }
    assert "in hang_in_native_code" in project.message("test_hangs")


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("MAX_TOKENS", "131072", False),
        ("TOKENS", "abcdefg", False),
        ("TOKENIZERS_PARALLELISM", "whatever", False),
        ("KEY_LEN", "sixteen", False),
        ("SECRET_SEED", "131072", False),
        ("USE_AUTH", "disabled", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/gcp/key.json", False),
        ("HF_TOKEN", "hf_abcdef", True),
        ("PGPASSWORD", "hunter22", True),
        ("SECRET_KEY_BASE", "0a1b2c3d4e", True),
        ("AWS_SECRET_ACCESS_KEY", "/wJalr/XUtnFEMI", True),
        ("API_KEY", "12345678901234567890", True),
    ],
)
def test_only_secrets_are_masked(monkeypatch, name, value, is_secret):
    monkeypatch.setenv(name, value)
    assert keepable(f"assert {value} == 0") == f"assert {'***' if is_secret else value} == 0"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "--ci-devices=0"])
def test_frozen_time_does_not_reach_the_rows(project, ciresults, mode):
    project.write(
        test_frozen="""
        from freezegun import freeze_time
        @pytest.fixture(scope="class")
        def frozen():
            with freeze_time("1976-11-23"):
                yield
        @pytest.mark.usefixtures("frozen")
        class TestFrozen:
            @pytest.mark.parametrize("n", range(3))
            def test_case(self, n): time.sleep(0.3)
        """
    )
    project.record(mode)
    costs = [float(cost) for cost in project.column("TimeCost").values()]
    assert len(costs) == 3
    assert min(costs) >= 0.3
    assert max(costs) < 3
    assert ciresults("summary", "out.csv").status == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "--ci-devices=0"])
def test_a_crash_under_pytest_forked_has_its_word_and_its_time(project, mode):
    project.plugins = ["pytest_forked"]
    project.write(test_forked="def test_dies(): time.sleep(0.5); die()")
    project.record("--forked", mode, status=1)
    assert project.results() == {"test_dies": "crash"}
    assert float(project.column("TimeCost")["test_dies"]) >= 0.45


@pytest.mark.slow
def test_a_timeout_leads_with_the_tests_own_thread_and_has_its_time_in_junit(project, ciresults):
    project.write(
        test_loader="""
        import threading
        def feed(): time.sleep(600)
        def test_loader():
            threading.Thread(target=feed, daemon=True).start()
            time.sleep(600)
        """
    )
    project.record("--ci-timeout=1", "--junitxml=out.xml", status=1)
    message = project.message("test_loader")
    assert message.index("in test_loader") < message.index("in feed")
    assert "in test_loader" in ciresults("summary", "out.csv").output
    (testcase,) = ElementTree.parse(project.path / "out.xml").iter("testcase")
    assert float(testcase.get("time")) >= 0.9


@pytest.mark.slow
@pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest 8 does not tell subtests apart")
@pytest.mark.parametrize("mode", ["-n0", "--ci-devices=0"])
def test_a_failed_subtest_is_named(project, mode):
    project.write(
        test_sub="""
        import unittest
        class TestOps(unittest.TestCase):
            def test_add(self):
                for dtype in ("fp32", "fp16"):
                    with self.subTest(dtype=dtype):
                        self.assertTrue(dtype.endswith("32"))
        """
    )
    project.record(mode, status=1)
    assert "fp16" in project.message("TestOps::test_add").partition("AssertionError")[0]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "--ci-devices=0-3"])
def test_too_few_open_files_is_one_line(project, mode):
    project.write(test_one="def test_one(): pass")
    outcome = project.run(
        "--ci-csv=out.csv",
        mode,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20)),
    )
    (line,) = outcome.output.strip().splitlines()
    assert outcome.status == 4
    assert "ulimit -n" in line


@pytest.mark.slow
def test_without_capture_there_is_one_summary(project):
    project.write(test_prints="def test_a(): print('from a')\ndef test_b(): print('from b')")
    output = project.record("--ci-devices=0-2", "-s").output
    assert output.count(" in ") == 2
    assert output.count("test session starts") == 1
    assert "no tests ran" not in output
    assert "from a" in output


@pytest.mark.slow
def test_we_can_read_the_longest_node_id_that_we_write(project, ciresults):
    project.write(
        test_long="""
        @pytest.mark.parametrize("n", ["x" * 2**20 + end for end in "ab"])
        def test_id(n): pass
        """
    )
    assert project.run("--ci-csv=out.csv").status == 0
    assert ciresults("validate", "out.csv", "--strict").status == 0
    assert len({case.test for case in load_results(project.path / "out.csv").cases}) == 2
