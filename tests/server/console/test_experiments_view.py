"""The experiments view, whose buttons must act on what is on the screen."""

import pytest
from browsing import answer_dialog, expect, rate_enough_for_a_filter, serving

from rankloom.server.options import Options

pytestmark = pytest.mark.slow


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
    answer_dialog(page, "Promote")
    expect(page.locator(".experiment .pill")).to_have_text("Promoted")
    for choice, status in ("Cancel", "Promoted"), ("Roll back", "Rolled back"):
        page.locator("#roll-back").click()
        answer_dialog(page, choice)
        expect(page.locator(".experiment .pill")).to_have_text(status)
    assert api.get("/experiments").json()["experiments"][0]["status"] == "rolled back"


def statuses(api):
    return [each["status"] for each in api.get("/experiments").json()["experiments"]]


def test_a_stale_tab_acts_on_no_other_experiment(api, visit):
    api.post("/experiments", json={})
    page = visit(api, "experiments")
    for button, choice, meanwhile in (
        ("#promote", "Promote", ["/stop", ""]),
        ("#stop", "Stop", ["/stop", ""]),
        ("#roll-back", "Roll back", ["", "/promote"]),
        ("#roll-back", "Roll back", [""]),
    ):
        if button == "#roll-back" and statuses(api)[0] == "running":
            api.post("/experiments/promote")
            page.reload()
        seen = api.get("/experiments").json()["experiments"][0]["id"]
        page.click(button)
        expect(page.get_by_role("dialog")).to_contain_text(seen)
        for step in meanwhile:
            api.post(f"/experiments{step}", json={}).raise_for_status()
        before = statuses(api)
        answer_dialog(page, choice)
        expect(page.locator("#experiment-error")).to_contain_text(f"'{seen}' is not")
        expect(page.locator(".experiment")).to_have_count(len(before))
        assert statuses(api) == before


def test_what_ends_the_filter_or_a_rollback_warns_first(api, shop_engine, visit):
    rate_enough_for_a_filter(api)
    api.post("/ratings/filter", json={"recall_loss": 0.1}).raise_for_status()
    api.post("/experiments", json={"engine": str(shop_engine)}).raise_for_status()
    page = visit(api, "experiments")
    warning = page.locator("dialog[open] .warning")
    for choice, status in ("Cancel", "Running"), ("Promote", "Promoted"):
        page.get_by_role("button", name="Promote b").click()
        expect(warning).to_contain_text("turns the live one off")
        answer_dialog(page, choice)
        expect(page.locator(".experiment .pill")).to_have_text(status)

    page.get_by_label("Challenger").select_option("same")
    for view, button in ("experiments", "Start"), ("rate", "Train the filter"):
        visit(api, view).get_by_role("button", name=button).click()
        expect(warning).to_contain_text("can then no longer be rolled back")
        answer_dialog(page, "Cancel")
    assert api.get("/experiments").json()["can_roll_back"]
    page.get_by_label("Recall that it may lose").fill("10")
    page.get_by_role("button", name="Train the filter").click()
    answer_dialog(page, "Train the filter")
    expect(page.locator("#filter-state")).to_have_text("On")


def test_no_experiment_starts_without_a_log(browser, folder, visit):
    with serving(folder, Options(logging=False)) as api:
        page = visit(api, "experiments")
        expect(page.locator("#no-log")).to_contain_text("--no-log")
        expect(page.get_by_role("button", name="Start")).to_be_disabled()


def test_the_form_speaks_as_its_user_typed_and_leads_on_a_phone(api, visit):
    api.post("/experiments", json={})
    api.post("/experiments/stop")
    page = visit(api, "experiments")
    expect(page.locator(".experiment")).to_be_visible()
    page.set_viewport_size({"width": 375, "height": 667})
    assert page.locator("#start-form").bounding_box()["y"] < page.locator(".experiment").bounding_box()["y"]
    page.get_by_label("Challenger").select_option("engine")
    page.get_by_label("Its folder").fill("missing.engine")
    page.get_by_role("button", name="Start").click()
    cause = api.post("/experiments", json={"engine": "missing.engine"}).json()["detail"]
    assert cause.startswith("missing.engine")
    expect(page.locator("#experiment-error")).to_have_text(cause.replace("`", ""))

    page.get_by_label("Method").select_option("split")
    page.get_by_label("Searchers, in %").fill("100")
    assert "99.9" in page.locator("#share").evaluate("box => box.validationMessage")


def test_carts_and_purchases_stand_beside_clicks(api, visit):
    api.post("/experiments", json={})
    overview = api.get("/experiments").json()
    overview["experiments"][0]["a"] |= {"clicks": 1200, "carts": 30, "purchases": 0}
    overview["experiments"][0]["b"] |= {"clicks": 7, "carts": 5, "purchases": None}
    page = visit(api, "report")
    page.route("**/experiments", lambda route: route.fulfill(json=overview))
    page.get_by_role("link", name="Experiments").click()
    for name, cells in ("Clicks", ["1,200", "7"]), ("Carts", ["30", "5"]), ("Purchases", ["0", "\u2013"]):
        expect(page.get_by_role("row", name=name).locator("td")).to_have_text(cells)
