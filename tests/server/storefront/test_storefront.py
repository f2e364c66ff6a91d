"""The storefront, as its guide sets it up, and the real instantsearch.js in Chromium, all on loopback."""

import csv
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import instantsearch_package
import pytest
import uvicorn
from engines import store_of

from rankloom import Engine, cli
from rankloom.server import workers
from rankloom.server.app import create_app

pytestmark = pytest.mark.slow

sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = sync_api.expect
expect.set_options(timeout=30_000)

ROOT = Path(__file__).parents[3]
GUIDE = (ROOT / "docs" / "guides" / "storefront.md").read_text("utf-8")
*SETTING_UP, READING_THE_LOG = "".join(re.findall(r"^```sh\n(.*?)^```", GUIDE, re.M | re.S)).splitlines()
# If any of it became markup, it would leave a <u>, set `window.ran`, or ask for /leak.
MARKUP = '<u>under</u><img src=/leak onerror="window.ran=1">'
# Highlights and facets drop tags and decode entities, and this form comes out as the markup.
ENCODED = f"{MARKUP}<mark>x</mark>".replace("<", "&amp;lt;").replace(">", "&amp;gt;")
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Shop:
    """Runs the guide's commands. Both servers are threads of this process, on free ports."""

    def __init__(self, folder, patch, stack):
        self.folder, self._patch, self._stack = folder, patch, stack
        patch.setattr(workers, "serve", self._serve)

    def run(self, command):
        match shlex.split(command):
            case ["cd", folder]:
                self.folder /= folder
            case ["npm", "pack", package]:
                assert package == f"instantsearch.js@{instantsearch_package.VERSION}"
                shutil.copy(instantsearch_package.archive(), self.folder)
            case ["export", *_]:
                for line in subprocess.check_output(["sh", "-c", f"{command}; env"], text=True).splitlines():
                    if re.match(r"RANKLOOM_\w+_KEY=", line):
                        self._patch.setenv(*line.split("=", 1))
            case ["rankloom", *_] as words:
                with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stopped:
                    patch.chdir(self.folder)
                    patch.setattr(sys, "argv", words)
                    cli.main()
                assert stopped.value.code == 0, command
            case ["python", "-m", "http.server", _, "--bind", "127.0.0.1", "--directory", folder]:
                self._serve_files(self.folder / folder)
            case ["python", *arguments]:
                subprocess.run([sys.executable, *arguments], cwd=self.folder, check=True)
            case ["tar", *_] as words:
                subprocess.run(words, cwd=self.folder, check=True)
            case _:
                pytest.fail(f"This test cannot run: {command}")

    def _serve(self, source, options, host, port, count, announce):
        self.engine, self._usual_url = self.folder / source, f"http://{host}:{port}"
        server = uvicorn.Server(uvicorn.Config(create_app(self.engine, options), log_level="error"))
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(setattr, server, "should_exit", True)
        self.api_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        headers = {"Authorization": f"Bearer {options.keys.admin}"}
        self.admin = httpx.Client(base_url=self.api_url, headers=headers, timeout=120, trust_env=False)
        self._stack.enter_context(self.admin)

    def _serve_files(self, folder):
        page = folder / "index.html"
        page.write_text(page.read_text("utf-8").replace(self._usual_url, self.api_url), "utf-8")
        scripts = re.findall(r"<script.*</script>", page.read_text("utf-8"))[:2]
        (folder / "bare.html").write_text(f'<!doctype html><meta charset="utf-8">{"".join(scripts)}')
        files = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=folder))
        threading.Thread(target=self._stack.enter_context(files).serve_forever, args=[0.05]).start()
        self._stack.callback(files.shutdown)
        self.url = f"http://127.0.0.1:{files.server_port}"

    def products(self, words=""):
        with (self.folder / "storefront.csv").open(encoding="utf-8") as file:
            return [row for row in csv.DictReader(file) if words in row["title"]]

    def log(self):
        with store_of(self.engine) as store:
            return [row for frame in store.journal.searches() for row in frame.to_dicts()]


@pytest.fixture(scope="module")
def browser():
    if instantsearch_package.archive() is None:
        pytest.skip("instantsearch.js is not installed; see tests/instantsearch_package.py")
    if (executable := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed; on Debian, `apt-get install chromium`")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_QUIET)


@pytest.fixture(scope="module")
def shop(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    left_by_readers = shutil.ignore_patterns("*.engine", "*.csv", "*.tgz", "*.min.js", "pictures")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=left_by_readers)
    with ExitStack() as stack:
        shop = Shop(folder, stack.enter_context(pytest.MonkeyPatch.context()), stack)
        for command in SETTING_UP:
            shop.run(command)
        yield shop


@pytest.fixture
def page(browser, shop):
    """With an empty log. Afterwards, no script may have failed, and no other host been asked."""
    shop.admin.delete("/logs", params={"older_than_days": 0}).raise_for_status()
    context, requests, faults = browser.new_context(), [], []
    context.on("request", lambda request: requests.append(request))
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.sent = lambda route: [each.post_data_json for each in requests if each.url.endswith(route)]
    yield page
    context.close()
    assert not faults
    assert all(each.url.startswith((f"{shop.url}/", f"{shop.api_url}/")) for each in requests)
    assert not any("/leak" in each.url for each in requests)


@pytest.fixture
def add(shop):
    """Adds documents for one test."""
    ids = []

    def add_documents(documents):
        ids.extend(each["id"] for each in documents)
        shop.admin.post("/documents", json=documents).raise_for_status()

    yield add_documents
    with Engine.open(shop.engine) as engine:
        engine.delete(ids)


def eventually(page, check):
    deadline = time.monotonic() + 30
    while not check():
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def widgets(page, shop, source, options=""):
    """A page of other widgets. In `source`, `put` makes one, in an element with its name as id."""
    page.goto(f"{shop.url}/bare.html")
    page.evaluate(
        """() => {
          const put = (id, options) => instantsearch.widgets[id]({ ...options,
            container: document.body.appendChild(Object.assign(document.createElement("div"), { id })) });
          const { configure } = instantsearch.widgets;
          window.client = rankloom.searchClient({ key: "example-public-key", OPTIONS });
          const search = instantsearch({
            indexName: "products", searchClient: client, insights: { insightsClient: client.insights } });
          search.on("error", ({ error }) => (document.title = error.message));
          search.addWidgets([SOURCE]).start();
        }""".replace("SOURCE", source).replace("OPTIONS", options)
    )


def box(page):
    return page.locator("#search-box input")


def tick(page, panel, label):
    page.locator(panel).get_by_text(label, exact=True).click()


def expect_counts(page, panel, values):
    """Each value once, with its count, in alphabetical order."""
    counts = [f"{value}{count}" for value, count in sorted(Counter(values).items())]
    expect(page.locator(f"{panel} label")).to_have_text(counts)


def expect_total(page, rows):
    expect(page.locator(".ais-Stats-text")).to_have_text(re.compile(rf"^{len(rows)} (product|result)"))


def test_a_shopper_types_refines_sorts_pages_and_clicks_and_only_that_search_is_logged(shop, page):
    page.goto(shop.url)
    expect_total(page, shop.products())
    box(page).press_sequentially("hikng boots")
    boots = shop.products("hiking boots")
    expect(page.locator(".ais-Stats-text")).to_have_text(f"{len(boots)} products for hiking boots")
    expect(page.locator("#hits h2").first.locator("mark")).to_have_text(["hiking", "boots"])

    for brand in "Acme", "Birchwood", "Corvid", "Dunmore":
        tick(page, "#brand", brand)
        expect(page.locator("#chosen")).to_contain_text(brand)
    chosen = sorted(
        (each for each in boots if each["brand"] != "Elmtree"), key=lambda each: -float(each["price"])
    )
    expect_counts(page, "#colour", [each["colour"] for each in chosen])
    expect_counts(page, "#brand", [each["brand"] for each in boots])
    page.get_by_role("combobox").select_option(label="Highest price")
    prices = [f"£{each['price']}" for each in chosen]
    expect(page.locator("#hits .price")).to_have_text(prices[:12])
    page.get_by_label("Page 2", exact=True).click()
    expect(page.locator("#hits .price")).to_have_text(prices[12:])
    assert len(page.sent("/search")) == 1 + len("hikng boots") + 4 + 2
    assert shop.log() == []

    page.wait_for_url(re.compile("page"))
    page.locator("#hits h2").nth(1).click()
    expect(page.locator("#product .price")).to_have_text(prices[13])
    eventually(page, shop.log)
    shop.run(READING_THE_LOG)
    with (shop.folder / "storefront-log.csv").open(encoding="utf-8") as file:
        [click] = [row for row in csv.DictReader(file) if row["clicked"] == "1"]
    assert (click["query"], click["position"]) == ("hikng boots", "14")
    assert page.url.endswith(f"?product={click['doc_id']}") and click["session_id"]
    assert len(shop.log()) == 1

    page.go_back()
    expect(page.locator("#hits .price")).to_have_text(prices[12:])


def test_each_kind_of_filter_counts_as_a_plain_loop_does_with_one_request_a_change(shop, page):
    page.goto(shop.url)
    tick(page, "#category", "Footwear")
    tick(page, "#category", "Boots")
    rows = [each for each in shop.products() if each["category"] == "Footwear > Boots"]
    expect_total(page, rows)
    tree = ["Clothing60", "Footwear60", "Boots40", "Shoes20", "Home60", "Outdoors60"]
    expect(page.locator("#category a")).to_have_text(tree)

    low, high = page.locator("#price input").all()
    cheapest = str(int(min(float(each["price"]) for each in rows)))
    low.fill("30")
    high.fill("150")
    high.press("Enter")
    expect_total(page, rows := [each for each in rows if 30 <= float(each["price"]) <= 150])
    expect(low).to_have_attribute("placeholder", cheapest)
    page.get_by_text("In stock only").click()
    expect_total(page, rows := [each for each in rows if each["in_stock"] == "True"])
    for feature in "recycled", "gift boxed":
        tick(page, "#features", feature)
        expect_total(page, rows := [each for each in rows if feature in each["features"]])
    expect_counts(page, "#features", [item for each in rows for item in each["features"].split("|")])

    page.locator("#brand input[type=search]").fill(rows[0]["brand"][1:4].upper())
    expect(page.locator("#brand mark")).to_have_text([rows[0]["brand"][1:4]])
    expect_counts(page, "#brand", [each["brand"] for each in rows if each["brand"] == rows[0]["brand"]])
    assert len(page.sent("/search")) == 1 + 6
    page.get_by_text("Clear all").click()
    expect_total(page, shop.products())


def test_a_purchase_on_a_later_page_finds_its_search_even_after_an_outage(shop, page):
    page.goto(f"{shop.url}/?products[query]=sofa&products[toggle][in_stock]=true")
    cards = page.locator(".ais-Hits-item")
    carted, bought = (cards.nth(at).locator("a").get_attribute("href").split("=")[1] for at in (0, 1))
    cards.first.get_by_role("button").click()
    eventually(page, lambda: any(each["carts"] for each in shop.log()))
    page.route(
        "**/events", lambda route: route.fulfill(status=503, headers={"Access-Control-Allow-Origin": "*"})
    )
    cards.nth(1).locator("a").click()
    expect(page.locator("#product")).to_be_visible()
    assert shop.log()[0]["clicks"] == [carted]
    page.unroute("**/events")
    page.reload()
    eventually(page, lambda: bought in shop.log()[0]["clicks"])

    page.get_by_text("Buy now").click()
    page.evaluate("client.send('purchase', ['p001'])")  # No search led to it.
    eventually(page, lambda: shop.log()[0]["purchases"])
    [search] = shop.log()
    assert (search["query"], search["carts"], search["purchases"]) == ("sofa", [carted], [bought])
    eventually(page, lambda: page.evaluate(f"localStorage['rankloom outbox {shop.api_url}/']") == "[]")


def test_a_search_is_logged_alone_if_it_is_submitted_or_finds_nothing_and_stands(shop, page):
    page.clock.install(time=0)
    page.goto(shop.url)
    page.clock.pause_at(3600)

    def search(text, total):
        box(page).fill(text)
        expect(page.locator(".ais-Stats-text")).to_have_text(re.compile(f"^{total} "))

    search("zzqq", 0)
    page.clock.run_for(2_000)
    search("sofa", 20)
    page.clock.run_for(10_000)
    search("xylophone", 0)
    page.clock.run_for(3_000)
    eventually(page, shop.log)
    search("skillet", 20)
    box(page).press("Enter")
    box(page).press("Enter")
    eventually(page, lambda: len(shop.log()) > 1)
    page.evaluate(  # Submitted before its answer has come
        """() => {
          const input = Object.assign($("#search-box input"), { value: "sweater" });
          input.dispatchEvent(new Event("input", { bubbles: true }));
          input.form.requestSubmit();
        }"""
    )
    eventually(page, lambda: len(shop.log()) > 2)
    search("zeppelin", 0)
    page.goto(f"{shop.url}/bare.html")
    eventually(page, lambda: len(shop.log()) > 3)
    log = shop.log()
    assert [each["query"] for each in log] == ["xylophone", "skillet", "sweater", "zeppelin"]
    assert len({each["session_id"] for each in log}) == 1 and not any(each["clicks"] for each in log)


def test_markup_stays_text_and_any_value_can_be_chosen(shop, page, add):
    awkward = '-5: "a" \\ (b)'
    long = f"{'word ' * 15}gizmo {ENCODED} {'word ' * 15}"
    common = {
        "brand": f"Crème {ENCODED}",
        "note": MARKUP,
        "colour": awkward,
        "features": [awkward],
        "price": 5,
    }
    add(
        [
            {"id": "x1", "title": f"Gizmo {ENCODED} __ais-highlight__", "description": long, **common},
            {"id": "x2", "title": f"Gizmo {MARKUP}", "price": 6},
        ]
    )

    def expect_text(selector):
        expect(page.locator(selector).first).to_contain_text(MARKUP)
        assert page.locator("u").count() == 0 and page.evaluate("window.ran") is None

    page.goto(f"{shop.url}/?products[query]=gizmo&products[sortBy]=products:price")
    expect_text("#hits h2")
    expect(page.locator("#hits h2 mark")).to_have_text(["Gizmo"] * 2)
    expect(page.locator("#hits .description").first).to_have_text(
        re.compile(r"^…(word ){5}gizmo <u>.* word…$")
    )
    tick(page, "#colour", awkward)
    expect(page.locator("#hits h2")).to_have_count(1)
    tick(page, "#features", awkward)
    expect(page.locator("#chosen .ais-CurrentRefinements-categoryLabel")).to_have_text([awkward] * 2)
    expect(page.locator("#hits h2")).to_have_count(1)
    page.locator("#brand input[type=search]").fill("creme")
    expect(page.locator("#brand mark")).to_have_text("Crème")
    expect_text("#brand")
    page.goto(f"{shop.url}/?product=x2")
    expect_text("#product h1")

    for escapes in "true", "false":  # In a template that returns a string, and for a field with no marks
        item = "(hit) => ['title', 'note'].map((attribute) => instantsearch.highlight({hit, attribute})) + ''"
        hits = f"put('hits', {{ escapeHTML: {escapes}, templates: {{ item: {item} }} }})"
        widgets(
            page,
            shop,
            f"""{hits}, configure({{ where: "(term id:x1)", attributesToHighlight: ["title"] }})""",
        )
        expect_text("#hits")
        assert page.locator("#hits").inner_text().count(MARKUP) == 2 and page.locator("mark").count() == 0


def test_a_tree_of_more_paths_than_a_facet_lists_has_its_rare_branches(shop, page, add):
    paths = [f"Parts > Common {number}" for number in range(100)] * 2 + ["Home > Rare"]
    add([{"id": f"t{at}", "title": "Part", "category": path} for at, path in enumerate(paths)])
    page.goto(shop.url)
    tick(page, "#category", "Home")
    expect(page.locator("#category ul ul a")).to_have_text(["Furniture20", "Kitchen20", "Rare1", "Storage20"])
    tick(page, "#category", "Rare")
    expect_total(page, ["t200"])
    expect(page.locator("#category ul ul a")).to_have_text(["Furniture20", "Kitchen20", "Rare1", "Storage20"])


def test_the_widgets_that_the_storefront_does_not_use(shop, page):
    widgets(
        page,
        shop,
        """configure({ hitsPerPage: 2, where: "(not (term colour:red))", facetFilters: ["category:-Home"] }),
        put("stats"), put("rangeSlider", { attribute: "price" }),
        put("numericMenu", { attribute: "rating", items: [{ label: "All" }, { label: "Good", start: 4 }] }),
        put("infiniteHits", { templates: { item: (hit, { html }) => html`${hit.objectID}` } })""",
    )
    rows = [each for each in shop.products() if each["colour"] != "red" and "Home" not in each["category"]]
    expect_total(page, rows)
    highest = int(max(float(each["price"]) for each in rows)) + 1
    expect(page.get_by_role("slider").last).to_have_attribute("aria-valuemax", str(highest))
    tick(page, "#numericMenu", "Good")
    expect_total(page, rows := [each for each in rows if float(each["rating"]) >= 4])
    page.get_by_text("Show more results").click()
    expect(page.locator("#infiniteHits li")).to_have_text([each["id"] for each in rows[:4]])
    page.locator("#infiniteHits li").first.click()  # A hit of the earlier search
    eventually(page, lambda: any(each["clicks"] for each in shop.log()))
    assert [(each["offset"], each["clicks"]) for each in shop.log()] == [(0, [rows[0]["id"]])]


def test_a_search_takes_a_group_a_user_and_a_choice_of_fields(shop, page):
    widgets(
        page,
        shop,
        "put('stats'), configure({ group: 'brand', attributesToRetrieve: ['price'] })",
        "userId: 'u7'",
    )
    expect_total(page, {each["brand"] for each in shop.products()})
    assert [(each["user_id"], each["fields"]) for each in page.sent("/search")] == [("u7", ["price"])]


def test_without_consent_nothing_is_logged_or_stored(shop, page):
    widgets(page, shop, "put('menu', { attribute: 'brand' }), put('stats'), put('hits')", "log: false")
    tick(page, "#menu", "Corvid")
    expect_total(page, shop.products("Corvid"))
    expect(page.locator("#menu li")).to_have_count(5)
    page.locator("#hits li").first.click()
    page.evaluate("client.send('purchase', 'p009')")
    assert page.sent("/events") == [] and page.evaluate("localStorage.length") == 0
    assert all(each["log"] is False and "session_id" not in each for each in page.sent("/search"))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("put('refinementList', { attribute: 'size' })", "", "400: In `facets`, there is no field 'size'"),
        ("configure({ filters: 'price < 5' })", "", "does not take `filters`. Use `where`"),
        ("configure({ numericFilters: ['price<cheap'] })", "", 'cannot read the filter "price<cheap"'),
        ("put('stats')", "key: 'wrong'", "answered 401"),
    ],
)
def test_a_refusal_reaches_the_page_with_its_cause(shop, page, source, options, message):
    widgets(page, shop, f"put('hits'), {source}", options)
    expect(page).to_have_title(re.compile(re.escape(message)))


def test_on_a_phone_the_filters_open_over_the_results_and_nothing_scrolls_sideways(shop, page):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(f"{shop.url}/?products[page]=9999")
    expect_total(page, shop.products())
    expect(page.locator("#brand")).to_be_hidden()
    page.get_by_role("button", name="Filters").click()
    tick(page, "#brand", "Acme")
    page.get_by_text("Show results").click()
    expect_total(page, shop.products("Acme"))
    expect(page.locator("#brand")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 340
