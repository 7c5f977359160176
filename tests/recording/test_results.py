"""One row per execution, with the right result."""

import re
from datetime import datetime

import pytest

from pytest_ciresults.results.csv.layout import HEADER
from tests.harness import slow

EVERY_OUTCOME = """
    import unittest

    @pytest.fixture
    def bad_setup():
        raise RuntimeError("no setup")

    @pytest.fixture
    def bad_teardown():
        yield
        raise RuntimeError("no teardown")

    def test_pass(): time.sleep(0.05)
    def test_fail():
        assert 1 == 2
    def test_setup_breaks(bad_setup): pass
    def test_passes_then_teardown_breaks(bad_teardown): pass
    def test_fails_then_teardown_breaks(bad_teardown): assert False
    def test_skips_then_teardown_breaks(bad_teardown): pytest.skip()
    @pytest.mark.skip(reason="not today")
    def test_skip(): pass
    @pytest.mark.xfail
    def test_xfail(): assert False
    @pytest.mark.xfail
    def test_xpass(): pass
    @pytest.mark.xfail(strict=True)
    def test_strict_xpass(): pass

    @pytest.mark.xdist_group("pair")
    class TestOps:
        @pytest.mark.parametrize("dtype", ["fp16", "a@b"])
        def test_add(self, dtype): pass

    class TestParts(unittest.TestCase):
        def test_subtests(self):
            for number in range(3):
                with self.subTest(number):
                    self.assertNotEqual(number, 1)
"""
EXPECTED = {
    "test_pass": "pass",
    "test_fail": "fail",
    "test_setup_breaks": "error",
    "test_passes_then_teardown_breaks": "error",
    "test_fails_then_teardown_breaks": "fail",
    "test_skips_then_teardown_breaks": "error",
    "test_skip": "skip",
    "test_xfail": "xfail",
    "test_xpass": "xpass",
    "test_strict_xpass": "fail",
    "TestOps::test_add[fp16]": "pass",
    "TestOps::test_add[a@b]": "pass",
    "TestParts::test_subtests": "fail",
}


@pytest.mark.parametrize(
    "mode", ["", "--ci-devices=0-1", "-n2 --dist=loadgroup", slow("-p no:xdist")]
)
def test_every_outcome_gets_one_row(project, mode):
    project.write(test_all=EVERY_OUTCOME)
    project.record(*mode.split(), status=1)
    assert project.results() == EXPECTED
    assert (project.path / "out.csv").read_bytes().startswith(HEADER.encode())
    for row in project.rows():
        assert row["Case Name"] == "test_all"
        assert datetime.fromisoformat(row["Start Time"]) <= datetime.fromisoformat(row["End time"])
    assert float(project.column("TimeCost")["test_pass"]) >= 0.05
    assert project.message("test_fail") == "assert 1 == 2"
    assert project.ending("test_fail")["failure_line"] == 15
    assert project.message("test_skip") == "not today"
    assert "no teardown" in project.message("test_fails_then_teardown_breaks")


@pytest.mark.slow
def test_dist_each_gives_a_row_per_execution(project):
    project.write(
        test_each="""
        def test_twice():
            note("began"); wait_for("began", 2)
            assert os.environ["DEVICE_ID"] == "0"
        """
    )
    project.record("--ci-devices=0-1", "--dist=each", status=1)
    assert sorted((row["Device ID"], row["Result"]) for row in project.rows()) == [
        ("0", "pass"),
        ("1", "fail"),
    ]
    assert project.journal("selected")[-1]["count"] == 2


@pytest.mark.parametrize("mode", ["--continue-on-collection-errors", slow("-n2")])
def test_a_module_that_cannot_be_collected_gets_one_row(project, mode):
    project.write(
        test_broken="raise ImportError(f'differs in each worker: {os.getpid()}')",
        test_absent="pytest.importorskip('no_such_framework')",
        test_fine="def test_fine(): pass",
    )
    project.record(mode, status=1)
    assert sorted((row["Case Name"], row["Module"], row["Result"]) for row in project.rows()) == [
        ("test_absent", "", "skip"),
        ("test_broken", "", "error"),
        ("test_fine", "test_fine", "pass"),
    ]


@pytest.mark.slow
def test_the_closest_level_wins(project):
    project.write(
        test_levels="""
        pytestmark = [pytest.mark.level4, pytest.mark.env_onecard, pytest.mark.onecard]
        def test_module(): pass
        @pytest.mark.level3
        class TestClass:
            def test_class(self): pass
            @pytest.mark.level2
            @pytest.mark.parametrize(
                "n", ["function", pytest.param("param", marks=pytest.mark.level1)]
            )
            def test_both(self, n): pass
        @pytest.mark.level0
        class TestChild(TestClass):
            test_both = None
        """,
        test_none="def test_none(): pass",
    )
    project.record("--strict-markers")
    assert project.column("Case Level") == {
        "test_module": "level4",
        "TestClass::test_class": "level3",
        "TestClass::test_both[function]": "level2",
        "TestClass::test_both[param]": "level1",
        "TestChild::test_class": "level0",
        "test_none": "",
    }


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "-n2", "--ci-devices=0-1"])
def test_reruns_give_one_row_and_keep_the_attempts(project, mode):
    project.plugins = ["rerunfailures"]
    project.write(
        test_reruns="""
        def test_flaky():
            note("try"); time.sleep(0.05)
            assert noted("try") == 2
        def test_broken(): assert False
        """
    )
    project.record(mode, "--reruns=2", status=1)
    assert project.results() == {"test_flaky": "pass", "test_broken": "fail"}
    assert [attempt["result"] for attempt in project.ending("test_flaky")["attempts"]] == [
        "fail",
        "pass",
    ]
    assert len(project.ending("test_broken")["attempts"]) == 3
    assert float(project.column("TimeCost")["test_flaky"]) >= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n2", "--ci-devices=0-1"])
def test_exitfirst_gives_rows_only_to_cases_that_ran(project, mode):
    project.write(
        test_many="""
        @pytest.mark.parametrize("n", range(40))
        def test_case(n):
            note(f"test_case[{n}]"); time.sleep(0.02)
            assert n % 20 != 1
        """
    )
    project.record(mode, "-x", status=2)
    assert sorted(project.results()) == sorted(note["name"] for note in project.notes())
    assert project.journal("finish")[0]["unreached"] == 40 - len(project.rows()) > 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "-n1"])
def test_awkward_ids_and_messages_stay_text(project, mode):
    project.env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    project.ini("disable_test_id_escaping_and_forfeit_all_rights_to_community_support = true")
    project.write(
        test_ids=r"""
        @pytest.mark.parametrize(
            "text", ["a,b", 'say "x"', "l1\nl2", "cr\rcr", "nul\0", "\u6d4b\u8bd5", "s\udcff"]
        )
        def test_id(text): pass
        def test_message(): raise ValueError("\ud800 \0 \u6d4b")
        globals()["test_x"] = lambda: None
        """
    )
    project.write_file("=cmd_test.py", "def test_formula(): pass")
    project.record(mode, "--ci-env-type=@SUM(A1)", "--ci-label=-leg", status=1)
    ids = ["a,b", 'say "x"', "l1\nl2", "cr\rcr", r"nul\x00", "\u6d4b\u8bd5", r"s\udcff"]
    assert set(project.results()) >= {f"test_id[{text}]" for text in ids}
    assert project.message("test_message") == "ValueError: \\ud800 \\x00 \u6d4b"
    assert project.column("Case Name")["test_formula"] == "'=cmd_test"
    assert set(project.column("Env Type").values()) == {"'@SUM(A1)"}


def test_the_journal_tells_the_run_and_keeps_no_secret(project):
    project.env = {
        "GITHUB_WORKFLOW": "nightly",
        "GITHUB_RUN_NUMBER": "176",
        "GITHUB_REF": "refs/heads/fix/x",
        "TZ": "XYZ-8",
        "HF_TOKEN": "hf_" + "s3cr3t" * 12,
        "UNRELATED": "plain-value",
    }
    project.write(
        test_run="""
        import warnings
        def test_leaks():
            warnings.warn("cannot reach https://me:hunter22@example.org")
            assert os.environ["HF_TOKEN"] == "x"
        def test_dumps(): assert "ABSENT" in os.environ
        def test_long(): raise ValueError("x" * 100_000)
        """
    )
    project.record("--ci-label=unit-a100", "--showlocals", status=1)
    (run,) = project.journal("run")
    assert run["label"] == "unit-a100"
    assert run["timezone"] == "XYZ"
    assert run["utc_offset"] == 8 * 3600
    assert run["ci"] == {
        "provider": "github",
        "workflow": "nightly",
        "run_number": "176",
        "branch": "fix/x",
    }
    assert run["versions"]["pytest"] == pytest.__version__
    assert project.journal("start")[0]["line"] == 3
    assert project.journal("warning")[0]["message"] == "cannot reach https://me:***@example.org"
    assert len(project.message("test_long")) <= 4000
    assert not re.search(
        "s3cr3t|plain-value|hunter22", (project.path / "out.journal.jsonl").read_text()
    )


@pytest.mark.slow
def test_a_test_that_fakes_time_does_not_move_the_rows(project):
    project.write(
        conftest="def pytest_collection_finish(): time.time = time.monotonic = lambda: 0.0",
        test_time="def test_frozen(): pass",
    )
    project.record()
    end = datetime.fromisoformat(project.rows()[0]["End time"])
    assert abs(end - datetime.now()).total_seconds() < 100


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["-n0", "-n2", "--ci-devices=0-1"])
def test_coverage_is_complete(project, mode):
    project.plugins = ["pytest_cov"]
    project.write_file("library.py", "def one():\n    return 1\ndef two():\n    return 2\n")
    project.write(
        conftest="import library",
        test_cov="""
        import library
        def test_one(): library.one()
        def test_two(): library.two()
        @pytest.mark.ci_needs(isolate=True)
        def test_in_a_process_that_measures_nothing(): pass
        """,
    )
    outcome = project.record(mode, "--cov=library", "--cov-fail-under=100")
    assert "100%" in outcome.output
    assert "CoverageWarning" not in outcome.output
    assert not list(project.path.glob(".coverage.*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "body", "warning"),
    [("-n0", "import library", []), ("--ci-devices=0", "pass", ["CovReportWarning"])],
)
def test_coverage_warns_only_if_no_process_has_measured_anything(project, mode, body, warning):
    project.plugins = ["pytest_cov"]
    project.write_file("library.py", "one = 1")
    project.write(test_cov=f"@pytest.mark.ci_needs(isolate=True)\ndef test_it(): {body}")
    output = project.record(mode, "--cov=library").output
    assert [each for each in ("CoverageWarning", "CovReportWarning") if each in output] == warning
