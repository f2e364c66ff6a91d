"""Faults that other engines have had, checked with each ANN family at a size where it approximates."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from engines import store_of
from typer.testing import CliRunner

import rankloom
from rankloom import Where
from rankloom._arrays import unit_rows
from rankloom.cli import app
from rankloom.index import indexer
from rankloom.stores.folder import updates

pytestmark = pytest.mark.slow

FAMILIES = [{"kind": kind} for kind in ("opq", "pq", "hnsw", "lsh", "tree")] + [{"factory": "IVF100,SQ8"}]
COUNT, DIMENSION = 10_000, 24
AXES = np.eye(DIMENSION)
PLANTED = {"same": 1.0, "close": 0.8, "edge": 0.76, "half": 0.5, "opposite": -1.0}  # cosines with AXES[0]
TITLES = {"same": "红色跑步鞋", "close": "赤いランニングシューズ", "edge": "빨간운동화", "half": '27" tv'}


def catalogue():
    vectors = np.random.default_rng(0).normal(size=(COUNT, DIMENSION))
    vectors[unit_rows(vectors)[:, 0] > 0.7, 0] = 0  # Only what is planted comes within the radius.
    vectors[: len(PLANTED)] = [
        cosine * AXES[0] + (1 - cosine**2) ** 0.5 * AXES[1] for cosine in PLANTED.values()
    ]
    ids = [*PLANTED, *map(str, range(len(PLANTED), COUNT))]
    titles = [TITLES.get(each, f"item w{number % 50}") for number, each in enumerate(ids)]
    return {"id": ids, "title": titles, "number": list(range(COUNT)), "look": unit_rows(vectors).tolist()}


DOCS = catalogue()
VECTORS = np.array(DOCS["look"])


@pytest.fixture(scope="module", params=FAMILIES, ids=lambda family: next(iter(family.values())))
def forced_folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("family") / "engine"
    rankloom.fit(DOCS, None, folder, config={"index": request.param}).close()
    return folder


@pytest.fixture
def store(forced_folder, tmp_path):
    with store_of(shutil.copytree(forced_folder, tmp_path / "engine")) as opened:
        yield opened


@pytest.fixture
def forced(store):
    return rankloom.Engine(store)


def near(engine, expression, vector=AXES[0]):
    return engine.match(expression, context={"look": vector})


def ids_by_cosine(vector):
    return [DOCS["id"][row] for row in np.argsort(-VECTORS @ vector)]


def test_it_really_approximates(forced):
    found = [set(near(forced, "(nn look :k 100)", vector)) for vector in VECTORS[10:30]]
    shared = [
        len(own & set(ids_by_cosine(vector)[:100])) for own, vector in zip(found, VECTORS[10:], strict=False)
    ]
    assert set(map(len, found)) == {100} and 80 < np.mean(shared) < 100


def test_five_allowed_documents_far_from_the_query_are_all_found(forced):
    farthest = ids_by_cosine(AXES[0])[-5:]
    assert set(near(forced, Where.term("id", farthest) & Where.nn("look", k=5))) == set(farthest)
    assert set(near(forced, Where.term("id", farthest) & Where.nn("look", k=50, nprobe=1))) == set(farthest)


def test_a_search_is_filtered_before_its_cut_off(forced):
    assert [hit.id for hit in forced.search("item", 3, where="(range number :gte 9999)")] == ["9999"]


def test_a_radius_is_a_cosine_distance_that_includes_its_edge(forced):
    assert near(forced, "(nn look :radius 0.24)") == ["same", "close", "edge"]
    assert near(forced, "(nn look :radius 0.23)") == ["same", "close"]
    assert len(near(forced, "(nn look :radius 2)")) == COUNT


def test_the_command_line_applies_the_same_radius(forced, store):
    where, text = "(nn look :radius 0.24)", " ".join(TITLES.values())
    arguments = [str(store.folder), text, "--where", where, "--context", f"look={AXES[0].tolist()}"]
    printed = json.loads(CliRunner().invoke(app, ["search", *arguments, "--json"]).stdout)["hits"]
    hits = forced.search(text, where=where, context={"look": AXES[0]})
    assert [(hit["id"], hit["score"]) for hit in printed] == [(hit.id, hit.score) for hit in hits]
    assert {hit.id for hit in hits} == {"same", "close", "edge"}


def test_nn_under_not_is_exact(forced):
    far = near(forced, "(not (nn look :k 300 :nprobe 1))", VECTORS[77])
    assert set(far) == set(ids_by_cosine(VECTORS[77])[300:])
    assert (
        len(near(forced, "(not (nn look :radius 0.6 :nprobe 1))", VECTORS[77]))
        == (VECTORS @ VECTORS[77] < 0.4).sum()
    )


def test_ids_survive_a_removal_and_a_reopening(forced, store):
    forced.delete(["same", "10"])
    with rankloom.Engine.open(store.folder) as reopened:
        for engine in forced, reopened:
            assert near(engine, "(nn look :k 1)", VECTORS[12]) == ["12"]
            assert near(engine, "(nn look :k 1)") == ["close"]


def test_a_filter_holds_in_every_segment_and_after_their_merge(forced, store, monkeypatch):
    monkeypatch.setattr(indexer, "_FEWEST_IN_A_SIDE_INDEX", 1000)
    twins = {name: column[:1200] for name, column in DOCS.items()}
    forced.add(twins | {"id": [f"twin {each}" for each in twins["id"]], "title": ["novelword"] * 1200})
    segments = store.latest().snapshot.segments
    assert [segment.indexes["look"].ann is not None for segment in segments] == [True, True]
    for _ in range(2):
        assert near(forced, "(and (term title:novelword) (nn look :k 2))") == ["twin same", "twin close"]
        assert near(forced, "(and (not (term title:novelword)) (nn look :k 2))") == ["same", "close"]
        assert len(forced.search("novelword", 5)) == len(forced.search("w7", 5)) == 5
        if len(store.latest().snapshot.segments) > 1:
            with store.writing() as (reader, writer):
                updates.merge(writer, slice(None), reader.commit.models)


def test_readers_beside_a_writer_see_whole_updates(forced):
    def write():
        for _ in range(2):
            forced.add([{"id": each, "look": -AXES[0]} for each in ("same", "close")])
            forced.add([{"id": each, "look": AXES[0]} for each in ("same", "close")])

    def read():
        seen = set()
        while not seen or not writer.done():
            seen.add(len({"same", "close"}.intersection(near(forced, "(nn look :k 5)"))))
            wait([writer], 0.005)
        return seen

    with ThreadPoolExecutor(5) as pool:
        writer = pool.submit(write)
        readers = [pool.submit(read) for _ in range(4)]
    assert writer.result() is None and all(reader.result() <= {0, 2} for reader in readers)


def test_text_in_any_script_is_found_and_is_never_an_operator(forced):
    for text, expected in {
        "跑步": "same",
        "跑步鞋红色": "same",
        "シューズ": "close",
        "운동화": "edge",
    }.items():
        assert forced.search(text)[0].id == expected
    assert forced.search('27" tv')[0].id == "half"
    assert not any(forced.search(text) for text in ["https://a.org", "-x", "size:", "{77}", "(nn x)"])
