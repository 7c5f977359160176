"""--ci-deadline."""

import json

import pytest

from pytest_ciresults import load_results, summarize
from pytest_ciresults.config.options import duration
from tests.harness import wait_until


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90m", 5400), ("5400", 5400), ("1h30m", 5400), ("1.5H", 5400), ("1h 30min 5s", 5405)],
)
def test_times_as_people_write_them(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "1h30", "-5", "1:30", "inf"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(ValueError, match="such as 90m"):
        duration(text)


@pytest.mark.parametrize(
    ("mode", "hang"),
    [
        ([], "hang_in_native_code()"),
        pytest.param(["-n0"], "hang_in_native_code()", marks=pytest.mark.slow),
        pytest.param(["-n1", "--dist=load"], "time.sleep(600)", marks=pytest.mark.slow),
    ],
    ids=["planned", "serial", "xdist"],
)
def test_a_running_case_is_ended_and_a_resume_goes_on(project, mode, hang):
    project.write(
        test_a=f"""
        def test_a(): note("a")
        def test_b():
            if not noted("mended"): {hang}
        def test_c(): pass
        """
    )
    outcome = project.run("--ci-csv=out.csv", "--ci-deadline=7", *mode)
    assert project.results() == {"test_a": "pass", "test_b": "interrupted"}
    assert project.journal("finish")[-1]["unreached"] == 1
    assert outcome.status != 0
    assert "1 case did not run before the deadline" in outcome.output
    assert summarize(load_results(project.path / "out.csv")).status == "failure"
    wait_until(lambda: not project.leftovers())
    project.note("mended")
    project.record("--ci-resume", "--ci-deadline=1h", *mode)
    assert list(project.results().values()) == ["pass"] * 3
    assert len(project.notes("a")) == 1


@pytest.mark.slow
def test_a_case_that_cannot_end_in_time_is_not_begun(project):
    project.write(test_a="def test_long(): note('long')\ndef test_short(): pass")
    seconds = {"test_a.py::test_long": 3600, "test_a.py::test_short": 0.1}
    project.write_file("durations", json.dumps(seconds))
    outcome = project.record(
        "--ci-devices=0", "--ci-history=durations", "--ci-deadline=30m", status=2
    )
    assert project.results() == {"test_short": "pass"}
    assert project.notes("long") == []
    assert "1 case did not run before the deadline" in outcome.output
    assert "test_long takes 3600 s, so it needs a longer deadline" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("file", ["conftest", "test_a"])
def test_the_limit_covers_collection(project, file):
    project.write(**{file: "time.sleep(600)"})
    assert "the deadline has passed" in project.record("--ci-deadline=3", status=2).output
    wait_until(lambda: not project.leftovers())
