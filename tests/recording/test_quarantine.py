"""--ci-quarantine."""

import json
from xml.etree import ElementTree

import pytest

from pytest_ciresults.config.quarantine import Quarantine, read_quarantine
from tests.harness import failing_gate

SUITE = """
    def test_fails(): assert False, "known"
    def test_crashes(): die()
    @pytest.mark.ci_needs(timeout=1)
    def test_hangs(): hang_in_native_code()
    def test_passes(): pass
    def test_other(): assert not noted("broken")
"""
LIST = """\
# flaky since the driver update
test_a.py::test_fails  # ticket
*::test_crashes
*hangs
*passes
gone.py
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode", [[], ["-n1", "--max-worker-restart=0"], ["--ci-devices=0-1", "--ci-retries=1"]]
)
def test_quarantined_cases_are_recorded_as_they_went_and_fail_nothing(project, ciresults, mode):
    project.write(test_a=SUITE)
    project.write_file("quarantine.txt", LIST)
    outcome = project.record("--ci-quarantine=quarantine.txt", "-x", *mode)
    results = {
        "test_fails": "fail",
        "test_crashes": "crash",
        "test_hangs": "timeout",
        "test_passes": "pass",
    }
    assert project.results() == {**results, "test_other": "pass"}
    assert "crash (quarantined): test_a.py::test_crashes" in outcome.output
    assert (
        "quarantine.txt:6: this quarantine entry matches no collected case: gone.py"
        in outcome.output
    )
    call = ciresults("summary", "out.csv", "--format=json")
    summary = json.loads(call.output)
    assert call.status == 0
    assert summary["failures"] == []
    assert summary["excused"] == 3
    assert {each["test"][11:]: each["result"] for each in summary["quarantined"]} == results
    assert "(3 failures in quarantine)" in ciresults("summary", "out.csv").output
    ciresults("export", "out.csv", "--to=junit", "-o", "junit.xml")
    totals = ElementTree.parse(project.path / "junit.xml").getroot().attrib
    assert totals["failures"] == "0"
    assert totals["errors"] == "0"


def test_another_failure_still_fails(project, ciresults):
    project.write(test_a=SUITE)
    project.write_file("quarantine.txt", LIST)
    project.note("broken")
    project.record("--ci-quarantine=quarantine.txt", "-k", "fails or other", status=1)
    assert project.results() == {"test_fails": "fail", "test_other": "fail"}
    summary = json.loads(failing_gate(ciresults, "out.csv", "--format=json"))
    assert [failure["test"] for failure in summary["failures"]] == ["test_a.py::test_other"]


@pytest.mark.slow
def test_a_missing_list_is_a_usage_error(project):
    outcome = project.run("--ci-quarantine=nowhere.txt")
    assert outcome.status == 4
    assert "nowhere.txt: No such file" in outcome.output


@pytest.mark.parametrize(
    ("line", "covers"),
    [
        ("tests/ops/test_a.py::TestAdd::test_it[fp16 #2]", True),
        ("tests/ops/test_a.py::TestAdd::test_it[fp16 #2]  # why [ticket]", True),
        ("tests/ops/test_a.py::TestAdd::test_it # why", True),
        ("tests/ops/test_a.py::TestAdd", True),
        ("./tests/ops/", True),
        ("*::test_it[fp16*", True),
        ("*/test_?.py", True),
        ("tests/op", False),
        ("tests/ops/test_a.py::TestAdd::test_i", False),
        ("*::test_it[fp32*]", False),
        ("# tests", False),
    ],
)
@pytest.mark.parametrize(
    ("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_what_an_entry_covers(tmp_path, line, covers, encoding, ending):
    (tmp_path / "list").write_bytes(f"{line}{ending}{ending}".encode(encoding))
    quarantine = Quarantine(read_quarantine(tmp_path / "list"))
    assert quarantine.covers("tests/ops/test_a.py::TestAdd::test_it[fp16 #2]") == covers


@pytest.mark.slow
def test_what_depends_on_a_quarantined_case_still_runs(project):
    project.plugins = ["dependency"]
    project.write_file("quarantine.txt", "*::test_a")
    project.write(
        test_a="""
        @pytest.mark.dependency()
        def test_a(): pass
        @pytest.mark.dependency(depends=["test_a"])
        def test_b(): assert False
        """
    )
    project.record("--ci-quarantine=quarantine.txt", status=1)
    assert project.results() == {"test_a": "pass", "test_b": "fail"}


@pytest.mark.slow
def test_a_case_of_an_xdist_group_is_matched_under_loadgroup(project):
    """Before xdist 3.9 its node id has the group's name at the end."""
    project.write_file("quarantine.txt", "test_a.py::test_known")
    project.write(test_a="@pytest.mark.xdist_group('db')\ndef test_known(): assert False")
    project.record("--ci-quarantine=quarantine.txt", "-n1", "--dist=loadgroup")
    assert project.results() == {"test_known": "fail"}
