"""The console in a browser, against a real server on loopback. RANKLOOM_TEST_BROWSER=firefox swaps it."""

import os
import shutil

import pytest

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    from browsing import sync_api

    name = {"chromium": "chromium", "firefox": "firefox-esr"}[
        os.environ.get("RANKLOOM_TEST_BROWSER", "chromium")
    ]
    if (executable := shutil.which(name)) is None:
        pytest.skip(f"The browser is not installed; on Debian, `apt-get install {name}`")
    with sync_api.sync_playwright() as playwright:
        if name == "chromium":
            yield playwright.chromium.launch(executable_path=executable, args=_QUIET)
        else:  # This channel drives a stock Firefox, over WebDriver BiDi.
            quiet = {"network.dns.disabled": True, "network.proxy.type": 0}
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=executable, firefox_user_prefs=quiet
            )


@pytest.fixture
def folder(shop_engine, tmp_path):
    return shutil.copytree(shop_engine, tmp_path / "shop.engine")


@pytest.fixture
def api(browser, folder):
    from browsing import serving

    with serving(folder) as client:
        yield client


@pytest.fixture
def visit(browser):
    """Opens a view. Afterwards, no script may have failed, broken the policy, or asked another origin."""
    context, origins, requests, faults = browser.new_context(), set(), [], []
    context.on("request", lambda request: requests.append(request.url))
    tabs = {}

    def open_view(api, view, tab=0):
        if (page := tabs.get(tab)) is None:
            tabs[tab] = page = context.new_page()
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on(
                "console", lambda line: "Content Security Policy" in line.text and faults.append(line.text)
            )
            page.on("dialog", lambda dialog: dialog.accept())
        origins.add(origin := f"{str(api.base_url).rstrip('/')}/")
        page.goto(f"{origin}#{view}")
        return page

    open_view.faults = faults
    yield open_view
    context.close()
    assert not faults
    assert requests and all(url.startswith(tuple(origins)) for url in requests)
