"""A new source, feature family, stage or collector takes effect by joining its list, with no other change."""

import dataclasses
import inspect

import numpy as np
import pytest
import shop

import rankloom
from rankloom._arrays import Ragged
from rankloom.search.candidates import Proposal
from rankloom.search.collectors import COLLECTORS
from rankloom.search.features import FAMILIES
from rankloom.search.features.feature import Feature
from rankloom.search.request import Request
from rankloom.search.sources import SOURCES
from rankloom.search.sources.source import Source
from rankloom.search.stages import STAGES
from rankloom.search.stages.stage import Stage


@pytest.fixture
def append():
    """Adds a part to its list until the test ends."""
    added = []

    def append(parts, part):
        parts.append(part)
        added.append((parts, part))

    yield append
    for parts, part in added:
        parts.remove(part)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with rankloom.fit(shop.catalogue(), None, tmp_path_factory.mktemp("parts") / "engine") as fitted:
        yield fitted


def ids(hits):
    return [hit.id for hit in hits]


def prices(batch, docs):
    records, rows = batch.snapshot.records(docs.values)
    return records.numbers["price"][rows]


def test_search_takes_exactly_the_fields_of_a_request():
    _, text, *options = inspect.signature(rankloom.Engine.search).parameters.values()
    first, *fields = dataclasses.fields(Request)
    assert text.name == first.name
    assert [(each.name, each.default) for each in options] == [(each.name, each.default) for each in fields]


def test_a_source_proposes_candidates_within_the_filter_and_is_explained(engine, append):
    class Oldest(Source):
        name = "oldest"

        def propose(self, batch, depth, earlier):
            docs, queries = batch.snapshot.docs(2), len(batch.queries)
            rows = Ragged.from_lengths(np.tile(docs, queries), [len(docs)] * queries)
            return Proposal(rows, np.ones(len(rows.values)))

    assert not engine.search("zzz")
    append(SOURCES, Oldest)
    hits = engine.search("zzz", where="(term brand:globex)", explain=True)
    assert {hit.id: hit.explanation["retrieved_by"] for hit in hits} == {
        "sneaker-red-globex": {"oldest": 1},
        "sneaker-blue-globex": {"oldest": 2},
    }
    assert "oldest: 2 candidates" in hits.plan
    assert not engine.search("zzz", stage="keyword")


def test_a_feature_family_is_learned_from_and_then_served(tmp_path, append):
    """Each query's answer is marked by its id alone, which no other feature reads."""
    random = np.random.default_rng(0)
    wanted = random.integers(5, size=60)
    docs = [
        {"id": f"{word}.{at}{'!' * int(at == best)}", "title": chr(0x4E00 + word)}
        for word, best in enumerate(wanted)
        for at in range(5)
    ]
    labels = [{"query": doc["title"], "doc_id": doc["id"]} for doc in docs[:250] if "!" in doc["id"]]

    def is_marked(inputs):
        return np.array(["!" in each for each in inputs.snapshot.ids(inputs.candidates.docs.values)])

    append(FAMILIES, lambda models: [Feature("marked", is_marked, rising=True)])
    config = {"towers": {"enabled": False}, "ranker": {"trees": 10, "folds": 2}}
    with rankloom.fit(docs, labels, tmp_path / "engine", config=config) as engine:
        for word in range(50, 60):
            (best,) = engine.search(chr(0x4E00 + word), 1, explain=True)
            assert best.id == f"{word}.{wanted[word]}!"
            assert best.explanation["drivers"][0]["feature"] == "marked"


def test_a_stage_reorders_and_explains(engine, append):
    class CheapestFirst(Stage):
        name = "cheapest"

        def apply(self, tier):
            tier.scores = -prices(tier.batch, tier.candidates.docs)

        def explain(self, tier):
            return {"cost": (-tier.scores[tier.places.values]).tolist()}

    before, by_keyword = (engine.search("yellow sofa", 100, stage=each) for each in ("ranked", "keyword"))
    append(STAGES, CheapestFirst)
    after = engine.search("yellow sofa", 100, explain=True)
    in_order = sorted(hit.fields["price"] for hit in before)
    assert [hit.fields["price"] for hit in after] == in_order != [hit.fields["price"] for hit in before]
    assert [hit.explanation["cost"] for hit in after] == in_order
    assert ids(engine.search("yellow sofa", 100, stage="keyword")) == ids(by_keyword)


def test_a_stage_removes_candidates_and_the_page_is_still_filled(engine, append):
    class NothingDear(Stage):
        name, removes = "dear", True

        def apply(self, tier):
            tier.keep(prices(tier.batch, tier.candidates.docs) < 25)

        def notices(self, tier):
            return ["dear products are hidden."]

    affordable = {hit.id for hit in engine.search("guarantee", 240) if hit.fields["price"] < 25}
    append(STAGES, NothingDear)
    hits = engine.search("guarantee", 100)
    assert len(hits) == 100 and set(ids(hits)) <= affordable
    assert hits.notices == ("dear products are hidden.",)


def test_a_collector_adds_to_each_hit_and_to_the_page(engine, append):
    def links(page):
        for doc_id, fields in zip(page.ids, page.of_hits["fields"], strict=True):
            fields["link"] = f"/products/{doc_id}"
        page.notices.append(f"{len(page.tiers[0].candidates.docs.values)} were considered.")

    append(COLLECTORS, links)
    hits = engine.search("sofa", 3, offset=2)
    assert len(hits) == 3 and all(hit.fields["link"] == f"/products/{hit.id}" for hit in hits)
    assert hits.notices == ("30 were considered.",)
