"""Publish a tiny engine, use it, and save its indexes and answers. Run once for each format version.

    python tests/saved/make_cluster.py http://127.0.0.1:9200 tests/saved/v2-cluster

All its data is simulated. A saved cluster is never made again: it stands for those that users run.
"""

import json
import secrets
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from fastapi.testclient import TestClient
from opensearchpy import OpenSearch, Transport
from typer.testing import CliRunner

import rankloom
from rankloom.cli import app
from rankloom.server.app import create_app

KINDS, COLOURS = {"shoes": "trainers", "sofa": "couch", "lamp": "light"}, ["red", "blue"]
CATALOGUE = [
    {
        "id": f"{colour}-{kind}",
        "title": f"{colour} {kind}",
        "brand": "acme" if shade else "hooli",
        "price": 10.5 + 7 * at + shade,
        "lat": 40.0 + at,
        "lon": 12.5,
        "style": [at + 0.5, shade + 0.5],
    }
    for at, kind in enumerate(KINDS)
    for shade, colour in enumerate(COLOURS)
]
PAIRS = [
    {"query": f"{colour} {synonym} {ending}", "doc_id": f"{colour}-{kind}"}
    for kind, synonym in KINDS.items()
    for colour in COLOURS
    for ending in ("", "sale", "cheap", "new")
]
SETTINGS = {
    "towers": {"dimension": 8, "epochs": 8},
    "ranker": {"trees": 3, "folds": 2},
    "fields": {"brand": "category", "style": "vector"},
}
SEARCHES = [
    {"text": "red couch"},
    {"text": "blue shoe", "stage": "keyword"},
    {"text": "trainers", "stage": "embedding", "where": "(range price :lt 20)"},
]
EXPRESSIONS = [
    "(and (term title:shoes) (not (term brand:acme)))",
    "(near location :lat 41 :lon 12.5 :km 10)",
    "(nn main :k 2)",
    "(nn style :radius 0.05)",
]
_OWN_SETTINGS = "index.uuid", "index.creation_date", "index.provided_name", "index.version.created"


def answers(engine):
    context = {"style": [1.0, 0.2]}
    return {
        "size": len(engine),
        "documents": {doc_id: engine.get(doc_id) for doc_id in ("trail", "red-lamp", "blue-sofa")},
        "searches": [{hit.id: hit.score for hit in engine.search(**search)} for search in SEARCHES],
        "matches": {each: engine.match(each, "red couch", context=context) for each in EXPRESSIONS},
    }


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def use(address):
    with TestClient(create_app(address), base_url="http://127.0.0.1") as client:
        client.post(
            "/documents", json=[{"id": "trail", "title": "Trail shoes", "price": 9}]
        ).raise_for_status()
        client.delete("/documents/red-lamp").raise_for_status()
        page = client.post("/search", json={"query": "red couch", "k": 2}).json()
        clicked = {"doc_id": page["hits"][1]["id"]}
        client.post("/events", json=clicked | {"search_id": page["search_id"]}).raise_for_status()
        client.post("/ratings", json=[clicked | {"query": "red couch", "grade": 2}]).raise_for_status()


def save(node, target):
    """The documents' index keeps no `_source`, so its documents are saved as they were sent."""
    name, sent, perform = f"saved-{secrets.token_hex(3)}", [], Transport.perform_request

    def recording(transport, method, path, params=None, body=None, **options):
        if ".docs-" in path and path.endswith("/_bulk"):
            sent.append(body)
        return perform(transport, method, path, params, body, **options)

    with tempfile.TemporaryDirectory() as scratch, patch.object(Transport, "perform_request", recording):
        rankloom.fit(CATALOGUE, PAIRS, f"{scratch}/engine", config=SETTINGS).close()
        command("cluster", "publish", f"{scratch}/engine", address := f"{node}/{name}")
        use(address)
    with rankloom.Engine.open(address) as engine:
        recorded = answers(engine) | {"log": command("logs", "export", address)}
    target.mkdir()
    client, indexes = OpenSearch(node), {}
    client.indices.refresh(index=f"{name}.*")
    for index, found in sorted(client.indices.get(index=f"{name}.*", flat_settings=True).items()):
        suffix = index.removeprefix(f"{name}.")
        indexes[suffix] = {
            "aliases": {alias.replace(name, "NAME"): each for alias, each in found["aliases"].items()},
            "settings": {key: each for key, each in found["settings"].items() if key not in _OWN_SETTINGS},
            "mappings": found["mappings"],
        }
        items = sent
        if not suffix.startswith("docs-"):
            hits = client.search(index=index, size=100)["hits"]["hits"]
            items = [
                f"{json.dumps({'index': {'_id': hit['_id']}})}\n{json.dumps(hit['_source'])}\n"
                for hit in hits
            ]
        (target / f"{suffix}.ndjson").write_text("".join(items), encoding="utf-8")
    for file, content in ("indexes.json", indexes), ("answers.json", recorded):
        (target / file).write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")
    client.indices.delete(index=f"{name}.*")


def restore(saved, address):
    """Create the saved indexes under the name that `address` ends with."""
    nodes, _, name = address.rpartition("/")
    client = OpenSearch(nodes.split(",")[0], timeout=120)
    for suffix, body in json.loads((saved / "indexes.json").read_text("utf-8")).items():
        aliases = {alias.replace("NAME", name): each for alias, each in body["aliases"].items()}
        client.indices.create(index=f"{name}.{suffix}", body=body | {"aliases": aliases})
        items = (saved / f"{suffix}.ndjson").read_text("utf-8")
        assert not client.bulk(index=f"{name}.{suffix}", body=items, refresh=True)["errors"]
    client.close()


if __name__ == "__main__":
    save(sys.argv[1], Path(sys.argv[2]))
