"""Real browsers."""

import os
import shutil

import pytest

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
NOWHERE = "127.0.0.1:9"  # a proxy that keeps a browser's own requests on this machine


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        if request.param == "chromium":
            quiet = [
                "--disable-background-networking",
                "--disable-component-update",
                "--disable-quic",
            ]
            path = CHROMIUM or pytest.skip("needs Chromium on PATH")
            yield playwright.chromium.launch(executable_path=path, args=quiet)
        else:
            path = os.environ.get("FIREFOX") or pytest.skip(
                "needs FIREFOX, and the Playwright that .ci/run pairs with it"
            )
            # Playwright does not notice a page that comes back from Firefox's memory.
            options = {
                "proxy": {"server": NOWHERE},
                "firefox_user_prefs": {"browser.sessionhistory.max_total_viewers": 0},
            }
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path, **options)


@pytest.fixture
def tab(browser):
    """A script's error, a dialog or a request to the network fails the test."""
    page = browser.new_context().new_page()
    surprises = []
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("dialog", lambda dialog: surprises.append(dialog))
    page.on(
        "request", lambda request: request.url.startswith("file:") or surprises.append(request.url)
    )
    yield page
    page.context.close()
    assert surprises == []
