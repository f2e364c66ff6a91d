import gzip
import re
import shutil

import polars as pl
import pytest
import shop_exports as exports
from engines import engine_and_store
from fastapi.testclient import TestClient

import rankloom
from rankloom import InputError
from rankloom.catalogue import read_catalogue
from rankloom.settings import load_settings
from rankloom.training.refit import refit_engine

pytestmark = pytest.mark.slow

SHOPIFY_IDS = ["AP-100", "AP-101", "AP-102", "MG-200", "TH-300", "TH-301"]
GOOGLE_IDS = ["AP-100", "AP-101", "AP-102", "MG-200"]
# The ids, those that are hidden, the product field, and the price.
SHOPS = {
    "shopify.csv": (SHOPIFY_IDS, ["TH-300", "TH-301"], "handle", "variant_price"),
    "shopify_current.csv": (SHOPIFY_IDS, ["TH-300", "TH-301"], "url_handle", "price"),
    "woocommerce.csv": (["20", "21", "22", "11", "13", "23"], ["13", "23"], "parent", "regular_price"),
    "magento.csv": ([*GOOGLE_IDS, "TH-300", "SP-1"], ["TH-300", "SP-1"], "parent_sku", "price"),
    **dict.fromkeys(["google.tsv", "google.xml", "google.atom"], (GOOGLE_IDS, [], "item_group_id", "price")),
}
EVERYTHING = "(not (term id:none))"


@pytest.fixture(scope="module", params=SHOPS)
def fitted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    path = exports.write(folder / request.param, exports.EXPORTS[request.param]())
    with rankloom.fit(path, None, folder / "e") as engine:
        yield path, engine


def documents(engine):
    return {each: engine.get(each) for each in engine.match(EVERYTHING)}


def read(rows, **config):
    table, settings = read_catalogue(rows, load_settings(config))
    return {row["id"]: row for row in table.frame.to_dicts()}, settings


def test_a_variant_is_found_by_its_option_and_its_sku_with_its_products_fields(fitted):
    path, engine = fitted
    ids, _, product, price = SHOPS[path.name]
    assert sorted(documents(engine)) == sorted(ids)
    for query in "plum apron", "AP-102":
        best = engine.search(query)[0]
        assert best.id == ids[2]
        assert next(v for k, v in best.fields.items() if k.lower() in ("title", "name")).startswith(
            "Linen Apron"
        )
    assert {hit.id for hit in engine.search("garden")} == set(ids[:3])
    named = "linen-apron" if "shopify" in path.name else "AP"
    assert engine.match(f"(term {product}:{named})") == ids[:3]
    assert engine.match("(and (term color:moss) (term size:l))") == [ids[1]]
    assert engine.match(f"(range {price} :gt 35 :lt 37)") == [ids[1]]


def test_settings_and_pictures_are_not_words(fitted):
    for word in "jpg", "taxable", "manual", "deny", "active", "visible", "variation", "false", "strong":
        assert not fitted[1].search(word, stage="keyword"), word


@pytest.mark.parametrize("name", ["shopify.csv", "woocommerce.csv", "magento.csv"])
def test_the_printed_filter_keeps_drafts_from_shoppers(name, tmp_path, capsys):
    ids, hidden, *_ = SHOPS[name]
    with rankloom.fit(exports.EXPORTS[name](), None, tmp_path / "e") as engine:
        where = re.search(r"2 document\(s\) are drafts.*--where '(.*)'", capsys.readouterr().err)[1]
        engine.add([{"id": "plain", "title": "Wool sock", "name": "Wool sock"}])
        assert set(engine.match(where)) == {"plain", *ids} - set(hidden)
        assert [hit.id for hit in engine.search("wool", where=where)] == ["plain"]


def test_the_same_export_or_its_documents_change_nothing_even_after_a_refit(fitted, tmp_path, capsys):
    path, original = fitted
    before, folder = documents(original), shutil.copytree(path.parent / "e", tmp_path / "e")
    with engine_and_store(folder) as (engine, store):
        models = store.latest().models
        for settings in None, load_settings({"text": {"language": "english"}}):
            refit_engine(folder, None, settings)
            assert documents(engine) == before
            refitted = store.latest().models
            assert refitted.settings.catalogue == models.settings.catalogue
            assert set(refitted.schema.fields) <= set(models.schema.fields)
            for given in path, [{"id": each, **fields} for each, fields in before.items()]:
                assert engine.add(given) == len(before)
                assert documents(engine) == before
    assert "new fields" not in capsys.readouterr().err


def test_the_server_takes_an_exports_rows(tmp_path):
    from rankloom.server.app import create_app

    rows = exports.shopify()
    rankloom.fit(rows[4:], None, tmp_path / "e").close()
    with TestClient(create_app(tmp_path / "e"), base_url="http://127.0.0.1") as client:
        filled = [{name: value for name, value in row.items() if value} for row in rows[:4]]
        assert client.post("/documents", json=filled).json() == {"added": 3}
        assert client.get("/documents/AP-102").json()["fields"]["Title"] == "Linen Apron"


def test_shopifys_other_headers_fill_the_same_fields(tmp_path):
    with rankloom.fit(exports.shopify(), None, tmp_path / "e") as engine:
        engine.add(exports.shopify(current=True))
        assert len(engine) == 6
        assert engine.match("(and (term handle:linen-apron) (range variant_price :gt 35))") == ["AP-101"]
        assert engine.get("AP-102")["Body (HTML)"] == exports.APRON


def test_shopifys_variants_share_pictures_but_not_what_is_their_own():
    rows, _ = read(exports.shopify())
    pictures = [f"{exports.CDN}/{name}.jpg" for name in ("front", "back", "pocket")]
    assert rows["AP-102"]["image_src"] == rows["AP-100"]["image_src"] == pictures
    assert rows["AP-100"]["variant_barcode"] == "0012345678905"
    assert not rows["AP-102"]["variant_barcode"] and not rows["AP-102"]["variant_compare_at_price"]
    assert (rows["TH-301"]["size"], rows["TH-301"]["color"], rows["MG-200"]["size"]) == ("L", None, None)
    assert read(exports.shopify()[::-1])[0]["AP-102"]["color"] == "Plum"


@pytest.mark.parametrize("sku", ["", "AP-100"])
def test_without_a_sku_for_each_variant_ids_are_paths_and_stay_so(sku, tmp_path):
    rows = exports.shopify()
    rows[1]["Variant SKU"] = sku
    paths = ["linen-apron/Moss/S", "linen-apron/Moss/L", "linen-apron/Plum/S", "stoneware-mug"]
    with rankloom.fit(rows[:5], None, tmp_path / "e") as engine:
        assert list(documents(engine)) == paths
        engine.add(exports.shopify()[:5])
        assert list(documents(engine)) == paths
        assert engine.search("AP-101")[0].id == paths[1]


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"catalogue": {"id": "Variant SKU"}}, ["AP-100", "linen-apron/Moss/L", "AP-102"]),
        ({"columns": {"id": "Variant SKU"}}, ["AP-100", "linen-apron/Moss/L", "AP-102"]),
        ({"catalogue": {"id": "Handle"}}, ["linen-apron/Moss/S", "linen-apron/Moss/L", "linen-apron/Plum/S"]),
        ({"columns": {"id": "Handle"}}, ["linen-apron/Moss/S", "linen-apron/Moss/L", "linen-apron/Plum/S"]),
    ],
)
def test_settings_choose_shopifys_ids(config, expected, tmp_path):
    rows = exports.shopify()[:4]
    rows[1]["Variant SKU"] = ""
    with rankloom.fit(rows, None, tmp_path / "e", config=config) as engine:
        before = documents(engine)
        assert list(before) == expected
        refit_engine(tmp_path / "e", None)
        engine.add(rows)
        assert documents(engine) == before


def test_an_option_never_replaces_a_column():
    rows = exports.shopify()[:3]
    rows[0] |= {"Option1 Name": "Title", "Option2 Name": "ID"}
    row = read(rows)[0]["AP-102"]
    assert (row["title"], row["option_title"], row["option_id"]) == ("Linen Apron", "Plum", "S")


def test_a_shopify_variant_without_its_product_is_refused():
    with pytest.raises(InputError, match="row 1: no row of 'linen-apron' has a title"):
        read(exports.shopify()[1:])


def test_woocommerces_notation():
    rows, _ = read(exports.woocommerce())
    assert rows["11"]["color"] == ["Black, speckled", "White"]
    plum = rows["22"]
    assert plum["size"] == ["S", "L"]  # A variation without a size comes in any.
    assert plum["description"] == f"{exports.APRON}\nDyed with\nelderberries."
    assert (plum["categories"], plum["stock"], plum["in_stock?"]) == (["Home > Kitchen", "Sale"], "9", "1")
    assert (rows["23"]["parent"], rows["23"]["description"]) == ("id:12", exports.THROW)


def test_an_export_that_went_through_a_spreadsheet_reads_the_same():
    rows = exports.woocommerce()
    rows[0]["Name"] = "Linen\xa0Apron"
    rows[2] |= {"ID": "12.0", "Published": "-1.0"}
    rows, _ = read([{name.replace("(s)", "（s）"): value for name, value in row.items()} for row in rows])
    assert (rows["22"]["name"], rows["22"]["color"]) == ("Linen Apron - Plum", ["Plum"])
    assert rows["23"]["hidden"]


def test_woocommerces_skus_may_be_the_ids():
    rows = [row for row in exports.woocommerce() if row["SKU"]]
    expected = ["MG-200", "SP-1", "AP-100", "AP-101", "AP-102"]
    assert list(read(rows, columns={"id": "SKU", "number": "ID"})[0]) == expected
    assert list(read([row | {"ID": ""} for row in rows])[0]) == expected


def test_magentos_notation(capsys):
    rows, settings = read(exports.magento())
    plum, mug = rows["AP-102"], rows["MG-200"]
    assert (plum["name"], plum["color"], plum["care"]) == (
        "Linen Apron - AP-102",
        "Plum",
        "Wash cold, dry flat",
    )
    assert plum["categories"] == ["Default Category > Home > Kitchen", "Default Category > Sale"]
    assert mug["categories"] == ["Default Category > Home > Cups/Mugs"]
    assert (mug["material"], mug["care"]) == ("Clay|Glaze", "Rinse,heat=no")
    assert settings.fields["created_at"] == "stored" and "day_first" in capsys.readouterr().err
    assert "created_at" not in read(exports.magento(), tables={"day_first": False})[1].fields


@pytest.mark.parametrize("rows", [exports.woocommerce()[4:], exports.magento()[:2]])
def test_variants_without_their_product_are_pointed_out(rows, capsys):
    assert len(read(rows)[0]) == len(rows)
    assert re.search(r"row 1: .*inherits nothing", capsys.readouterr().err)


@pytest.mark.parametrize("name", ["shopify.csv", "woocommerce.csv", "magento.csv"])
def test_typed_cells_give_the_same_documents(name, tmp_path):
    frame = pl.read_csv(exports.write(tmp_path / name, exports.EXPORTS[name]()))
    ids, hidden, *_ = SHOPS[name]
    with rankloom.fit(frame, None, tmp_path / "e") as engine:
        assert (set(documents(engine)), engine.match("(term hidden:true)")) == (set(ids), hidden)


def test_rare_attributes_reach_their_own_documents():
    rows = [
        {
            "sku": f"s{at}",
            "name": "Part",
            "product_online": "1",
            "additional_attributes": f"key{at % 100}=v{at}",
        }
        for at in range(200)
    ]
    rows.insert(1, {"sku": "s0", "store_view_code": "de", "additional_attributes": "key7=Teil"})
    found = {each: {k: v for k, v in row.items() if "key" in k and v} for each, row in read(rows)[0].items()}
    assert found == {f"s{at}": {f"key{at % 100}": f"v{at}"} for at in range(200)}


def test_a_gzipped_feed_has_prices_and_a_currency(tmp_path):
    (tmp_path / "feed.xml.gz").write_bytes(gzip.compress(exports.feed(exports.google()).encode()))
    with rankloom.fit(tmp_path / "feed.xml.gz", None, tmp_path / "e") as engine:
        mug = engine.get("MG-200")
        assert (mug["price"], mug["sale_price"], mug["currency"]) == (18, 15, "CAD")


def test_labels_name_variants(tmp_path, capsys):
    labels = [{"query": "purple apron", "doc_id": "AP-102"}, {"query": "cup", "doc_id": "MG-200"}]
    rankloom.fit(exports.shopify(), labels, tmp_path / "e", config={"towers": {"enabled": False}}).close()
    assert "2 distinct searches, 2 positives" in capsys.readouterr().err


@pytest.mark.parametrize(
    "rows",
    [
        [{"id": "1", "title": "Pan", "handle": "oak"}, {"id": "2", "title": "", "handle": "oak"}],
        [
            {"id": "1", "type": "a", "name": "Root", "parent": ""},
            {"id": "2", "type": "", "name": "", "parent": "1"},
        ],
        [row | {"id": str(at)} for at, row in enumerate(exports.shopify())],
    ],
)
def test_a_table_with_ids_of_its_own_is_read_as_it_is(rows):
    table, settings = read_catalogue(rows, load_settings({}))
    assert table.frame.rows() == [tuple(row.values()) for row in rows]
    assert settings == load_settings({})


def test_settings_override_the_guesses():
    assert len(read(exports.woocommerce(), catalogue={"platform": "none"})[0]) == 8
    config = {"catalogue": {"product": "Vendor"}, "fields": {"Status": "category"}, "text": {"title": "Tags"}}
    settings = read(exports.shopify(), **config)[1]
    assert (settings.catalogue.product, settings.fields["status"], settings.text.title) == (
        "vendor",
        "category",
        "Tags",
    )
    with pytest.raises(InputError, match=r"\[catalogue\] product is `style`, but"):
        read(exports.shopify(), catalogue={"product": "style"})


def test_a_product_field_that_is_still_empty_outlasts_a_refit(tmp_path):
    rows = exports.woocommerce()
    with rankloom.fit([rows[1]], None, tmp_path / "e") as engine:
        refit_engine(tmp_path / "e", None)
        engine.add(rows)
        assert engine.match("(term parent:AP)") == ["20", "21", "22"]
        with pytest.raises(InputError, match="no document has that field"):
            refit_engine(tmp_path / "e", None, load_settings({"catalogue": {"product": "style"}}))


@pytest.mark.parametrize("fitted", ["shopify.csv"], indirect=True)
def test_an_update_names_variants_by_sku_and_hidden_follows_the_status(fitted, tmp_path):
    with rankloom.Engine.open(shutil.copytree(fitted[0].parent / "e", tmp_path / "e")) as engine:
        before = engine.get("AP-101")
        (tmp_path / "prices.csv").write_text("Variant SKU,Variant Price,Status\nAP-101,5.50,draft\n")
        engine.update(tmp_path / "prices.csv")
        assert engine.get("AP-101") == before | {"Variant Price": 5.5, "Status": "draft", "hidden": True}
        engine.update([{"id": "AP-101", "status": "active"}])
        assert engine.get("AP-101") == before | {"Variant Price": 5.5}
