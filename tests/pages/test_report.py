"""The report says plainly what was measured, on any screen."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from engines import pipeline_of

from rankloom.evaluation.feature_meanings import meaning_of
from rankloom.evaluation.gains import Change, Gain
from rankloom.evaluation.report import METRICS, Report, Section, StageResult
from rankloom.evaluation.report_page import report_page
from rankloom.evaluation.trend import Figures
from rankloom.search.features import FAMILIES


def report_of(ours, theirs):
    means, gain = dict.fromkeys(METRICS, 0.5), Gain.of(np.array(ours, float), np.array(theirs, float))
    stages = [StageResult("BM25", means, None), StageResult("Ranked", means, gain)]
    return Report([Section("All searches", len(ours), stages)])


@pytest.mark.parametrize(
    ("ours", "theirs", "said", "interval"),
    [
        ([1] * 9 + [0], [0] * 10, "This engine beats BM25", "+0.674 to +1.000"),
        ([0] * 10, [1] * 9 + [0], "This engine is worse than BM25", "-1.000 to -0.674"),
        ([1, 0] * 5, [0, 1] * 5, "This engine is not clearly better or worse than BM25", "-0.754 to +0.754"),
        ([1, 0.4], [0, 0], "This engine cannot be told from BM25", "too few"),
        ([1], [0], "on 1 search.", "too few"),
    ],
)
def test_one_sentence_gives_the_verdict_and_no_interval_is_impossible(ours, theirs, said, interval):
    page = report_page(report_of(ours, theirs)).decode()
    assert said in page and f">{interval}</td>" in page


@pytest.mark.slow
def test_every_feature_has_a_meaning(shop_engine):
    models = pipeline_of(shop_engine).models
    ranker = models.settings.ranker.but(embedding_features=("cosine", "hadamard", "raw"))
    models = replace(models, settings=models.settings.but(ranker=ranker))
    assert [each.name for family in FAMILIES for each in family(models) if not meaning_of(each.name)] == []


def test_a_fields_own_name_is_kept_in_a_meaning():
    assert meaning_of("bm25:a:b/best") == "Keyword score in “a:b”, as a share of the best candidate's"


@pytest.mark.slow
def test_on_a_phone_nothing_runs_off_the_screen_and_all_text_can_be_read():
    sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if (executable := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    report = replace(
        report_of([1] * 10, [0] * 10),
        helped=[Change("w" * 200, 0, 1)],
        importances={f"bm25:{'w' * 80}/best": 1},
        ranker_curve={trees: trees / 300 for trees in range(10, 201, 10)},
    )
    trend = [Figures(time=at, searches=3000, bm25=0.4, ranked=0.6) for at in range(3)]
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=executable, args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 340, "height": 700}, offline=True)
        page.set_content(report_page(report, trend).decode())
        overflows = page.eval_on_selector_all(
            "html, section", "all => all.map(e => e.scrollWidth - e.clientWidth)"
        )
        heights = page.eval_on_selector_all("text", "all => all.map(e => e.getBoundingClientRect().height)")
    assert max(overflows) == 0 and min(heights) >= 13
