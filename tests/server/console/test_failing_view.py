"""Failing queries, and the synonyms, pins and hides that mend them."""

import shutil

import pytest
from browsing import expect, titles

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(keyword_engine, tmp_path):
    return shutil.copytree(keyword_engine, tmp_path / "shop.engine")


def test_failing_queries_are_listed(api, visit):
    page = visit(api, "failing")
    expect(page.get_by_text("No searches in this period")).to_be_visible()
    fail_and_reword(api)
    page.select_option("#days", "30")
    expect(page.get_by_role("region", name="Found nothing").get_by_role("link")).to_have_text(["couch"])
    expect(page.get_by_role("region", name="Got no click")).to_contain_text("faucet")
    expect(page.get_by_role("region", name="Reworded")).to_contain_text("couch → sofa")
    expect(page.locator("#insights dd")).to_have_text(["9", "33.3%", "33.3%", "0.0%", "0.0%"])
    page.get_by_role("region", name="Got no click").get_by_role("link", name="faucet").click()
    expect(titles(page, "final").first).to_contain_text("Faucet")


def fail_and_reword(api):
    for session in "abc":
        api.post("/search", json={"query": "faucet"})
        api.post("/search", json={"query": "couch", "session_id": session})
        found = api.post("/search", json={"query": "sofa", "session_id": session}).json()
        api.post("/events", json={"search_id": found["search_id"], "doc_id": found["hits"][0]["id"]})


def test_a_synonym_shows_its_effect_and_undo_removes_only_it(api, visit):
    fail_and_reword(api)
    theirs = {"synonyms": [["tap", "faucet"]], "rules": []}
    api.put("/rules", json=theirs).raise_for_status()
    page = visit(api, "failing")
    page.get_by_role("button", name="Add as a synonym").click()
    expect(page.locator(".fix")).to_contain_text("Before: 0 results")
    expect(page.locator(".fix")).to_contain_text("After: 30 results")
    page.get_by_label("What couch should also find").fill("sofa")
    page.keyboard.press("Enter")
    expect(page.locator("#fix-error")).to_contain_text("have that already")

    def write_first(route):
        """Someone else changes the rules between the console's reading and its writing."""
        if route.request.method == "PUT" and not theirs["rules"]:
            theirs["rules"] = [{"query": "sofa", "hide": ["sofa-red-acme"]}]
            api.put("/rules", json=api.get("/rules").json() | {"rules": theirs["rules"]}).raise_for_status()
        route.continue_()

    page.reload()
    page.route("**/rules", write_first)
    page.get_by_text("1 earlier change").click()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator(".fix")).to_have_count(0)
    assert api.get("/rules").json() == theirs and theirs["rules"]


def test_a_hit_is_pinned_or_hidden_and_put_back(api, visit):
    page = visit(api, "search?q=red+sofa")
    shown = titles(page, "final")
    expect(shown).to_have_count(5)
    before = shown.all_inner_texts()
    shown.nth(3).click()
    page.get_by_role("button", name="Pin for this query").click()
    expect(shown).to_have_text([before[3], *before[:3], before[4]])
    expect(page.locator(".fix")).to_contain_text("it is number 4")
    expect(page.locator(".fix")).to_contain_text("it is number 1")
    best = api.post("/search", json={"query": "red sofa", "explain": True}).json()["hits"][0]
    expect(page.locator(".explanation")).to_contain_text(best["explanation"]["rules"][0].replace("`", ""))

    shown.nth(1).click()
    page.locator(".final .hit").nth(1).get_by_role("button", name="Hide for this query").click()
    expect(shown).to_have_text([before[3], *before[1:3], before[4]])
    page.get_by_text("1 earlier change").click()
    page.get_by_role("button", name="Undo").last.click()
    expect(shown).to_have_text(before[1:])
    page.get_by_role("button", name="Undo").click()
    expect(shown).to_have_text(before)
    assert api.get("/rules").json() == {"synonyms": [], "rules": []}
