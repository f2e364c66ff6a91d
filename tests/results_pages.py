"""A simulated catalogue with every kind of field, random requests, and the pages that plain loops give."""

import math
import unicodedata
from collections import defaultdict
from random import Random

import numpy as np

import rankloom
from rankloom.search import facets, ordering
from rankloom.search.conditions import read_expression
from rankloom.search.filters import read_filters
from rankloom.tables import read_table

MODELS = [f"M-{number}" for number in range(130)]
CHOICES = {
    "title": ["apple pie", "Éclair", "eclair", "Zip  bag", "zip bag 2", "跑步鞋", "apple"],
    "note": ["It folds flat.", "it stands up.", "Ärger at last"],
    "brand": ["Acme", "ACME", "Córvid", "new balance", 'say "hi" (x) \\ .*'],
    "model": MODELS,
    "tags": [["red"], ["Red", "blue", "red"], ["wool", "blue"]],
    "sizes": [[41, 42.5], [36, 44], [40]],
    "aisle": ["Home > Pots", "home > Pans > Iron", "Toys"],
    "stocked": [True, False],
    "price": [-1.5, -0.0, 0, 0.1, 2, 30, 3e38],
    "day": ["2024-01-31", "2023-05-01", "1960-02-29"],
    "link": ["https://example.com/a.png"],
    "look": [[0.5, -0.25, 0.125]],
}
KINDS = {
    "title": "text",
    "note": "text",
    "brand": "category",
    "model": "code",
    "tags": "list",
    "sizes": "list",
}
KINDS |= {"aisle": "path", "stocked": "boolean", "price": "number", "day": "date", "link": "stored"}
KINDS |= {"look": "vector"}
RARE = {f"{name}_{copy}": name for name in list(CHOICES)[1:10] for copy in "abc"}  # enough to be pooled
ORIGIN = {"lat": 53.8, "lon": -1.5}


def fit(folder, chance, count=300):
    docs = [document(chance, f"d{number}") for number in range(count)]
    kinds = KINDS | {name: KINDS[like] for name, like in RARE.items()}
    config = {"fields": kinds, "text": {"title": "title", "language": "english"}}
    rankloom.fit(docs, None, folder, config=config).close()
    return {doc["id"]: doc for doc in docs}


def document(chance, doc_id):
    doc = {"id": doc_id} | {
        name: chance.choice(each) for name, each in CHOICES.items() if chance.random() < 0.85
    }
    doc |= {name: chance.choice(CHOICES[like]) for name, like in RARE.items() if chance.random() < 0.12}
    return doc | chance.choice([{}, {"lat": 0, "lon": 0}, {"lat": chance.uniform(-90, 90), "lon": 170.5}])


def write(chance, engine, docs):
    """One random change to both the engine and `docs`, which stay oldest first."""
    for doc_id in (deleted := chance.sample(list(docs), chance.choice([0, 1, 12]))):
        del docs[doc_id]
    if deleted:
        engine.delete(deleted)
    added = [document(chance, f"d{number}") for number in chance.sample(range(400), chance.choice([1, 25]))]
    engine.add(added)
    for doc in added:
        docs.pop(doc["id"], None)
        docs[doc["id"]] = doc


def random_request(chance):
    def some(names, most):
        names = [*names, *(f"{name}_a" for name in names if f"{name}_a" in RARE)]
        return chance.sample(names, chance.randint(0, most))

    def wanted(name):
        like = RARE.get(name, name)
        options = [None, {"exists": True}, {"exists": False}, []]
        if like in ("sizes", "price", "day"):
            options += [{chance.choice(["gt", "gte", "lt", "lte"]): chance.choice(flat(like))}] * 4
        if like not in ("title", "note", "link", "look", "location"):
            values = flat(like) + ["Absent"] * (like in ("brand", "tags"))
            options += [chance.choice(values), chance.sample(values, 2), [chance.choice(values), None]] * 2
        return chance.choice(options)

    def flat(like):
        return [value for each in CHOICES[like] for value in values_of({like: each}, like)]

    single = ["title", "note", "brand", "model", "stocked", "price", "day"]
    return {
        "filters": {name: wanted(name) for name in some([*CHOICES, "location"], 2)},
        "facets": some(list(CHOICES)[2:10], 4),
        "sort": [chance.choice(["", "-"]) + name for name in some([*single, "id", "sizes", "location"], 3)],
        "group": chance.choice([*some(single, 2), "model", "id"]),
        "k": chance.choice([1, 7, 40, 500]),
    }


def values_of(doc, name):
    value = doc.get("lat" if name == "location" else name)
    if value is not None and KINDS.get(RARE.get(name, name)) == "path":
        levels = value.split(" > ")
        return [" > ".join(levels[: depth + 1]) for depth in range(len(levels))]
    return [] if value is None else value if isinstance(value, list) else [value]


def plain(value):
    if not isinstance(value, str):
        return value
    letters = (
        each for each in unicodedata.normalize("NFKD", value.lower()) if not unicodedata.combining(each)
    )
    return " ".join("".join(letters).split())


def passes(doc, name, wanted):
    held = list(map(plain, values_of(doc, name)))
    if isinstance(wanted, list):
        return not wanted or any(passes(doc, name, each) for each in wanted)
    if not isinstance(wanted, dict):
        return not held if wanted is None else plain(wanted) in held
    ((test, bound),) = wanted.items()
    if test == "exists":
        return bool(held) == bound
    return any({"gt": x > bound, "gte": x >= bound, "lt": x < bound, "lte": x <= bound}[test] for x in held)


def naive_page(docs, request, preferred=()):
    filters = request["filters"]

    def matches(but=None):
        return [d for d in docs.values() if all(n == but or passes(d, n, w) for n, w in filters.items())]

    def group_of(doc):
        return tuple(map(plain, values_of(doc, request["group"]))) or doc["id"]

    def naive_facet(name):
        kind, found, inside = KINDS[RARE.get(name, name)], {}, matches(but=name)
        if kind in ("number", "date") or name.startswith("sizes"):
            held = [value for doc in inside for value in values_of(doc, name)]
            found = {"min": min(held, default=None), "max": max(held, default=None)}
        if kind in ("number", "date"):
            return found

        def texts(values):
            return [str(value) if name.startswith("sizes") else value for value in values]

        spellings, groups, chosen = {}, defaultdict(set), filters.get(name)
        chosen = texts(
            x for x in (chosen if type(chosen) is list else [chosen]) if type(x) not in (dict, type(None))
        )
        for value in [value for doc in docs.values() for value in texts(values_of(doc, name))] + chosen:
            spellings.setdefault(plain(value), value)
        for doc in inside:
            for value in texts(values_of(doc, name)):
                groups[plain(value)].add(group_of(doc))
        more, order = len(groups) > 100, lambda key: (-len(groups[key]), key)
        listed = sorted({*sorted(groups, key=order)[:100], *map(plain, chosen)}, key=order)
        return found | {
            "values": [{"value": spellings[x], "count": len(groups[x])} for x in listed],
            "more": more,
        }

    def sort_value(doc, name, pick):
        if name != "location":
            return pick(map(plain, values_of(doc, name)))
        lat, own, east = map(math.radians, (doc["lat"], ORIGIN["lat"], doc["lon"] - ORIGIN["lon"]))
        return math.acos(math.sin(lat) * math.sin(own) + math.cos(lat) * math.cos(own) * math.cos(east))

    order = sorted(matches(), key=lambda d: preferred.index(d["id"]) if d["id"] in preferred else math.inf)
    for key in reversed(request["sort"]):
        name, descends = key.lstrip("-"), key[0] == "-"
        filled = [doc for doc in order if values_of(doc, name)]
        filled.sort(key=lambda doc: sort_value(doc, name, max if descends else min), reverse=descends)
        order = filled + [doc for doc in order if not values_of(doc, name)]
    firsts = {}
    for doc in order:
        firsts.setdefault(group_of(doc), doc["id"])
    counted = {name: naive_facet(name) for name in request["facets"]}
    return {"total": len(firsts), "ids": list(firsts.values())[: request["k"]], "facets": counted}


def check_random_pages(store, docs, rounds, requests, seed=0):
    """Through the functions that take a view, so that any documents can be the preferred ones."""
    chance, engine = Random(seed), rankloom.Engine(store)
    for _ in range(rounds):
        for request in (random_request(chance) for _ in range(requests)):
            page, preferred = page_of(store.latest(), request, chance)
            assert page == naive_page(docs, request, preferred), request
            check_search(engine, docs, request, chance)
        write(chance, engine, docs)


def check_search(engine, docs, request, chance):
    """A whole search, page by page. Each text's words are in titles alone, and some title has them all."""
    text, size = chance.choice(["", "", "apple", "zip bag", "eclair"]), chance.choice([3, 24])
    words = set(text.split())
    matches = {key: doc for key, doc in docs.items() if words <= set(plain(doc.get("title", "")).split())}
    expected = naive_page(matches, request | {"k": len(docs)})
    if text and not expected["total"]:
        return  # Words are dropped anew.
    asked = {name: request[name] for name in ("filters", "facets", "sort", "group")} | {"context": ORIGIN}
    whole, second = engine.search(text, 500, **asked), engine.search(text, size, offset=size, **asked)
    ids = [hit.id for hit in whole]
    assert whole.total == second.total == len(ids) == expected["total"], (text, request)
    assert [hit.id for hit in second] == ids[size : 2 * size], (text, request)
    assert by_key(whole.facets) == by_key(expected["facets"]), (text, request)
    # Relevance breaks ties, so the loops are told which documents it preferred.
    assert ids == naive_page(matches, request | {"k": len(docs)}, ids if text else ())["ids"], (text, request)


def by_key(counted):
    """A value is spelt as in the whole catalogue, which the loops over the matches don't see."""
    return {
        name: each | {"values": [(plain(one["value"]), one["count"]) for one in each.get("values", ())]}
        for name, each in counted.items()
    }


def page_of(commit, request, chance=None):
    models, filters = commit.models, read_filters(request["filters"], commit.models)

    def view(but=None):
        clauses = " ".join(str(each.where) for name, each in filters.items() if name != but)
        return commit.snapshot.narrowed(read_expression(f"(and {clauses})", models), {})

    matches, group = view(), ordering.read_group(request["group"], models)
    docs = matches.docs().tolist()
    preferred = np.array(
        chance.sample(docs, min(len(docs), chance.choice([0, 3, 50]))) if chance else [], np.int64
    )
    keys = ordering.read_sort(request["sort"], models, read_table([ORIGIN]))
    page = {
        "total": ordering.count(matches, group),
        "ids": matches.ids(ordering.ordered(matches, keys, group, request["k"], preferred)),
        "facets": {
            field.name: facets.facet(view(field.name), field, group, request["filters"].get(field.name))
            for field in facets.read_facets(request["facets"], models)
        },
    }
    return page, matches.ids(preferred)
