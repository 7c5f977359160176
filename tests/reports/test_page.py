"""The HTML report, in a real browser."""

import os
import shutil

import pytest

from pytest_ciresults import load_results, write_report
from tests.made import case, write_run

BROWSER = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
pytestmark = [pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH"), pytest.mark.xdist_group("browser")]

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=BROWSER, args=quiet)


@pytest.fixture
def open_report(browser, tmp_path):
    page, surprises = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("dialog", lambda dialog: surprises.append(dialog))
    page.on("request", lambda request: request.url.endswith("report.html") or surprises.append(request.url))

    def open_report():
        write_report(load_results(tmp_path), tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.context.close()
    assert surprises == []


def shown(page):
    return [text.split("::")[1].split("\n")[0] for text in page.locator("#cases .test").all_inner_texts()]


def test_timeline_and_table(open_report, tmp_path):
    bad = case("bad", "fail", 2, "1", HOSTILE, "level1")
    write_run(tmp_path / "a.csv", case("long", seconds=8), bad, case("wide", device="0+1"), label=HOSTILE)
    write_run(tmp_path / "b.csv", case("elsewhere", "skip", 4), label="cpu", ip="10_0_0_2")
    page = open_report()
    bars = page.locator(".bar")
    assert (page.locator(".track").count(), bars.count(), page.locator("img").count()) == (3, 5, 0)
    assert bars.nth(0).bounding_box()["width"] == pytest.approx(4 * bars.nth(2).bounding_box()["width"], rel=0.02)

    page.locator(".bar.bad").hover()
    assert all(text in page.inner_text("#tooltip") for text in ("::bad", "✕ fail", "device 10_0_0_1 / 1", HOSTILE))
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
    page.fill("#search", "ONERROR")
    assert shown(page) == ["bad"]

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_a_page_of_50000_cases_stays_small_in_the_browser_and_shows_its_one_failure(open_report, tmp_path):
    cases = (case(f"t{n}", "fail" if n == 31337 else "pass", 0.01, str(n % 8)) for n in range(50_000))
    write_run(tmp_path / "out.csv", *cases, bare=True)
    page = open_report()
    assert page.evaluate("document.querySelectorAll('*').length") < 5000
    assert (page.locator(".bar.bad").count(), shown(page)[0]) == (1, "t31337")
    page.locator(".bar.block").first.click()
    assert page.is_enabled("#zoom-reset")
