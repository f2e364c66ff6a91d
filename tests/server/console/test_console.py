"""What holds for every view: users' text stays text, keys are asked for, and a phone is enough."""

import html
import json

import pytest
from browsing import eventually, expect, serving, sync_api, titles

import rankloom
from rankloom.server.options import Keys, Options

pytestmark = pytest.mark.slow

PUBLIC_KEY, ADMIN_KEY = "public-key-0123456789", "admin-key-0123456789"
# If any of it became markup, it would leave a <u>, set `window.ran`, or ask for /leak.
HOSTILE = (
    '<u>hostile</u><img src=/leak onerror="window.ran=1"></script><script>window.ran=1</script>&amp;\u202e'
)
VIEWS = "search?q=red+couch", "failing", "rate", "experiments", "report"


def test_hostile_text_stays_text_in_every_view(browser, tmp_path, visit):
    docs = [
        {
            "id": f"{HOSTILE}{n}",
            "title": f"{html.escape(HOSTILE)}{HOSTILE} {n}",  # A highlight drops tags, and decodes entities.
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

        shows_as_text("#facets")
        shows_as_text("#engine-name")
        page.fill("#query", "hosti")
        shows_as_text("#suggestions")
        page.fill("#query", f"{HOSTILE} (.*[")
        shows_as_text(".final .title")
        titles(page, "final").first.click()
        shows_as_text(".explanation")
        page.get_by_role("button", name='") (or').click()
        expect(page.locator("#chosen")).to_contain_text('") (or')
        expect(page.locator("#results")).not_to_have_attribute("aria-busy", "true")
        expect(page.locator("#plan")).to_contain_text("3 of 3")
        page.fill("#where", f"(term {json.dumps('<u>hostile')}:x)")
        shows_as_text("#search-error")
        visit(api, "failing")
        shows_as_text(".queries li")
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
    for view, content in zip(
        VIEWS, (".final .hit", ".queries li", ".offered", ".experiment", "iframe"), strict=True
    ):
        expect(visit(api, view).locator(content).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    visit(api, VIEWS[0])
    expect(page.locator(".column.keyword")).to_be_hidden()
    page.get_by_role("radio", name="Keyword").check()
    expect(page.locator(".column.keyword")).to_be_visible()
    expect(page.locator(".column.final")).to_be_hidden()


def test_the_key_dialog_keeps_a_working_key_and_says_when_the_server_is_gone(browser, folder, visit):
    def enter(key):
        page.fill("#key", key)
        page.keyboard.press("Enter")

    with serving(folder, Options(Keys(PUBLIC_KEY, ADMIN_KEY))) as api:
        page = visit(api, "search")
        enter(ADMIN_KEY)
        page.get_by_role("button", name="Key", exact=True).click()
        enter("mistyped")
        expect(page.locator("#key-error")).to_contain_text("That key is wrong")
        page.get_by_role("button", name="Cancel").click()
        page.reload()
        expect(titles(page, "final")).to_have_count(10)
    page.get_by_role("button", name="Key", exact=True).click()
    enter(ADMIN_KEY)
    expect(page.locator("#key-error")).to_contain_text("The server does not answer")
