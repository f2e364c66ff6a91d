"""The search view."""

import re
import shutil
from pathlib import Path

import pytest
import shop
from browsing import eventually, expect, serving, titles

import rankloom
from rankloom.server.options import Options

pytestmark = pytest.mark.slow


def test_typing_shows_each_stage_with_explanations_and_filters(api, folder, visit):
    page = visit(api, "")
    expect(total(page)).to_have_text("240 results")
    page.keyboard.type("red couch")
    with rankloom.Engine.open(folder) as engine:
        for stage in "keyword", "embedding", "final":
            options = {"matching": "close"} if stage == "final" else {"stage": stage}
            expected = [hit.fields["title"] for hit in engine.search("red couch", **options)]
            expect(titles(page, stage)).to_have_text(expected)
        best = engine.search("red couch", explain=True)[0]

    titles(page, "final").first.click()
    expect(page.locator(".drivers code")).to_have_text(
        [each["feature"] for each in best.explanation["drivers"]]
    )
    page.get_by_role("button", name=best.fields["brand"], exact=True).click()
    expect(page.locator("#chosen")).to_contain_text(f"brand: {best.fields['brand']}")
    others = page.locator(".title").filter(has_not_text=best.fields["brand"])
    expect(others).to_have_count(0)

    page.reload()
    expect(titles(page, "embedding")).to_have_count(10)
    expect(others).to_have_count(0)
    page.fill("#where", "(term nothing:x)")
    expect(page.locator("#search-error")).to_contain_text("nothing")
    expect(page.locator("#results")).to_be_hidden()
    assert api.get("/ratings/queue").json()["results"] == [], "the console's searches must not be logged"


def test_a_late_answer_is_dropped_and_a_composition_is_not_searched(api, visit):
    api.post("/documents", json=[{"id": "cn", "title": "红色沙发"}])
    page, held, asked = visit(api, "search"), [], []
    expect(total(page)).to_be_visible()

    def hold_the_first(route):
        asked.append(route.request.post_data_json)
        held.append(route) if len(asked) == 1 else route.continue_()

    page.route("**/compare", hold_the_first)
    page.fill("#query", "sofa")
    eventually(page, lambda: held)
    page.fill("#query", "faucet")
    expect(titles(page, "keyword").first).to_contain_text("Faucet")
    held[0].fulfill(json=api.post("/console-api/compare", json={"query": "sofa"}).json())
    page.wait_for_timeout(200)
    expect(titles(page, "keyword").first).to_contain_text("Faucet")

    if page.context.browser.browser_type.name != "chromium":
        return  # Only Chromium lets a test act as an input method.
    page.fill("#query", "")
    eventually(page, lambda: len(asked) == 3)
    keyboard = page.context.new_cdp_session(page)
    for pinyin in "sha", "sha'fa":
        keyboard.send("Input.imeSetComposition", {"text": pinyin, "selectionStart": 3, "selectionEnd": 3})
        page.wait_for_timeout(300)
    expect(page.locator("#query")).to_have_value("sha'fa")
    keyboard.send("Input.insertText", {"text": "沙发"})
    expect(page.locator(".keyword .title mark")).to_have_text(["沙发"])
    assert [each["query"] for each in asked] == ["sofa", "faucet", "", "沙发"]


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


def total(page):
    return page.locator("#search-status b")


def test_browsing_with_facets_filters_sorting_and_pages(api, visit):
    page, docs = visit(api, "search"), shop.catalogue()
    expect(total(page)).to_have_text("240 results")
    brands = page.get_by_role("group", name="brand")
    brands.get_by_label("acme").check()
    expect(total(page)).to_have_text("48 results")
    expect(brands.locator(".count")).to_have_text(["48"] * 5)
    expect(brands.get_by_label("acme")).to_be_focused()
    brands.get_by_label("hooli").check()
    page.get_by_label("price from").fill("20")
    page.keyboard.press("Tab")
    page.select_option("#sort", "-price")
    wanted = [doc for doc in docs if doc["brand"] in ("acme", "hooli") and doc["price"] >= 20]
    wanted = [doc["title"] for doc in sorted(wanted, key=lambda doc: -doc["price"])]
    expect(total(page)).to_have_text(f"{len(wanted)} results")
    expect(titles(page, "final")).to_have_text(wanted[:10])
    page.get_by_role("button", name="Next").click()
    expect(titles(page, "final")).to_have_text(wanted[10:20])
    page.reload()
    expect(titles(page, "final")).to_have_text(wanted[10:20])

    page.fill("#where", "(range price :gt 999)")
    expect(page.locator(".final")).to_contain_text("No document that passes the filters")
    for name in "(range price :gt 999)", "price ≥ 20", "brand: acme", "brand: hooli":
        page.get_by_role("button", name=f"Remove the filter {name}").click()
    expect(total(page)).to_have_text("240 results")
    expect(page.get_by_label("price from")).to_have_value("")
    expect(page.locator("#chosen button")).to_have_count(0)


def test_corrections_highlights_and_suggestions(browser, keyword_engine, visit):
    with serving(keyword_engine, Options(logging=False)) as api:
        page = visit(api, "search?q=red+flashlihgt")
        expect(page.locator("#notices")).to_contain_text("Showing results for “red flashlight”")
        expect(total(page)).to_have_text("5 results")
        expect(titles(page, "final").first.locator("mark")).to_have_text(["Red", "Flashlight"])
        page.select_option("#matching", "broad")
        expect(page.locator("#search-status")).to_contain_text(
            "Results 1\u201310. Broad matching has no total"
        )
        page.fill("#query", "blue stro")
        suggestions = api.post("/suggest", json={"query": "blue stro", "k": 6}).json()["suggestions"]
        expect(page.locator("#suggestions button")).to_have_text(suggestions)
        page.locator("#suggestions button").nth(1).click()
        expect(titles(page, "final").first).to_have_text(suggestions[1])


def test_back_returns_to_the_previous_search(api, visit):
    page = visit(api, "search")
    expect(total(page)).to_have_text("240 results")
    for text in "so", "sofa", "sof", "s", "", "fau", "faucet":
        page.fill("#query", text)
        eventually(page, lambda text=text: page.evaluate("location.hash").partition("q=")[2] == text)
    page.get_by_role("group", name="brand").get_by_label("acme").check()
    page.get_by_role("link", name="Report").click()
    expect(page.locator("iframe")).to_be_visible()
    page.get_by_role("link", name="Search").click()
    expect(page.locator("#chosen")).to_contain_text("brand: acme")
    page.evaluate("history.go(-3)")
    expect(page.locator("#chosen")).to_be_empty()
    expect(page.locator("#query")).to_have_value("faucet")
    page.evaluate("history.back()")
    expect(titles(page, "final").first).to_contain_text("Sofa")
    page.evaluate("history.back()")
    expect(total(page)).to_have_text("240 results")
    expect(page.locator("#query")).to_have_value("")


def test_a_renamed_category_filters_and_a_long_title_can_be_read(browser, tmp_path, visit):
    long_title = "sofa " + "very " * 150 + "long"
    docs = [
        {
            "id": n,
            "title": f"sofa {n}" if n else long_title,
            "Made By": "ab"[n % 2] * 4,
            "tags": f"new|t{n % 4}",
        }
        for n in range(40)
    ]
    config = {"columns": {"brand": "Made By"}, "fields": {"tags": "list"}}
    rankloom.fit(docs, None, tmp_path / "e", config=config).close()
    with serving(tmp_path / "e") as api:
        page = visit(api, "search")
        titles(page, "final").first.click()
        expect(page.locator(".explanation")).to_contain_text(long_title)
        assert titles(page, "final").first.evaluate("node => node.scrollHeight <= node.clientHeight")
        for value, left in ("aaaa", 20), ("t0", 10):
            page.locator(".explanation").get_by_role("button", name=value).click()
            expect(total(page)).to_have_text(f"{left} results")
        visit(api, "search?q=very+long").get_by_role("button", name="Rate these results").click()
        expect(page.locator(".offered .scroll h3")).to_have_text(long_title)


def test_an_error_marks_its_place(api, visit):
    page = visit(api, "search")
    expect(total(page)).to_be_visible()
    page.fill("#where", '(and (term brand:"沙发😀`a`") (zap x))')
    expect(page.locator("#search-error samp")).to_contain_text("沙发😀`a`")
    cause = api.post("/search", json={"query": "", "where": page.input_value("#where")}).json()["detail"]
    place = int(re.search(r"character (\d+)", cause)[1])
    expect(page.locator("#search-error mark")).to_have_text(page.input_value("#where")[place - 1])


def test_an_engine_of_format_1_is_offered_only_what_it_has(browser, tmp_path, visit):
    saved = Path(shop.__file__).with_name("saved") / "v1" / "engine"
    with serving(shutil.copytree(saved, tmp_path / "old")) as api:
        page = visit(api, "search")
        expect(total(page)).to_have_text(f"{api.get('/health').json()['documents']} results")
        page.fill("#query", titles(page, "final").first.inner_text())
        expect(titles(page, "keyword").first.locator("mark").first).to_be_visible()
