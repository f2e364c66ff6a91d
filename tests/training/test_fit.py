import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import shop
from engines import pipeline_of

import rankloom
from rankloom import Engine, InputError
from rankloom.evaluation.report import evaluate_engine
from rankloom.ltr import LambdaMART
from rankloom.search.models import Models
from rankloom.settings import load_settings
from rankloom.training import fit as fitting

pytestmark = pytest.mark.slow


def ranking(engine, text, **options):
    return [(hit.id, hit.score) for hit in engine.search(text, **options)]


def test_it_learns_words_that_no_document_holds(shop_engine):
    engine = Engine.open(shop_engine)
    hits = engine.search("a green couch from globex")
    assert hits[0].id == "sofa-green-globex"
    assert hits[0].fields == engine.get(hits[0].id)
    assert {"id": hits[0].id, **hits[0].fields} in shop.catalogue()
    assert (len(hits), len(engine), hits.partial, hits.notices) == (10, 240, False, ())
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)


@pytest.mark.parametrize("shape", ["judgments", "click log"])
def test_other_shapes_of_labels_beat_bm25(tmp_path, shape):
    labels = shop.click_log()
    if shape == "judgments":
        labels = [
            {"query": row["query"], "doc_id": row["doc_id"], "grade": 2 * row["clicked"]} for row in labels
        ]
    report = fitting.fit_engine(shop.catalogue(), labels, tmp_path / "e", load_settings(shop.QUICK))
    stages = report.sections[0].stages
    assert [stage.name for stage in stages][:2] == ["BM25", "Embedding (main)"]
    assert stages[-1].versus_baseline.interval[0] > 0


def test_without_labels_it_is_keyword_search(tmp_path):
    engine = rankloom.fit(shop.catalogue(), None, tmp_path / "e")
    assert engine.search("green sofas globex")[0].id == "sofa-green-globex"
    assert len(engine.search("couch")) == 0
    assert engine.search("sofa", explain=True)[0].explanation["matched"]["title"] == ["sofa"]


def test_three_labels_give_keyword_search_and_a_notice(tmp_path, capsys):
    engine = rankloom.fit(shop.catalogue(), shop.pairs()[:3], tmp_path / "e")
    assert "all 3 labels were skipped" in capsys.readouterr().err
    assert engine.search("green sofa globex")[0].id == "sofa-green-globex"


@pytest.mark.parametrize(("documents", "queries"), [(1, 25), (3, 20), (240, 20)])
def test_the_smallest_learnable_inputs_give_a_working_engine(tmp_path, documents, queries):
    docs = shop.catalogue()[:documents]
    labels = [
        {"query": f"{docs[n % documents]['title']} no{n}", "doc_id": docs[n % documents]["id"]}
        for n in range(queries)
    ]
    engine = rankloom.fit(docs, labels, tmp_path / "e", config={"towers": {"epochs": 1}})
    assert engine.search(docs[-1]["title"])[0].id == docs[-1]["id"]


@pytest.mark.parametrize(
    ("docs", "message"),
    [
        ([], "is empty"),
        ([{"title": "a"}], "no `id` column"),
        (
            [{"id": 1, "title": "a"}, {"id": "1", "title": "b"}],
            "row 2: duplicate id '1', first used on row 1",
        ),
        ([{"id": 1, "title": "a"}, {"id": " ", "title": "b"}], "row 2: `id` is empty"),
        ([{"id": 1, "price": 2}], "no text to search"),
        ([{"id": 1, "title": "a", "lat": 0, "lon": 181}], "longitude from -180 to 180"),
        ([{"id": n, "title": "a", "vec": [0.5] * n} for n in (2, 3)], "3 numbers, not 2"),
    ],
)
def test_a_bad_catalogue_is_refused_and_leaves_nothing(tmp_path, docs, message):
    with pytest.raises(InputError, match=message):
        rankloom.fit(docs, None, tmp_path / "e")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"towers": {"los": "triplet"}}, "towers.los: no such setting"),
        ({"towers": {"partners": [{"los": 1}]}}, "no such setting"),
        ({"towers": {"device": "abacus"}}, "cannot use the device 'abacus'"),
        ({"fields": {"colour": "text"}}, "names `colour`"),
        ({"text": {"language": "klingon"}}, "No stemmer"),
        ("missing.toml", "does not exist"),
    ],
)
def test_bad_settings_are_refused(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        rankloom.fit(shop.catalogue(), shop.pairs(), tmp_path / "e", config=config)


def test_settings_rename_columns(tmp_path):
    (tmp_path / "c.toml").write_text('[columns]\nid = "SKU"\n[fields]\nsize = "category"\n')
    engine = rankloom.fit(
        [{"sku": "a", "title": "boot", "size": 42}], None, tmp_path / "e", config=tmp_path / "c.toml"
    )
    assert engine.search("42")[0].id == "a"


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("step", ["load", "save"])
def test_a_failed_fit_leaves_the_engine_as_it_was(tmp_path, monkeypatch, failure, step):
    folder = tmp_path / "e"
    rankloom.fit(shop.catalogue(), None, folder).close()
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def fail(*_):
        raise failure

    monkeypatch.setattr(*((fitting, "load_dataset") if step == "load" else (Models, "save")), fail)
    with pytest.raises(failure):
        rankloom.fit([{"id": "new", "title": "sofa"}], None, folder, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == files


def test_only_an_engine_is_overwritten_and_only_on_request(tmp_path):
    rankloom.fit(shop.catalogue(), None, tmp_path / "e")
    with pytest.raises(InputError, match="--overwrite"):
        rankloom.fit(shop.catalogue(), None, tmp_path / "e")
    with pytest.raises(InputError, match="is not an engine"):
        rankloom.fit(shop.catalogue(), None, tmp_path, overwrite=True)
    assert len(rankloom.fit(shop.catalogue()[:5], None, tmp_path / "e", overwrite=True)) == 5


def test_the_same_seed_gives_the_same_engine(shop_engine, tmp_path):
    again = rankloom.fit(shop.catalogue(), shop.pairs(), tmp_path / "e", config=shop.QUICK)
    assert ranking(again, "blue torch") == ranking(Engine.open(shop_engine), "blue torch")


def test_the_searchers_position_decides_between_namesakes(tmp_path):
    engine = rankloom.fit(*shop.branches(), tmp_path / "e", config=shop.QUICK)
    for city, (lat, lon) in shop.CITIES.items():
        assert engine.search("acme sofa", context={"lat": lat, "lon": lon})[0].id == f"acme sofa {city}"
    assert {hit.fields["name"] for hit in engine.search("acme sofa", 2)} == {"acme sofa"}
    assert "ignores the context `mood`" in engine.search("acme", context={"mood": "good"}).notices[0]
    with pytest.raises(InputError, match="both lat and lon"):
        engine.search("acme", context={"lat": 1})
    with pytest.raises(InputError, match="latitude"):
        engine.search("acme", context={"lat": 100, "lon": 0})


@pytest.mark.parametrize(
    "ranker",
    [
        {"kind": "mart"},
        {"kind": "ranknet"},
        {"kind": "lambdarank"},
        {"embedding_features": ["hadamard", "raw"]},
    ],
    ids=str,
)
def test_each_ranker_and_embedding_feature_can_serve(tmp_path, ranker):
    config = shop.QUICK | {"ranker": shop.QUICK["ranker"] | ranker}
    engine = rankloom.fit(*shop.branches(), tmp_path / "e", config=config)
    fitted = pipeline_of(tmp_path / "e").models.ranker
    assert type(fitted).__name__.lower() == ranker.get("kind", "lambdamart")
    names = set(fitted.feature_names_in_)
    assert (
        ({"hadamard:main:31", "query_vector:main:0"} <= names)
        == ("kind" not in ranker)
        != ("cosine:main" in names)
    )
    assert engine.search("acme sofa", context={"lat": 56, "lon": -3}, explain=True)[0].id == "acme sofa north"


@pytest.mark.parametrize(
    "text", ["https://a.org", "-x", "size:", "{0}", '27" tv', "(nn x)", "\0\ud800", "\ufdd0\ufdd1"], ids=ascii
)
def test_any_text_is_only_text(shop_engine, text):
    assert Engine.open(shop_engine).search(f"{text} green sofa globex")[0].id == "sofa-green-globex"


@pytest.mark.parametrize("text", ["", "  ", "?!"])
def test_a_query_without_words_finds_nothing(shop_engine, text):
    assert len(Engine.open(shop_engine).search(text, explain=True)) == 0


def test_evaluation_equals_the_metric_worked_out_from_searches(shop_engine, capsys):
    engine = Engine.open(shop_engine)
    labels = [
        {"query": f"{pair['query'].partition(' ')[2]} please", "doc_id": pair["doc_id"]}
        for pair in shop.pairs()[::5]
    ]
    ranks = [
        [hit.id for hit in engine.search(each["query"], 100)].index(each["doc_id"]) + 1 for each in labels
    ]
    expected = np.mean([1 / np.log2(rank + 1) if rank <= 10 else 0 for rank in ranks])
    everything, cold = evaluate_engine(pipeline_of(shop_engine), labels).sections
    assert everything.stages[-1].means["ndcg@10"] == pytest.approx(expected)
    assert (everything.searches, cold.searches) == (len(labels), 0)
    evaluate_engine(pipeline_of(shop_engine), shop.pairs())
    assert "trained on 240 of these 240 queries" in capsys.readouterr().err


def test_when_the_ranker_is_left_out_the_report_measures_what_is_served(tmp_path, monkeypatch, capsys):
    """Every query holds a title, so nothing beats keywords, and this ranker is made to score backwards."""
    predict = LambdaMART.predict
    monkeypatch.setattr(LambdaMART, "predict", lambda *args: -predict(*args))
    labels = [{"query": f"{doc['title']} please", "doc_id": doc["id"]} for doc in shop.catalogue()]
    config = {"towers": {"dimension": 4, "epochs": 1}, "ranker": {"trees": 5, "folds": 2}}
    report = fitting.fit_engine(shop.catalogue(), labels, tmp_path / "e", load_settings(config))
    assert "the ranker is left out" in capsys.readouterr().err
    assert report.facts["Ranking"] == "the formula, over keyword"
    baseline, embedding, served = report.sections[0].stages
    assert served.name == "Ranked" and served.means == baseline.means != embedding.means
    assert report.helped == report.hurt == []


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    labels = [pair | {"query": pair["query"] + " <script>"} for pair in shop.pairs()]
    rankloom.fit(shop.catalogue(), labels, tmp_path / "e", config=shop.QUICK)
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "e" / "report.html").read_text(encoding="utf-8"))
    assert "svg" in dict(tags) and "script" not in dict(tags)
    assert not [name for _, attributes in tags for name, _ in attributes if name in ("src", "href")]
    assert any(text.endswith("<script>") for text in texts)
    for heading in "All searches", "Cold searches", "Learning curve", "Feature importance", "Most helped":
        assert any(text.startswith(heading) for text in texts)


def test_without_pytorch_searching_works_and_fitting_says_what_it_left_out(shop_engine, tmp_path):
    program = f"""
import sys
sys.modules["torch"] = None
sys.path.insert(0, {shop.__file__.removesuffix("shop.py")!r})
import rankloom, shop
print(rankloom.Engine.open({str(shop_engine)!r}).search("green couch globex")[0].id)
engine = rankloom.fit(*shop.branches(), {str(tmp_path / "e")!r})
print(engine.search("acme sofa", context={{"lat": 56, "lon": -3}})[0].id)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.splitlines() == ["sofa-green-globex", "acme sofa north"], result.stderr
    assert "two-tower model is left out" in result.stderr and "[train]" in result.stderr
