"""The trends page, in real browsers."""

import pytest

from pytest_ciresults import find_trends, write_trends
from tests.made import case, write_run
from tests.reports.test_page import HOSTILE, is_on_screen, shown
from tests.results.trends.months import DAY
from tests.results.trends.test_causes import history

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]


@pytest.fixture
def open_trends(tab, tmp_path):
    def open_trends(trends):
        write_trends(trends, tmp_path / "trends.html")
        tab.goto((tmp_path / "trends.html").as_uri())
        return tab

    return open_trends


def fails(number, night, place):
    is_broken = (number in (1, 7) and night >= 17) or (number == 3 and night >= 5)
    is_flaking = number == 4 and night in (1, 4, 6, 11)
    return is_broken or is_flaking or night == 8 or (place == ["2"] and night >= 14)


@pytest.mark.parametrize("width", [375, 1280])
def test_the_first_screen_says_what_needs_a_person_and_leads_to_the_evidence(
    open_trends, tab, tmp_path, width
):
    tab.set_viewport_size({"width": width, "height": 720})
    page = open_trends(history(tmp_path, fails))
    assert "3 things need a person today" in page.inner_text("h1")
    links = page.locator("#today a").all()
    assert all(map(is_on_screen, links))
    assert (
        links[0].inner_text()
        == "The device 2 of 10_0_0_1 fails 100% of its attempts since 2025-01-21"
    )
    for link, numbers in zip(links, [range(2, 40, 4), (1, 7)]):
        link.click()
        page.wait_for_function(f"rows.children.length === {len(numbers)}")
        assert set(shown(page)) == {f"test_{number}" for number in numbers}
    links[2].click()
    page.wait_for_selector("tr.chosen")
    runs = page.locator(".runs li").all_text_contents()
    assert [sum(words in run for run in runs) for words in ("failed: broken", "passed")] == [15, 5]
    assert "device 3 of 10_0_0_1" in runs[0]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    strip = page.locator("tr.chosen .history .strip")
    strip.scroll_into_view_if_needed()
    assert is_on_screen(strip)
    assert strip.inner_text().split() == ["2025-01-07", "2025-01-26"]


def test_every_link_finds_something(open_trends, tmp_path):
    page = open_trends(history(tmp_path, fails))
    addresses = page.locator("a").evaluate_all("links => links.map((link) => link.href)")
    assert len(addresses) > 12
    for address in addresses:
        page.goto("about:blank")
        page.goto(address)
        assert shown(page), address
        assert page.is_hidden("#notice"), address


def test_any_of_many_cases_is_found_and_opened_by_keyboard(open_trends, tmp_path):
    for night in range(2):
        cases = [case(f"t{n}", seconds=0.01) for n in range(3000)]
        long = case(f"{HOSTILE}{'x' * 500}", "fail")
        write_run(tmp_path / f"{night}.csv", *cases, long, at=night * DAY, label=HOSTILE)
    page = open_trends(find_trends(tmp_path))
    assert page.locator("img").count() == 0
    assert page.evaluate("byId('cases').offsetWidth <= byId('listing').offsetWidth")
    page.fill("#search", "t2999")
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator(".name:focus").count():
            break
    page.keyboard.press("Enter")
    assert page.locator(".runs li").count() == 2


def test_a_quiet_month_says_so_also_in_the_dark(open_trends, tab, tmp_path):
    page = open_trends(history(tmp_path, lambda *_: False))
    assert "Nothing needs a person today" in page.inner_text("h1")
    if tab.context.browser.browser_type.name == "chromium":  # Playwright cannot darken Firefox
        tab.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 19, 26)"
