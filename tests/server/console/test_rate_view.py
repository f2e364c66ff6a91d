"""The rating view, which must never show as saved what is not."""

import pytest
from browsing import eventually, expect, rate_enough_for_a_filter, serving
from engines import store_of

pytestmark = pytest.mark.slow


def ratings(folder):
    with store_of(folder) as store:
        return {each.doc_id: each.grade for each in store.journal.ratings()}


def queued(api, k=4, query="red couch"):
    api.post("/search", json={"query": query, "k": k})
    return [each["doc_id"] for each in api.get("/ratings/queue").json()["results"]]


def offered(page):
    return page.locator("#offer dd").last


def states(page):
    return page.locator("#recent .state")


def test_rating_from_the_keyboard_with_undo(api, folder, visit):
    page = visit(api, "rate")
    expect(page.get_by_text("Nothing is left to rate")).to_be_visible()
    first, second, third, fourth = queued(api)
    page.get_by_role("button", name="Look again").click()
    expect(page.locator("#offer")).to_contain_text(first)
    page.keyboard.type("3s12uu0")
    expect(page.locator("#offer")).to_contain_text(fourth)
    eventually(page, lambda: ratings(folder) == {first: 3, third: 0})
    expect(page.locator("#rating-counts dd")).to_have_text(["2", "1", "1", "1"])
    assert [each["doc_id"] for each in api.get("/ratings/queue").json()["results"]] == [second, fourth]

    page.get_by_label("Recall that it may lose").fill("")
    page.keyboard.type("10\n")
    expect(page.locator("#filter-error")).to_contain_text("within 10.0%")
    assert ratings(folder) == {first: 3, third: 0}, "typing in a field is no rating"
    page.get_by_role("button", name="Exactly it").click()
    expect(page.locator("#filter-error")).to_be_empty()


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
    rate_enough_for_a_filter(api)
    page = visit(api, "rate")
    page.get_by_label("Recall that it may lose").fill("10")
    page.get_by_role("button", name="Train the filter").click()
    expect(page.locator("#filter-state")).to_have_text("On")
    visit(api, "search?q=red+sofa&matching=broad")
    expect(page.locator(".removed").first).to_contain_text("filtered out")
    expect(page.locator("#notices")).to_contain_text("Note: the relevance filter removed")
    visit(api, "rate").get_by_role("button", name="Turn off").click()
    expect(page.locator("#filter-state")).to_have_text("Off")
    assert len(api.post("/search", json={"query": "red sofa"}).json()["hits"]) == 10


def test_two_raters_get_different_results(api, folder, visit):
    ids = queued(api, 25)
    one = visit(api, "rate")
    expect(offered(one)).to_have_text(ids[0])
    other = visit(api, "rate", tab=1)
    expect(offered(other)).to_have_text(ids[20])
    other.keyboard.type("11111")
    expect(other.locator("#offer")).to_contain_text("Other raters have 20 results open")
    one.goto(f"{api.base_url}/health")

    def has_them():
        other.evaluate("document.querySelector('#offer button')?.click()")
        return ids[0] in other.inner_text("#offer")

    eventually(other, has_them)


@pytest.mark.parametrize("second", [0, 3])
def test_a_rater_never_erases_another_raters_rating(api, folder, visit, second):
    one, other = (visit(api, "search?q=red+couch", tab) for tab in range(2))
    for page in one, other:
        page.get_by_role("button", name="Rate these results").click()
        best = offered(page).inner_text()
    one.keyboard.press("3")
    expect(states(one)).to_have_text(["Saved"])
    other.keyboard.press(str(second))
    expect(other.locator("#unsaved")).to_contain_text("Someone else has rated it 3 meanwhile")
    expect(states(other)).to_have_count(0)
    other.keyboard.type("us")
    expect(other.get_by_text("rated 3 before")).to_be_visible()
    assert ratings(folder) == {best: 3}

    other.keyboard.press("1")
    expect(states(other)).to_have_text(["Saved"])
    one.keyboard.press("u")
    expect(one.locator("#unsaved")).to_contain_text("Someone else has rated it 1 meanwhile")
    assert ratings(folder) == {best: 1}
    other.keyboard.press("u")
    eventually(other, lambda: ratings(folder) == {best: 3})


def test_an_undo_that_failed_is_the_next_to_be_tried(browser, folder, visit):
    with serving(folder) as api:
        first, second, *_ = queued(api)
        page = visit(api, "rate")
        expect(offered(page)).to_have_text(first)
        page.keyboard.type("32")
        expect(states(page)).to_have_text(["Saved", "Saved"])
    page.keyboard.press("u")
    expect(states(page)).to_have_text(["Undo not saved", "Saved"])
    with serving(folder, port=api.base_url.port):
        page.keyboard.press("u")
        expect(states(page)).to_have_text(["Saved"])
        expect(offered(page)).to_have_text(second)
        assert ratings(folder) == {first: 3}
        expect(page.locator("#unsaved")).to_be_empty()


def test_ratings_for_a_stalled_server_are_marked_counted_and_kept(api, folder, visit):
    ids, page, held = queued(api, 10), visit(api, "rate"), []
    expect(offered(page)).to_have_text(ids[0])
    page.clock.install()
    page.route("**/console-api/rate", lambda route: held.append(route))
    page.keyboard.type("3210321")
    expect(states(page)).to_have_text(["Saving…"] * 7)
    eventually(page, lambda: held)
    page.clock.fast_forward(11_000)
    expect(states(page)).to_have_text(["Not saved"] * 7)
    page.get_by_role("link", name="Report").click()
    expect(page.locator("iframe")).to_be_visible()
    expect(page.locator("#unsaved")).to_contain_text("7 changes to the ratings are not saved")
    expect(page.locator("#to-rate")).to_have_attribute("data-unsaved", "7")
    assert ratings(folder) == {}

    # The first arrives after all, and its answer is lost.
    api.post("/ratings", json=[{"query": "red couch", "doc_id": ids[0], "grade": 3}])
    page.reload()
    expect(page.locator("#to-rate")).to_have_attribute("data-unsaved", "7")
    page.unroute_all(behavior="ignoreErrors")
    visit(api, "rate").reload()
    expect(states(page)).to_have_text(["Saved"] * 5)
    expect(page.locator("#unsaved")).to_be_empty()
    assert ratings(folder) == dict(zip(ids, [3, 2, 1, 0, 3, 2, 1], strict=False))


def test_a_refused_rating_is_reported_until_it_is_dismissed(api, folder, visit):
    first, second, *_ = queued(api)
    page = visit(api, "rate")
    expect(offered(page)).to_have_text(first)
    api.delete(f"/documents/{first}")
    page.keyboard.type("32")
    eventually(page, lambda: ratings(folder) == {second: 2})
    expect(states(page)).to_have_text(["Saved"])
    expect(visit(api, "search").locator("#unsaved")).to_contain_text("The engine holds no document")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#to-rate")).to_have_attribute("data-unsaved", "")


def test_skips_are_owned_up_to_and_undo_outlasts_a_reload(api, folder, visit):
    first, second, *_ = queued(api)
    page = visit(api, "rate")
    expect(offered(page)).to_have_text(first)
    page.keyboard.type("3sss")
    expect(page.locator("#offer")).to_contain_text("You skipped 3 results")
    expect(states(page)).to_have_text(["Saved"])
    page.reload()
    page.get_by_role("button", name="Show them again").click()
    expect(offered(page)).to_have_text(second)
    page.keyboard.press("u")
    expect(offered(page)).to_have_text(first)
    eventually(page, lambda: ratings(folder) == {})
