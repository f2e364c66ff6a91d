"""Random expressions, between random adds, deletes, merges and reopenings, against a dict of documents."""

import math
from collections import Counter
from datetime import date

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import rankloom
from rankloom import Where
from rankloom.search.models import Models
from rankloom.stores.folder import merging, updates
from rankloom.stores.folder.store import FolderStore

pytestmark = pytest.mark.slow

WORDS = ["red", "blue", "shoe", "boot", "trail", "road", "wool"]
BRANDS = ["acme", "new balance", 'say "hi" (x)']
IDS = [f"d{number}" for number in range(24)]
KINDS = {
    "note": "text",
    "brand": "category",
    "tags": "list",
    "price": "number",
    "day": "date",
    "look": "vector",
}
LOOK = [1.0, 0.0, 0.0]


def random_document(random, doc_id, complete=False):
    def words(most):
        return [str(word) for word in random.choice(WORDS, random.integers(1, most + 1))]

    groups = [
        {"title": " ".join(words(3))},
        {"note": " ".join(words(6))},
        {"brand": str(random.choice(BRANDS))},
        {"tags": words(2)},
        {"price": int(random.integers(6))},
        {"day": f"2024-01-0{random.integers(1, 6)}"},
        {"lat": random.uniform(-80, 80), "lon": random.uniform(-180, 180)},
        {"look": random.normal(size=3).tolist()},
    ]
    kept = [group for group in groups if complete or random.random() < 0.8]
    return {"id": doc_id} | {name: value for group in kept for name, value in group.items()}


small = st.integers(0, 5)
leaves = st.one_of(
    st.tuples(st.just("word"), st.sampled_from(["title", "note"]), st.sampled_from(WORDS)),
    st.tuples(st.just("value"), st.just("brand"), st.sampled_from(BRANDS)),
    st.tuples(st.just("value"), st.just("tags"), st.sampled_from(WORDS)),
    st.tuples(st.just("value"), st.just("id"), st.sampled_from(IDS)),
    st.tuples(st.just("price"), small, small),
    st.tuples(st.just("day"), st.integers(1, 5)),
    st.tuples(st.just("near"), st.sampled_from([-179.0, 0.0, 100.0]), st.sampled_from([3e3, 9e3, 3e4])),
    st.tuples(st.just("nn"), st.sampled_from([0.3, 1.0, 2.0]), st.none()),
    st.tuples(st.just("nn"), st.sampled_from([0.5, 2.0]), st.integers(1, 6)),
)
expressions = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.tuples(st.just("not"), inner),
        st.tuples(st.sampled_from(["and", "or"]), st.lists(inner, max_size=3)),
    ),
    max_leaves=8,
)


def written(node):
    match node:
        case ("and" | "or" as operator, clauses):
            return f"({operator} {' '.join(str(written(each)) for each in clauses)})"
        case ("not", clause):
            return f"(not {written(clause)})"
        case ("word" | "value", field, value):
            return Where.term(field, value.upper() if field != "id" else value)
        case ("price", low, high):
            return Where.range("price", gte=low, lt=high)
        case ("day", day):
            return Where.range("day", lte=date(2024, 1, day))
        case ("near", lon, km):
            return Where.near("location", lat=20, lon=lon, km=km)
        case ("nn", radius, k):
            return Where.nn("look", radius=radius, k=k)


def has_top_k(node):
    if node[0] in ("and", "or"):
        return any(map(has_top_k, node[1]))
    return has_top_k(node[1]) if node[0] == "not" else node[0] == "nn" and node[2] is not None


def conjuncts(node):
    return [inner for each in node[1] for inner in conjuncts(each)] if node[0] == "and" else [node]


def on_sphere(lat, lon):
    lat, lon = math.radians(lat), math.radians(lon)
    return np.array([math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)])


def matching(node, docs, scope):
    """What docs/search/queries.md says, one document at a time."""
    match node:
        case ("and", _):
            for clause in conjuncts(node):
                scope = scope if has_top_k(clause) else matching(clause, docs, scope)
            return scope.intersection(*(matching(each, docs, scope) for each in conjuncts(node)))
        case ("or", clauses):
            return set().union(*(matching(each, docs, scope) for each in clauses))
        case ("not", clause):
            return scope - matching(clause, docs, scope)
        case ("nn", radius, k):
            looks = {each: docs[each]["look"] for each in scope if "look" in docs[each]}
            distances = {each: 1 - look[0] / np.linalg.norm(look) for each, look in looks.items()}
            return {each for each in sorted(distances, key=distances.get)[:k] if distances[each] <= radius}
    return {each for each in scope if holds(node, docs[each])}


def holds(node, doc):
    match node:
        case ("word", field, word):
            return word in doc.get(field, "").split()
        case ("value", field, value):
            return value in doc.get(field, []) if field == "tags" else doc.get(field) == value
        case ("price", low, high):
            return low <= doc.get("price", math.nan) < high
        case ("day", day):
            return doc.get("day", "9") <= f"2024-01-0{day}"
        case ("near", lon, km):
            return (
                "lat" in doc
                and 6371 * math.acos(on_sphere(20, lon) @ on_sphere(doc["lat"], doc["lon"])) <= km
            )


def bm25(words, docs):
    bags = {}
    for doc_id, doc in docs.items():
        text = [doc.get("title", "")] * 2 + [doc.get("note", ""), doc.get("brand", ""), *doc.get("tags", [])]
        names = ["its-id", "its-title" * ("title" in doc)]  # Each is one term more.
        words_of_title = doc.get("title", "").split()
        names += ["its-cut-title"] * (len(words_of_title) > 1 and len(words_of_title[-1]) > 4)
        bags[doc_id] = Counter(" ".join(text + names).split())
    average, scores = sum(bag.total() for bag in bags.values()) / max(len(bags), 1), Counter()
    for word in words:
        holders = {doc_id: bag for doc_id, bag in bags.items() if word in bag}
        for doc_id, bag in holders.items():
            factor = bag[word] * 2.2 / (bag[word] + 1.2 * (0.25 + 0.75 * bag.total() / average))
            scores[doc_id] += math.log((len(bags) + 1) / (len(holders) + 0.5)) * factor
    return scores


steps = st.tuples(
    st.sampled_from(["add", "add", "add", "delete", "delete", "delete all", "merge", "reopen"]),
    st.lists(expressions, min_size=2, max_size=3),
)


@settings(max_examples=20, phases=[Phase.generate])  # Shrinking a failure would take minutes.
@given(st.integers(0, 2**32 - 1), st.lists(steps, min_size=5, max_size=9), st.booleans())
def test_an_engine_equals_a_dict(tmp_path_factory, seed, steps, merges_by_itself):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("model") / "engine"
    docs = {each: random_document(random, each, complete=True) for each in IDS[:14]}
    rankloom.fit(list(docs.values()), None, folder, config={"fields": KINDS}).close()
    engine, bystander = (
        rankloom.Engine(store := FolderStore(folder, Models.load)),
        rankloom.Engine.open(folder),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(merging, "_SMALL", 2)
        if not merges_by_itself:
            patch.setattr(FolderStore, "merge_due", lambda _: None)
        for action, nodes in steps:
            chosen = [str(each) for each in random.choice(IDS, random.integers(1, 5), replace=False)]
            if action == "add":
                for each in chosen:
                    docs.pop(each, None)
                    docs[each] = random_document(random, each)
                assert engine.add([docs[each] for each in chosen]) == len(chosen)
            elif action.startswith("delete"):
                chosen = IDS if action == "delete all" and random.random() < 0.3 else chosen
                assert engine.delete(chosen) == sum(docs.pop(each, None) is not None for each in chosen)
            elif action == "merge":
                with store.writing() as (reader, writer):
                    start = random.integers(len(writer.segments))
                    updates.merge(writer, slice(start, start + 2), reader.commit.models)
            else:
                engine.close()
                engine = rankloom.Engine(store := FolderStore(folder, Models.load))
            check(engine if random.random() < 0.5 else bystander, docs, nodes, random)
    engine.close()
    bystander.close()


def check(engine, docs, nodes, random):
    assert len(engine) == len(docs)
    for each in IDS:
        stored = engine.get(each)
        assert (stored if stored is None else {"id": each} | stored) == docs.get(each)
    for node in nodes:
        expected, context = matching(node, docs, set(docs)), {"look": LOOK}
        assert engine.match(written(node), context=context) == [each for each in docs if each in expected]

        words, k = random.choice(WORDS, 2, replace=False), int(random.integers(1, 12))
        scores = {each: score for each, score in bm25(words, docs).items() if each in expected}
        hits = engine.search(" ".join(words), k, where=written(node), context=context, stage="keyword")
        assert [hit.score for hit in hits] == pytest.approx(sorted(scores.values())[::-1][:k], rel=1e-5)
        assert [hit.score for hit in hits] == pytest.approx([scores[hit.id] for hit in hits], rel=1e-5)
