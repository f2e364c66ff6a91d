"""What the public key can learn under [access]."""

import shutil

import pytest
import shop
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import rankloom
from rankloom import InputError
from rankloom.server.options import Keys
from rankloom.settings import load_settings
from rankloom.training.refit import refit_engine

KEYS = Keys("public-key-for-the-tests", "admin-key-for-the-tests")
PUBLIC, ADMIN = ({"Authorization": f"Bearer {key}"} for key in (KEYS.public, KEYS.admin))
ACCESS = {"private": ["cost", "supplier", "notes", "tags", "sku"], "where": "(term published:true)"}
FIELDS = {"brand": "category", "supplier": "category", "notes": "text", "tags": "list", "sku": "code"}
WORDS = ["shoe", "shoes", "shoelace", "boot", "boat", "red", "redwood", "trail", "trial", "跑鞋", "跑步"]
SECRETS = ["shoehorn", "boots", "reed", "trails", "northco", "zebra", "跑车"]

phrases = st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(" ".join)
secrets = st.lists(st.sampled_from(WORDS + SECRETS), min_size=1, max_size=4).map(" ".join)
public_parts = st.fixed_dictionaries(
    {"title": phrases, "brand": st.sampled_from(["Acme", "Corvid"]), "price": st.integers(1, 9)}
)
hidden_parts = st.fixed_dictionaries(
    {"title": secrets, "brand": st.sampled_from(["ACME", "Secret"]), "price": st.integers(0, 99)}
)
private_parts = st.fixed_dictionaries(dict.fromkeys(["supplier", "notes", "tags", "sku"], secrets))
typed = st.lists(st.sampled_from([*WORDS, *SECRETS, "shoehron", "zebar", "sho", "nort", "h0"]), max_size=2)


def documents(data, shown):
    parts = [each | {"id": f"p{n}", "published": True} for n, each in enumerate(shown)]
    for n, each in enumerate(data.draw(st.lists(hidden_parts, min_size=1, max_size=8))):
        parts.insert(data.draw(st.integers(0, len(parts))), each | {"id": f"h{n}", "published": False})
    whole = [each | data.draw(private_parts) | {"cost": n % 7} for n, each in enumerate(parts)]
    return [dict(sorted(each.items())) for each in whole]  # Both catalogues have their columns in one order.


def all_answers(client, text):
    page = {"facets": ["brand", "price"], "highlight": ["title"], "explain": True}
    asked = [
        ("/search", {"query": text} | more) for more in ({}, page, {"prefix": True}, {"sort": ["-price"]})
    ]
    asked += [("/suggest", {"query": text}), ("/rank", {"query": text, "hits": ["h0", "p1", "h7", "p0"]})]
    asked += [("/similar", {"id": each}) for each in ("p0", "h0", "h7")]
    asked += [("/search", {"query": text, "where": where}) for where in ("(has notes)", "(term id:h0)")]
    answers = [client.post(path, json=body, headers=PUBLIC).json() for path, body in asked]
    return [each | {"search_id": None} for each in [*answers, client.get("/health").json()]]


@pytest.mark.slow
@settings(max_examples=12, phases=[Phase.generate])  # Shrinking would fit hundreds of engines.
@given(st.lists(public_parts, min_size=2, max_size=10), st.lists(typed, min_size=5, max_size=8), st.data())
def test_engines_that_differ_only_in_secrets_answer_the_public_alike(
    serve, tmp_path_factory, shown, texts, data
):
    clients = []
    for is_added_later in False, True:
        docs, folder = documents(data, shown), tmp_path_factory.mktemp("access") / "shop.engine"
        first = [each for each in docs if each["published"] or not is_added_later]
        with rankloom.fit(first, None, folder, config={"access": ACCESS, "fields": FIELDS}) as engine:
            if is_added_later:
                engine.add([each for each in docs if not each["published"]])
        clients.append(serve(folder, keys=KEYS, logging=False))
    for words in texts:
        first, second = (all_answers(client, " ".join(words)) for client in clients)
        assert first == second


def fit_secretive(folder):
    docs = [
        {"id": "a", "title": "Red shoe", "notes": "Recalled twice", "supplier": "Northco", "published": True},
        {"id": "b", "title": "Blue shoe", "notes": "Fine", "supplier": "Southco", "published": True},
        {"id": "c", "title": "Prototype shoe", "notes": "Fine", "supplier": "Northco", "published": False},
    ]
    docs = [each | {"cost": 5 + n, "tags": "x|y", "sku": f"SK-10{n}"} for n, each in enumerate(docs)]
    config = {"access": ACCESS, "fields": {name: kind for name, kind in FIELDS.items() if name != "brand"}}
    rankloom.fit(docs, None, folder, config=config).close()
    return folder


@pytest.fixture
def secretive(serve, tmp_path):
    return serve(fit_secretive(tmp_path / "shop.engine"), keys=KEYS)


def found(client, key, **body):
    return [hit["id"] for hit in client.post("/search", json=body, headers=key).json()["hits"]]


def test_the_admin_key_sees_and_filters_by_everything(secretive):
    assert found(secretive, PUBLIC, query="shoe") == ["a", "b"]
    assert found(secretive, ADMIN, query="shoe") == ["a", "b", "c"]
    assert found(secretive, ADMIN, query="shoe", where="(term notes:recalled)") == ["a"]
    assert found(secretive, ADMIN, query="", filters={"supplier": "northco"}, sort=["-cost"]) == ["c", "a"]
    assert found(secretive, ADMIN, query="northco") == found(secretive, PUBLIC, query="SK-100") == []
    hit = secretive.post("/search", json={"query": "red"}, headers=PUBLIC).json()["hits"][0]
    assert set(hit["fields"]) - {"id"} == {"title", "published"}
    assert secretive.get("/health").json()["documents"] == 2


@pytest.mark.parametrize(
    "option",
    [
        lambda name: {"where": f"(range {name} :gt 5)"},
        lambda name: {"filters": {name: 5}},
        *(lambda name, key=key: {key: [name]} for key in ("facets", "sort", "highlight", "fields")),
        lambda name: {"group": name},
    ],
)
def test_a_private_field_is_as_one_that_does_not_exist(secretive, option):
    private, unknown = (
        secretive.post("/search", json={"query": "shoe"} | option(name), headers=PUBLIC).json()
        | {"search_id": None}
        for name in ("cost", "cosh")
    )
    assert str(private).replace("cost", "cosh") == str(unknown) and "supplier" not in str(private)


@pytest.mark.parametrize(
    ("access", "cause"),
    [
        ({"private": ["prise"]}, "names `prise`"),
        ({"private": ["title"]}, "is the title"),
        ({"where": "("}, "where"),
    ],
)
def test_a_slip_is_refused(tmp_path, access, cause):
    with pytest.raises(InputError, match=cause):
        rankloom.fit(shop.catalogue(), None, tmp_path / "shop.engine", config={"access": access})


def test_changing_access_trains_nothing(serve, shop_engine, tmp_path, capsys):
    folder = shutil.copytree(shop_engine, tmp_path / "shop.engine")
    client = serve(folder, keys=KEYS)

    def first_fields():
        return client.post("/search", json={"query": "sofa"}, headers=PUBLIC).json()["hits"][0]["fields"]

    with rankloom.Engine.open(folder) as engine:
        before = engine.search("sofa").hits
        assert (
            refit_engine(folder, None, load_settings(shop.QUICK | {"access": {"private": ["price"]}})) is None
        )
        assert "price" not in first_fields()
        assert refit_engine(folder, None, load_settings(shop.QUICK)) is None
        assert "price" in first_fields() and engine.search("sofa").hits == before
    assert "the public key can see price" in capsys.readouterr().err
