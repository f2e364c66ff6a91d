"""The console in Chromium, against a real server on loopback."""

import json
import shutil
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import pytest
import shop
import uvicorn

import rankloom
from rankloom.server.app import create_app
from rankloom.server.options import Keys, Options

sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = sync_api.expect
expect.set_options(timeout=30_000)

PUBLIC_KEY, ADMIN_KEY = "public-key-0123456789", "admin-key-0123456789"
# If any of it became markup, it would leave a <u>, set `window.ran`, or ask for /leak.
HOSTILE = (
    '<u>hostile</u><img src=/leak onerror="window.ran=1"></script><script>window.ran=1</script>&amp;\u202e'
)
VIEWS = "search?q=red+couch", "rate", "experiments", "report"
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    if (executable := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed; on Debian, `apt-get install chromium`")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_QUIET)


@contextmanager
def serving(folder, options=None):
    server = uvicorn.Server(uvicorn.Config(create_app(folder, options), log_level="error"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def folder(shop_engine, tmp_path):
    return shutil.copytree(shop_engine, tmp_path / "shop.engine")


@pytest.fixture
def api(browser, folder):
    with serving(folder) as client:
        yield client


@pytest.fixture
def visit(browser):
    """Opens a view. Afterwards, no script may have failed, broken the policy, or asked another origin."""
    context, origins, requests, faults = browser.new_context(), set(), [], []
    context.on("request", lambda request: requests.append(request.url))
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))

    def open_view(api, view):
        origins.add(origin := f"{str(api.base_url).rstrip('/')}/")
        page.goto(f"{origin}#{view}")
        return page

    open_view.faults = faults
    yield open_view
    context.close()
    assert not faults
    assert requests and all(url.startswith(tuple(origins)) for url in requests)


def titles(page, stage):
    return page.locator(f".column.{stage} .title")


def ratings(folder):
    with rankloom.Engine.open(folder) as engine:
        return {each.doc_id: each.grade for each in engine._store.journal.ratings()}


def eventually(page, check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def test_typing_shows_each_stage_with_explanations_and_filters(api, folder, visit):
    page = visit(api, "")
    expect(page.get_by_text("Three rankings, side by side")).to_be_visible()
    page.keyboard.type("red couch")
    with rankloom.Engine.open(folder) as engine:
        for column, stage in ("keyword", "keyword"), ("embedding", "embedding"), ("final", "ranked"):
            expected = [hit.fields["title"] for hit in engine.search("red couch", stage=stage)]
            expect(titles(page, column)).to_have_text(expected)
        best = engine.search("red couch", explain=True)[0]

    titles(page, "final").first.click()
    expect(page.locator(".drivers code")).to_have_text(
        [each["feature"] for each in best.explanation["drivers"]]
    )
    page.get_by_role("button", name=best.fields["brand"], exact=True).click()
    expect(page.locator("#where")).to_have_value(f'(term brand:"{best.fields["brand"]}")')
    others = page.locator(".title").filter(has_not_text=best.fields["brand"])
    expect(others).to_have_count(0)

    page.reload()
    expect(titles(page, "final")).to_have_count(10)
    expect(others).to_have_count(0)
    page.fill("#where", "(term nothing:x)")
    expect(page.locator("#search-error")).to_contain_text("nothing")
    expect(page.locator("#results")).to_be_hidden()
    assert api.get("/ratings/queue").json()["results"] == [], "the console's searches must not be logged"


def test_a_late_answer_is_dropped_and_a_composition_is_not_searched(api, visit):
    api.post("/documents", json=[{"id": "cn", "title": "红色沙发"}])
    page, held, asked = visit(api, "search"), [], []

    def hold_the_first(route):
        asked.append(route.request.post_data_json["query"])
        held.append(route) if len(asked) == 1 else route.continue_()

    page.route("**/compare", hold_the_first)
    page.fill("#query", "sofa")
    eventually(page, lambda: held)
    page.fill("#query", "faucet")
    expect(titles(page, "keyword").first).to_contain_text("Faucet")
    held[0].fulfill(json=api.post("/console-api/compare", json={"query": "sofa"}).json())
    page.wait_for_timeout(200)
    expect(titles(page, "keyword").first).to_contain_text("Faucet")

    page.fill("#query", "")
    keyboard = page.context.new_cdp_session(page)
    for pinyin in "sha", "sha'fa":
        keyboard.send("Input.imeSetComposition", {"text": pinyin, "selectionStart": 3, "selectionEnd": 3})
        page.wait_for_timeout(300)
    expect(page.locator("#query")).to_have_value("sha'fa")
    keyboard.send("Input.insertText", {"text": "沙发"})
    expect(page.locator(".keyword .title mark")).to_have_text(["沙发"])
    assert asked == ["sofa", "faucet", "沙发"]


def test_the_context_changes_the_results(browser, tmp_path, visit):
    config = {"towers": {"enabled": False}, "ranker": {"trees": 20, "folds": 2}}
    rankloom.fit(*shop.branches(), tmp_path / "branches.engine", config=config).close()
    with serving(tmp_path / "branches.engine") as api:
        page = visit(api, "search?q=acme+sofa")
        expect(page.get_by_text("This engine has no embedding")).to_be_visible()
        for city, (lat, lon) in shop.CITIES.items():
            page.get_by_label("lat").fill(str(lat))
            page.get_by_label("lon").fill(str(lon))
            expect(page.locator(".final .hit").first).to_have_attribute("data-id", f"acme sofa {city}")
    page.fill("#query", "acme")
    expect(page.locator("#search-error")).to_contain_text("The server does not answer")


def test_rating_from_the_keyboard_with_undo(api, folder, visit):
    page = visit(api, "rate")
    expect(page.get_by_text("Nothing is left to rate")).to_be_visible()
    api.post("/search", json={"query": "red couch", "k": 4})
    first, second, third, fourth = (each["doc_id"] for each in api.get("/ratings/queue").json()["results"])
    page.get_by_role("button", name="Look again").click()
    expect(page.locator("#offer")).to_contain_text(first)
    page.keyboard.type("3s12uu0")
    expect(page.locator("#offer")).to_contain_text(fourth)
    eventually(page, lambda: ratings(folder) == {first: 3, third: 0})
    expect(page.locator("#rating-counts dd")).to_have_text(["2", "1", "1", "1"])
    assert [each["doc_id"] for each in api.get("/ratings/queue").json()["results"]] == [second, fourth]

    page.route("**/ratings", lambda route: route.abort(), times=1)
    page.keyboard.press("2")
    expect(page.locator("#rate-error")).to_contain_text("That rating was not saved")
    expect(page.locator("#offer")).to_contain_text(fourth)

    page.get_by_label("Recall that it may lose").fill("")
    page.keyboard.type("10\n")
    expect(page.locator("#filter-error")).to_contain_text("within 10.0%")
    assert ratings(folder) == {first: 3, third: 0}, "typing in a field is no rating"


def test_undo_restores_an_earlier_rating(api, folder, visit):
    best = api.post("/search", json={"query": "red couch", "log": False}).json()["hits"][0]["id"]
    api.post("/ratings", json=[{"query": "red couch", "doc_id": best, "grade": 2}])
    page = visit(api, "search?q=red+couch")
    page.get_by_role("button", name="Rate these results").click()
    expect(page.get_by_text("rated 2 before")).to_be_visible()
    page.keyboard.press("0")
    eventually(page, lambda: ratings(folder) == {best: 0})
    page.keyboard.press("Control+z")
    eventually(page, lambda: ratings(folder) == {best: 2})


def test_the_filter_is_trained_shown_and_turned_off(api, visit):
    rated = [
        {"query": f"{colour} {kind}", "doc_id": doc["id"], "grade": 3 * (doc["tags"] == [colour, kind])}
        for kind in shop.KINDS
        for colour in shop.COLOURS
        for doc in shop.catalogue()
        if kind in doc["tags"] and doc["brand"] in shop.BRANDS[:2]
    ]
    api.post("/ratings", json=rated).raise_for_status()
    page = visit(api, "rate")
    page.get_by_label("Recall that it may lose").fill("10")
    page.get_by_role("button", name="Train the filter").click()
    expect(page.locator("#filter-state")).to_have_text("On")
    visit(api, "search?q=red+sofa")
    expect(page.locator(".removed").first).to_contain_text("filtered out")
    expect(page.locator("#notices")).to_contain_text("The relevance filter removed")
    visit(api, "rate").get_by_role("button", name="Turn off").click()
    expect(page.locator("#filter-state")).to_have_text("Off")
    assert len(api.post("/search", json={"query": "red sofa"}).json()["hits"]) == 10


def test_an_experiment_is_started_read_promoted_and_rolled_back(api, visit):
    page = visit(api, "experiments")
    expect(page.get_by_text("No experiments yet")).to_be_visible()
    page.get_by_label("nprobe").fill("4")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#experiment-error")).to_contain_text("would change nothing")
    page.get_by_label("Challenger").select_option("same")
    page.get_by_label("Method").select_option("split")
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".verdict")).to_contain_text("Too few to tell")

    for number in range(110):
        answer = api.post("/search", json={"query": "red sofa", "user_id": number}).json()
        if number % 3 == 0:
            api.post("/events", json={"search_id": answer["search_id"], "doc_id": answer["hits"][0]["id"]})
    (result,) = api.get("/experiments").json()["experiments"]
    page.reload()
    expect(page.locator(".verdict")).to_have_text(result["verdict"])
    low, high = (f"{100 * end:+.1f}".replace("-", "−") for end in result["interval"])
    expect(page.locator("figcaption")).to_contain_text(f"{low} to {high}")
    expect(page.get_by_role("row", name="p99 latency")).to_contain_text(f"{result['b']['p99_ms']:.1f} ms")

    page.get_by_role("button", name="Promote b").click()
    expect(page.locator(".experiment .pill")).to_have_text("Promoted")
    for choice, status in ("Cancel", "Promoted"), ("Roll back", "Rolled back"):
        page.locator("#roll-back").click()
        page.get_by_role("dialog").get_by_role("button", name=choice).click()
        expect(page.locator(".experiment .pill")).to_have_text(status)
    assert api.get("/experiments").json()["experiments"][0]["status"] == "rolled back"


def test_hostile_text_stays_text_in_every_view(browser, tmp_path, visit):
    docs = [
        {
            "id": f"{HOSTILE}{n}",
            "title": f"{HOSTILE} {n}",
            "tags": [HOSTILE, '") (or'],
            HOSTILE: "x",
            "__proto__": "y",
        }
        for n in range(3)
    ]
    folder = tmp_path / "<u>hostile.engine"
    rankloom.fit(docs, None, folder).close()
    # Even a report that escaped nothing could do no harm.
    (folder / "report.html").write_text(f"<h1>Report</h1>{HOSTILE.replace('u>', 'b>')}", encoding="utf-8")
    with serving(folder) as api:
        api.post("/search", json={"query": HOSTILE})
        api.post("/experiments", json={"engine": str(folder)}).raise_for_status()
        page, answered = visit(api, "search"), []
        page.on("response", lambda response: answered.append(response.url))

        def shows_as_text(selector):
            expect(page.locator(selector).first).to_contain_text("<u>hostile")
            assert page.locator("u, main img, main script").count() == 0
            assert not any(frame.evaluate("window.ran") for frame in page.frames)

        shows_as_text(".examples")
        shows_as_text("#engine-name")
        page.fill("#query", f"{HOSTILE} (.*[")
        shows_as_text(".final .title")
        titles(page, "final").first.click()
        shows_as_text(".explanation")
        page.get_by_role("button", name='") (or').click()
        expect(page.locator("#plan")).to_contain_text("where: 3 of 3")
        page.fill("#where", f"(term {json.dumps('<u>hostile')}:x)")
        shows_as_text("#search-error")
        visit(api, "rate")
        shows_as_text(".asked h2")
        shows_as_text(".offered h3")
        page.keyboard.press("1")
        shows_as_text("#recent")
        visit(api, "experiments")
        shows_as_text(".experiment h2")
        assert not visit.faults

        visit(api, "report")
        expect(page.frame_locator("iframe").locator("h1")).to_have_text("Report")
        eventually(page, lambda: visit.faults)
        assert "/leak" in visit.faults.pop() and not any("leak" in url for url in answered)
        shows_as_text("#engine-name")
        with pytest.raises(sync_api.Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<u>'")
        visit.faults.clear()


def test_a_server_with_keys_asks_for_the_admin_key(browser, folder, visit):
    with serving(folder, Options(Keys(PUBLIC_KEY, ADMIN_KEY))) as api:
        for path in "/console-api/engine", "/ratings", "/ratings/queue":
            assert api.get(path, headers={"Authorization": f"Bearer {PUBLIC_KEY}"}).status_code == 403
        assert api.get("/console/__init__.py").status_code == 404
        page = visit(api, "report")
        for key, cause in ("wrong", "That key is wrong"), (PUBLIC_KEY, "That is the public key"):
            page.locator("#key").fill(key)
            page.keyboard.press("Enter")
            expect(page.locator("#key-error")).to_contain_text(cause)
        page.locator("#key").fill(ADMIN_KEY)
        page.keyboard.press("Enter")
        heading = page.frame_locator("iframe").locator("h1")
        expect(heading).to_have_text("rankloom fit report")
        page.reload()
        expect(heading).to_be_visible()
        assert ADMIN_KEY not in page.url
        page.get_by_role("button", name="Key", exact=True).click()
        page.get_by_role("button", name="Forget the key").click()
        expect(page.get_by_text("This server has keys")).to_be_visible()


def test_every_view_fits_a_narrow_screen(api, visit):
    api.post("/documents", json=[{"id": "long", "title": "red couch " + "x" * 500, "brand": "y" * 500}])
    api.post("/search", json={"query": "red couch " + "x" * 500})
    api.post("/experiments", json={}).raise_for_status()
    page = visit(api, "search")
    page.set_viewport_size({"width": 375, "height": 667})
    for view, content in zip(VIEWS, (".final .hit", ".offered", ".experiment", "iframe"), strict=True):
        expect(visit(api, view).locator(content).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    visit(api, VIEWS[0])
    expect(page.locator(".column.keyword")).to_be_hidden()
    page.get_by_role("radio", name="Keyword").check()
    expect(page.locator(".column.keyword")).to_be_visible()
    expect(page.locator(".column.final")).to_be_hidden()
