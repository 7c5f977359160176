"""The HTML report, in real browsers."""

import os
import re
import signal

import pytest

from pytest_ciresults import load_results, summarize, write_report
from pytest_ciresults.results.records import REMARK, RunWarning
from tests.harness import wait_until
from tests.made import case, write_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def open_report(tab, tmp_path):
    def open_report(results=tmp_path, **gate):
        loaded = load_results(results)
        write_report(loaded, tmp_path / "report.html", summarize(loaded, **gate))
        tab.goto((tmp_path / "report.html").as_uri())
        return tab

    return open_report


def shown(page):
    return [text.split("::")[1] for text in page.locator("#cases .name").all_inner_texts()]


def is_on_screen(locator):
    box = locator.bounding_box()
    screen = locator.page.viewport_size
    return (
        0 <= box["x"] <= screen["width"] - box["width"]
        and 0 <= box["y"] <= screen["height"] - box["height"]
    )


def bar_of(page, name):
    return page.locator(f'.bar[aria-label*="::{name},"]')


def test_timeline_and_table(open_report, tmp_path):
    bad = case("bad", "fail", 2, "1", HOSTILE, "level1")
    write_run(
        tmp_path / "a.csv", case("long", seconds=8), bad, case("wide", device="0+1"), label=HOSTILE
    )
    write_run(tmp_path / "b.csv", case("elsewhere", "skip", 4), label="cpu", ip="10_0_0_2")
    page = open_report()
    bars = page.locator(".bar")
    assert page.locator(".track").count() == 3
    assert bars.count() == 5
    assert page.locator("img").count() == 0
    assert bars.nth(0).bounding_box()["width"] == pytest.approx(
        4 * bars.nth(2).bounding_box()["width"], rel=0.02
    )

    page.locator(".bar.bad").hover()
    assert all(
        text in page.inner_text("#tooltip")
        for text in ("::bad", "✕ fail", "device 10_0_0_1 / 1", HOSTILE)
    )
    bars.first.focus()
    page.keyboard.press("ArrowRight")
    assert "::wide" in page.inner_text("#tooltip")

    assert shown(page) == ["bad", "long", "wide", "elsewhere"]
    page.click("#cases th >> text=Time")
    assert shown(page) == ["long", "elsewhere", "bad", "wide"]
    for control, value, expected in [
        ("#result", "skip", ["elsewhere"]),
        ("#level", "level1", ["bad"]),
        ("#device", "10_0_0_1 / 1", ["bad", "wide"]),
        ("#leg", "cpu", ["elsewhere"]),
    ]:
        page.select_option(control, value)
        assert shown(page) == expected
        page.select_option(control, "")
    for words, expected in [("BAD onerror ", ["bad"]), ("cpu", ["elsewhere"]), ("absent", [])]:
        page.fill("#search", words)
        assert shown(page) == expected


def test_a_failure_tells_its_place_attempts_log_and_command(open_report, project):
    project.write(
        helper="def load():\n    raise KeyError('weights')",
        test_a="""
        import helper

        @pytest.fixture
        def model():
            if not (HERE / "tried").exists():
                (HERE / "tried").touch()
                helper.load()

        def test_bad(model):
            print("the loss was", 7 * 6)
            assert False, "later"
        """,
    )
    project.record("--ci-devices=0-1", "--ci-retries=1", "--ci-logs=logs", status=1)
    page = open_report(project.path / "out.csv")
    assert "First attempt: KeyError: 'weights'" in page.inner_text("#cases")
    assert [track.locator(".bar.bad").count() for track in page.locator(".track").all()] == [1, 1]
    page.click("#cases .name")
    first, second = page.locator(".attempt").all_text_contents()
    assert all(
        text in first for text in ("Attempt 1: error", "in setup, helper.py:", "helper.load()")
    )
    assert all(
        text in second for text in ("Attempt 2: fail", "in call, test_a.py:", "the loss was 42")
    )
    assert page.inner_text(".command").endswith(" test_a.py::test_bad")


def test_the_case_that_a_killed_run_hung_in_has_a_bar_and_a_row(open_report, project):
    project.write(
        test_a="def test_good(): pass\ndef test_hangs():\n    note('hangs')\n    time.sleep(60)\n"
        "def test_never(): pass"
    )
    process = project.start("--ci-csv=out.csv", "--ci-devices=3")
    project.wait_for("hangs")
    wait_until(lambda: len(project.journal("start")) == 2)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    page = open_report(project.path / "out.csv")
    page.locator(".bar.bad").click()
    row = page.locator("tr.chosen").inner_text()
    assert all(text in row for text in ("unfinished", "test_hangs", "device 3 of"))
    assert "1 selected case never began" in page.inner_text(".problems")


def test_a_device_that_hangs_when_the_run_is_killed_is_busy(open_report, tmp_path):
    path = write_run(
        tmp_path / "out.csv", case("hangs", device="1"), case("a", seconds=50), status=None
    )
    journal = path.with_name("out.journal.jsonl")
    lines = journal.read_text().splitlines(keepends=True)
    lines.remove(next(line for line in lines if '"event":"end"' in line))
    journal.write_text("".join(lines))
    path.write_text("".join(row for row in path.read_text().splitlines(True) if "hangs" not in row))
    lanes = open_report().locator("#lanes .lane").all_inner_texts()
    assert [lane.split()[-2:] for lane in lanes] == [["100%", "50s"]] * 2


def test_memory_and_devices_are_those_of_each_attempt(open_report, project):
    project.write(
        test_a="""
        @pytest.mark.ci_needs(memory="18GiB")
        def test_modest(): pass

        def test_flaky():
            note("ran")
            if noted("ran") == 1:
                kept = b"x" * 300 * 2**20
                print("\\x1b[31mthe needle\\x1b[0m")
                time.sleep(2)
                ctypes.string_at(0)
        """
    )
    sharing = ("--ci-devices=0-1", "--ci-share=2", "--ci-device-memory=32GiB")
    project.record(*sharing, "--ci-retries=2", "--ci-logs=logs")
    page = open_report(project.path / "out.csv")
    assert is_on_screen(page.locator("#remarks", has_text="test_flaky"))
    titles = page.locator("#cases th").all_inner_texts()
    flaky, modest = (
        dict(zip(titles, row.locator("td").all_inner_texts()))
        for row in page.locator("#cases tbody tr").all()
    )
    assert flaky["Device"] == project.notes("ran")[0]["device"]
    assert (modest["Declared"], modest["Used"][-3:]) == ("18 GiB", "MiB")
    page.locator(".memory:has(.declared)").focus()
    assert re.search(
        r"used: at most [\d.]+ MiB\s+declared: at most 18 GiB", page.inner_text("#tooltip")
    )
    page.fill("#search", "needle")
    page.click("#cases .name")
    first, second = page.locator(".attempt").all_text_contents()
    crashed = float(re.search(r"used ([\d.]+) MiB when last measured", first)[1])
    assert crashed - float(re.search(r"used ([\d.]+) MiB at its peak", second)[1]) > 250
    assert "[31m" not in first


def test_an_attempts_time_is_told_apart_from_the_start_of_its_process(open_report, project):
    project.write(test_a="def test_a(): assert False")
    project.record("-n1", "--dist=loadfile", "--ci-isolate", status=1)
    page = open_report(project.path / "out.csv")
    page.click("#cases .name")
    told = page.locator(".attempt").last.text_content()
    own, startup = re.search(r"([\d.]+)s, after ([\d.]+)s to start its process", told).groups()
    assert float(own) < float(startup)
    page.fill("#search", "test_a.py:2")
    assert shown(page) == ["test_a"]


def test_short_cases_of_a_bare_csv_follow_each_other(open_report, tmp_path):
    write_run(tmp_path / "out.csv", *(case(f"t{n}", seconds=0.3) for n in range(10)), bare=True)
    page = open_report()
    boxes = [bar.bounding_box() for bar in page.locator(".bar").all()]
    assert len({round(box["width"] / 3) for box in boxes}) == len({box["y"] for box in boxes}) == 1
    assert page.locator(".figures dd").all_inner_texts() == ["3s", "3s", "3s", "1"]


def test_what_needs_a_look_and_legs_without_cases_are_at_the_top(open_report, tmp_path):
    retired = RunWarning("PytestWarning", "device 2 was retired", REMARK)
    write_run(tmp_path / "a.csv", case("a"), label="a", warnings=(retired,))
    write_run(tmp_path / "b.csv", label="b", status=5)
    page = open_report(expect=["a", "b", "c"])
    assert is_on_screen(page.locator("#remarks", has_text="a: device 2 was retired"))
    legs = [row.split()[1:3] for row in page.locator("#legs tbody tr").all_inner_texts()]
    assert legs == [["missing", "c"], ["empty", "b"], ["success", "a"]]
    page.goto(f"{page.url}#case=test_gone")
    assert "no case “test_gone”" in page.inner_text("#notice")


def test_bad_legs_come_first_and_one_filter_finds_all_that_fails(open_report, tmp_path):
    for number, result in enumerate(["pass"] * 5 + ["crash", "fail"]):
        cases = [case("a", result), case("b", "skip", device="1")]
        write_run(
            tmp_path / f"{number}.csv",
            *cases,
            label=f"leg{number}",
            at=300 * number,
            ci={"sha": "c0ffee"},
        )
    write_run(tmp_path / "7.csv", case("a"), label="leg7", status=None)
    page = open_report()
    legs = page.locator("#legs tbody tr").all()
    assert [leg.inner_text().split()[:3] for leg in legs[:4]] == [
        ["✕", "failure", "leg5"],
        ["✕", "failure", "leg6"],
        ["✕", "unfinished", "leg7"],
        ["✓", "success", "leg0"],
    ]
    assert is_on_screen(legs[2])
    assert page.inner_text("#origin").startswith(
        "2025-01-07 12:00 UTC, on 10_0_0_1 (CPU_X86), commit c0ffee"
    )
    page.select_option("#result", "failing")
    assert shown(page) == ["a", "a"]
    assert page.inner_text("#cases").count("Failed in 2 of 8 legs") == 2
    assert page.locator("#cases tbody tr").last.locator(".number").first.inner_text() == "0s"


def test_a_bar_opens_its_own_case_and_the_address_keeps_the_view(open_report, tmp_path):
    for leg in "ab":
        others = [case(f"load_all[{n}]", seconds=0.1) for n in range(60)]
        write_run(tmp_path / f"{leg}.csv", *others, case("load", seconds=3), label=leg)
    page = open_report()
    page.fill("#search", "load_all")
    bar_of(page, "load").last.focus()
    page.keyboard.press("Enter")
    page.select_option("#level", "level0")
    link = page.url
    for _ in ("as chosen", "after going back"):
        assert page.locator("tr.chosen .name").inner_text().endswith("::load")
        assert page.inner_text("tr.chosen .leg") == "b"
        assert page.input_value("#level") == "level0"
        (tmp_path / "other.html").write_text("<p>Elsewhere")
        page.goto((tmp_path / "other.html").as_uri())
        page.evaluate(
            "setTimeout(() => history.back(), 200)"
        )  # at once, it would cut off this call's answer
        page.wait_for_selector("tr.chosen")
    page.goto((tmp_path / "other.html").as_uri())
    page.goto(link)
    assert is_on_screen(page.locator("tr.chosen .name:focus"))
    page.click("text=Show in the timeline")
    assert is_on_screen(page.locator(".bar.chosen:focus"))


def test_the_timeline_zooms_at_the_pointer_and_pans_by_drag(open_report, tmp_path):
    write_run(tmp_path / "out.csv", *(case(f"t{n}", seconds=12) for n in range(10)))
    page = open_report()
    before = bar_of(page, "t7").bounding_box()
    x = before["x"] + 1
    y = before["y"] + 5
    page.mouse.move(x, y)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.wait_for_selector("#zoom-reset:enabled")
    page.keyboard.up("Control")
    zoomed = bar_of(page, "t7").bounding_box()
    assert zoomed["width"] > 1.2 * before["width"]
    assert zoomed["x"] == pytest.approx(before["x"], abs=3)
    page.mouse.down()
    page.mouse.move(x + 60, y, steps=3)
    page.mouse.up()
    assert bar_of(page, "t7").bounding_box()["x"] == pytest.approx(zoomed["x"] + 60, abs=3)
    assert page.locator("tr.chosen").count() == 0
    assert page.evaluate("[119.9999, 59.9996, 3600].map(duration)") == ["2m", "1m", "1h"]


@pytest.mark.parametrize("width", [375, 1280])
def test_the_device_is_always_readable(open_report, tmp_path, width):
    for leg in "ab":
        write_run(
            tmp_path / f"{leg}.csv",
            case("x" * 150, "fail", device="7"),
            label=leg * 200,
            ip="192_168_100_212",
        )
    open_report().set_viewport_size({"width": width, "height": 720})
    page = open_report()  # anew, or the timeline would be drawn again while it is measured
    for selector in (".place b", "#cases .device", "#cases td.number:last-child"):
        page.locator(selector).first.evaluate(
            "each => scrollTo(0, scrollY + each.getBoundingClientRect().y - 99)"
        )
        assert is_on_screen(page.locator(selector).first)
        assert page.locator(selector).first.evaluate("each => each.scrollWidth <= each.clientWidth")


def test_a_page_of_50000_cases_stays_small_and_its_blocks_show_what_they_hold(
    open_report, tmp_path
):
    results = ["skip" if n < 3999 else "pass" for n in range(50_000)]
    results[31337] = "fail"
    write_run(
        tmp_path / "out.csv",
        *(case(f"t{n}", each, 0.01, str(n % 8)) for n, each in enumerate(results)),
    )
    page = open_report()
    assert page.evaluate("document.querySelectorAll('*').length") < 5000
    assert page.locator(".bar.bad").count() == 1
    assert shown(page)[0] == "t31337"
    first = page.locator(".bar.block").first
    assert first.locator(".idle").count() == 1
    assert first.locator(".pass").count() == 0
    first.focus()
    page.keyboard.press("Enter")
    assert page.is_enabled("#zoom-reset")
    assert is_on_screen(page.locator(".bar:focus"))


def test_a_block_of_cases_that_took_no_time_opens_in_the_table(open_report, tmp_path):
    write_run(
        tmp_path / "out.csv",
        case("long", device="1"),
        *(case(f"t{n}", "skip", 0) for n in range(3)),
    )
    page = open_report()
    page.locator(".bar.block").click()
    assert shown(page) == ["t0", "t1", "t2"]
    page.click("#clear")
    assert len(shown(page)) == 4
