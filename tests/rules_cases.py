"""What synonyms and rules must do, in any store."""

import pytest

from rankloom import InputError
from rankloom.stores.rules import RulesChanged

TITLES = {
    "sofa": "Three seat sofa in grey velvet", "sofa2": "Corner sofa, red", "sofa3": "Sofa bed",
    "couch": "Red couch", "coach": "Toy coach", "pram": "Red pram", "carriage": "Red baby carriage",
    "blue": "Blue baby carriage", "clock": "Carriage clock for a baby", "laptop": "Laptop",
    "notebook": "Notebook computer", "paper": "Paper notebook",
    "tomato": "新鲜西红柿", "persimmon": "西安红色柿子", "ketchup": "番茄酱",
}  # fmt: skip
DOCS = [
    {"id": key, "title": title, "brand": "other", "model": key, "price": 5} for key, title in TITLES.items()
]
DOCS += [
    {"id": f"s{n}", "title": f"Trail shoes {'x' * (n % 3 + 1)}", "brand": ["acme", "corvid", "elm"][n % 3]}
    | {"model": f"m{n // 2}", "price": 1000 - n}
    for n in range(300)
]
CONFIG = {"fields": {"brand": "category", "model": "category"}}
SYNONYMS = [["couch", "sofa", "settee"], ["pram", "baby carriage"], ["番茄", "西红柿"]]
SYNONYMS += [{"from": "laptop", "to": ["notebook computer"]}]


def ids(engine, text, k=10, **options):
    return [hit.id for hit in engine.search(text, k, **options)]


def paged(engine, text, size, count, **options):
    return [
        each for offset in range(0, count, size) for each in ids(engine, text, size, offset=offset, **options)
    ]


def synonyms(engine):
    engine.set_rules({"synonyms": SYNONYMS})
    assert ids(engine, "sofa")[-1] == "couch" == ids(engine, "couch")[0]
    assert set(ids(engine, "red sofa")[:2]) == {"sofa2", "couch"}
    assert set(ids(engine, "settees")) == set(ids(engine, "soffa")) == {"sofa", "sofa2", "sofa3", "couch"}
    assert engine.search("settee").corrected is None
    for matching in "broad", "close":
        assert ids(engine, "pram", matching=matching) == ["pram", "carriage", "blue"]
        assert ids(engine, "red baby carriage", matching=matching)[:2] == ["carriage", "pram"]
        assert ids(engine, "laptop", matching=matching) == ["laptop", "notebook"]
        assert ids(engine, "番茄", matching=matching) == ["ketchup", "tomato"]
    assert ids(engine, "西红柿", matching="close")[:1] == ["tomato"] and "ketchup" in ids(engine, "西红柿")
    assert "laptop" not in ids(engine, "notebook computer")
    assert ids(engine, "pram", where="(term id:blue)") == ["blue"]
    hits = engine.search("pram", highlight=["title"], explain=True)
    assert [each["text"] for each in hits[1].highlights["title"] if each["match"]] == ["baby", "carriage"]
    assert "baby carriage (a synonym)" in hits.plan[0]


def pins(engine):
    pinned = ["s250", "sofa", "s7", "s100", "s0"]
    engine.set_rules({"rules": [{"query": "trail shoe", "pin": [*pinned, "deleted"], "name": "sale"}]})
    for options in {}, {"matching": "close"}:
        found = paged(engine, "Trail  Shoes", 3, 12, **options)
        assert found[:5] == pinned and len(set(found)) == 12
    assert len(set(paged(engine, "trail shoes", 101, 303, matching="close"))) == 301
    assert ids(engine, "trial shoes")[0] == "s250" != ids(engine, "shoes")[0]
    assert ids(engine, "trail shoes", 3, filters={"brand": "corvid"}) == ["s250", "s7", "s100"]
    assert ids(engine, "trail shoes", 1, where="(term brand:acme)") == ["s0"]
    hits = engine.search("trail shoes", 2, sort=["-price"])
    assert ([hit.id for hit in hits], hits.total) == (["s0", "s1"], 301)
    assert "s251" in ids(engine, "trail shoes", 300, filters={"brand": "elm"}, group="model")
    hits = engine.search("trail shoes", 6, explain=True)
    assert [hit.explanation.get("rules") for hit in hits] == [["rule 1 (sale) pins it"]] * 5 + [None]
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert hits._sources[0] == ("pinned",)


def hiding(engine):
    engine.set_rules(
        {"rules": [{"query": "shoes", "hide": "(term brand:acme)", "pin": "s0"}, {"hide": ["laptop"]}]}
    )
    hits = engine.search("shoes", 300, facets=["brand"])
    assert hits.total == len(hits) == 200 and len(hits.facets["brand"]["values"]) == 2
    assert engine.search("trail", matching="close").total == 300
    assert ids(engine, "laptop") == ids(engine, "lapotp") == engine.suggest("lapt") == []
    assert engine.search("", matching="close").total == len(engine) - 1


def boosting_and_burying(engine):
    engine.set_rules(
        {"rules": [{"boost": "(term brand:elm)"}, {"bury": "(or (term brand:acme) (term id:s2))"}]}
    )
    brands = {doc["id"]: doc["brand"][0] for doc in DOCS} | {"s2": "a"}
    for text, options in (
        ("shoes", {}),
        ("shoes", {"matching": "close"}),
        ("", {"where": "(range price :gt 9)", "filters": {}}),
    ):
        found = paged(engine, text, 60, 300, **options)
        assert "".join(map(brands.get, found)) == "e" * 99 + "c" * 100 + "a" * 101 and len(set(found)) == 300
    assert ids(engine, "sofa bed shoes")[0] == "sofa3"
    assert ids(engine, "s3")[0] == "s3" and ids(engine, "shoes", 1, sort=["-price"]) == ["s0"]
    explained = [engine.search("shoes", 1, offset=at, explain=True)[0].explanation for at in (0, 100, 299)]
    assert [each.get("rules") for each in explained] == [["rule 1 boosts it"], None, ["rule 2 buries it"]]


def changing(engine):
    from rankloom.engine.rules import set_rules

    rules = {"synonyms": SYNONYMS, "rules": [{"query": "sofa", "pin": ["clock"]}]}
    engine.set_rules(rules)
    with pytest.raises(InputError, match="`bury` of rule 2"):
        engine.set_rules({"rules": [{"hide": ["clock"]}, {"bury": "(term stok:none)"}]})
    with pytest.raises(RulesChanged):
        set_rules(engine._store, {}, "an older tag")
    engine.add([{"id": "new", "title": "Green settee"}])
    assert engine.rules == rules and ids(engine, "sofa")[0] == "clock" and "new" in ids(engine, "sofa")
    engine.delete(["new"])


CASES = [synonyms, pins, hiding, boosting_and_burying, changing]
