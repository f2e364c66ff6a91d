"""Save a tiny engine that has one of everything, and what it answers. Run once for each format version.

    python tests/saved/make_engine.py tests/saved/v2

All its data is simulated. A saved folder is never made again: it stands for those that users hold.
"""

import json
import sys
from pathlib import Path

import numpy as np
from fastapi.testclient import TestClient

import rankloom
from rankloom.index import indexer, vectors
from rankloom.server.app import create_app
from rankloom.training import tuning

KINDS = {"running shoes": "trainers", "sofa": "couch", "跑步鞋": "运动鞋", "flashlight": "torch"}
COLOURS, BRANDS = ["red", "blue", "green"], ["acme", "globex", "hooli"]
CITIES = {"north": (55.9, -3.2), "south": (41.9, 12.5)}
SETTINGS = {
    "towers": {"dimension": 8, "epochs": 8},
    "ranker": {"trees": 8, "folds": 2},
    "fields": {"description": "text", "brand": "category", "link": "stored", "style": "vector"},
    "index": {"kind": "hnsw"},
}
SEARCHES = [
    {"text": "red trainers", "context": {"lat": 55.9, "lon": -3.2, "device": "phone"}},
    {"text": "RUNS shoe", "stage": "keyword"},
    {"text": "跑步", "stage": "keyword", "where": "(term brand:acme)"},
    {"text": "hooli blue couch", "stage": "embedding"},
    {"text": "acme green 运动鞋", "stage": "unfiltered"},
    {"text": "globex torch", "where": "(range price :lte 33)"},
]
RULES = {"synonyms": [["settee", "sofa"]], "rules": [{"query": "gifts", "pin": ["311n"]}]}
PAGES = [  # From format 2 on
    {"text": "flashlihgt", "facets": ["brand", "price"], "highlight": ["title"]},
    {"text": "blue settee", "sort": ["-price"], "filters": {"brand": ["acme"]}},
    {"text": "gifts"},
    {"text": "paobu", "group": "brand"},
]
EXPRESSIONS = [
    "(and (term title:trail) (term tags:new))",
    "(and (range added :gte 2024-03-01) (term tags:red) (not (term brand:acme)))",
    "(and (near location :lat 41.9 :lon 12.5 :km 10) (term title:sofa))",
    "(nn main :k 5)",
]


def catalogue():
    return [
        {
            "id": f"{at}{shade}{maker}{city[0]}",
            "title": f"{colour} {kind} by {brand}",
            "description": f"A {colour} {kind}, sold in the {city}.",
            "brand": brand,
            "tags": [colour, city],
            "price": 10.5 + 7 * at + shade,
            "added": f"2024-0{at + 1}-1{shade}",
            "lat": lat,
            "lon": lon,
            "style": [at + 0.5, shade + 0.5, maker + 0.5, 0.5],
            "link": f"/p/{at}{shade}{maker}",
        }
        for at, kind in enumerate(KINDS)
        for shade, colour in enumerate(COLOURS)
        for maker, brand in enumerate(BRANDS)
        for city, (lat, lon) in CITIES.items()
    ]


def pairs():
    random = np.random.default_rng(0)
    return [
        {
            "query": f"{doc['brand']} {doc['tags'][0]} {list(KINDS.values())[int(doc['id'][0])]}{ending}",
            "doc_id": doc["id"],
            "lat": doc["lat"] + random.normal(0, 0.1),
            "lon": doc["lon"] + random.normal(0, 0.1),
            "device": random.choice(["phone", "desktop"]),
        }
        for doc in catalogue()
        for ending in ("", " sale", " cheap")
    ]


def live(folder):
    """Writes, clicks, ratings, a filter, and a promotion that can still be rolled back."""
    with TestClient(create_app(folder), base_url="http://127.0.0.1") as client:

        def post(route, body=None):
            response = client.post(route, json=body)
            assert response.status_code == 200, response.text
            return response.json()

        post("/documents", [{"id": "007", "title": "Trail shoe", "tags": ["new"], "price": 59}])
        client.delete("/documents/000n").raise_for_status()
        answer = post("/search", {"query": "red trainers", "k": 3, "user_id": "u1"})
        post("/events", {"search_id": answer["search_id"], "doc_id": answer["hits"][1]["id"]})
        ratings = [
            {"query": query, "doc_id": hit["id"], "grade": 2 * (hit["id"][0] == str(at))}
            for at, words in enumerate(KINDS.items())
            for query in (f"{detail} {word}" for word in words for detail in COLOURS + BRANDS)
            for hit in post("/search", {"query": query, "k": 30, "log": False})["hits"][::4]
        ]
        post("/ratings", ratings)
        post("/ratings/filter", {"recall_loss": 0.1})
        post("/experiments", {"index": {"kind": "opq", "clusters": 2}})
        post("/experiments/promote")
        client.put("/rules", json=RULES).raise_for_status()
    return len(ratings)


def answers(engine):
    return {
        "size": len(engine),
        "documents": {doc_id: engine.get(doc_id) for doc_id in ("007", "000n", "211s")},
        "searches": [
            [search, {hit.id: hit.score for hit in engine.search(k=80, **search)}] for search in SEARCHES
        ],
        "matches": {expression: engine.match(expression, "red couch") for expression in EXPRESSIONS},
    }


def pages(engine):
    found = [engine.search(k=3, **search) for search in PAGES]
    return [
        [hits.corrected, hits.total, hits.facets, [[hit.id, hit.highlights] for hit in hits]]
        for hits in found
    ]


if __name__ == "__main__":
    target = Path(sys.argv[1])
    for module in vectors, indexer, tuning:
        module.FEWEST_TO_APPROXIMATE = 50  # So that a tiny engine stores Faiss indexes too.
    rankloom.fit(catalogue(), pairs(), target / "engine", config=SETTINGS).close()
    rated = live(target / "engine")
    with rankloom.Engine.open(target / "engine") as saved:
        text = json.dumps(answers(saved) | {"ratings": rated, "pages": pages(saved)}, ensure_ascii=False)
    (target / "answers.json").write_text(text + "\n", encoding="utf-8")
