"""--ci-deadline."""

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


@pytest.mark.parametrize("mode", [[], ["-n0"], ["-n1", "--dist=load"]])
@pytest.mark.parametrize("hang", ["time.sleep(600)", "hang_in_native_code()"])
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
@pytest.mark.parametrize("needs", ["", "devices=2"])
def test_a_case_that_cannot_end_in_time_is_not_begun(project, needs):
    project.write(
        test_a=f"""
        @pytest.mark.ci_needs({needs})
        def test_long(): note("long")
        def test_short(): pass
        """
    )
    project.record("--ci-devices=0-1")
    cache = project.path / ".pytest_cache/d/ciresults/timings.json"
    cache.write_text(cache.read_text().replace('test_long": ', 'test_long": 3600, "unused": '))
    outcome = project.record("--ci-devices=0-1", "--ci-deadline=30m", status=2)
    assert project.results() == {"test_short": "pass"}
    assert len(project.notes("long")) == 1
    assert "1 case did not run before the deadline" in outcome.output
    assert "test_long takes 3600 s, so it needs a longer deadline" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("file", ["conftest", "test_a"])
def test_the_limit_covers_collection(project, file):
    project.write(**{file: "time.sleep(600)"})
    assert "the deadline has passed" in project.record("--ci-deadline=3", status=2).output
    wait_until(lambda: not project.leftovers())
