import openpyxl
import pytest
import shop_exports as exports
from engines import pipeline_of

import rankloom
from rankloom import InputError
from rankloom.catalogue import read_catalogue
from rankloom.settings import load_settings
from rankloom.training.refit import refit_engine


def ids(tmp_path, text, **config):
    (tmp_path / "d.csv").write_text(text, encoding="utf-8")
    return read_catalogue(tmp_path / "d.csv", load_settings(config))[0].text("id").to_list()


@pytest.mark.parametrize(
    "text",
    [
        "SKU,title\na,Hat\nb,Cap\n",
        "title,Handle\nHat,a\nCap,b\n",
        "ean,title,Product ID\n1,Hat,a\n2,Cap,b\n",
        "product_id,sku,title\n1,a,Hat\n1,b,Cap\n",
        "movie_id,title\na,Up\nb,Heat\n",
        "sku,state,title\na,ID,Hat\nb,WA,Cap\n",
        "SKU\nStore ID;12\n\nsku;title;price\na;Hat;1\nb;Cap;2\n",
        "SKU,all\nid,sku,title\na,x,Hat\nb,y,Cap\n",
    ],
)
def test_the_plain_id_is_taken(tmp_path, text):
    assert ids(tmp_path, text) == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "config", "message"),
    [
        (
            "SKU,product_id,title\na,1,Hat\n",
            {},
            r'could be `SKU` or `product_id`.*id = "SKU" under \[columns\]',
        ),
        ("sku,ean,title\na,1,Hat\na,2,Cap\n", {}, "`sku` could be the id, but repeats 'a' on line 3"),
        ("sku,title\na,Hat\n,Cap\n", {}, "`sku` could be the id, but is empty on line 3"),
        ("sku,title,price\na,Hat,1\nb,Cap,2\nShoes Total,,3\nc,Bag,1\n", {}, "line 4: .* totals row"),
        ("sku,title\na,Hat\n", {"columns": {"id": "skew"}}, "no `id` column"),
        ("sku,title\na,Hat\n", {"catalogue": {"id": "skew"}}, r"\[catalogue\] id is `skew`"),
    ],
)
def test_a_doubtful_id_is_refused(tmp_path, text, config, message):
    with pytest.raises(InputError, match=message):
        ids(tmp_path, text, **config)


def test_a_chinese_workbook_fits_and_the_engine_remembers_its_ids(tmp_path, capsys):
    rows, book = exports.chinese(), openpyxl.Workbook()
    for row in ["商品列表"], list(rows[0]), *(list(row.values()) for row in rows):
        book.active.append(row)
    book.save(tmp_path / "d.xlsx")
    with rankloom.fit(tmp_path / "d.xlsx", None, tmp_path / "e") as engine:
        assert "the ids are those in `商品编码`" in capsys.readouterr().err
        assert pipeline_of(tmp_path / "e").models.schema.title == "商品标题"
        assert [engine.search(query)[0].id for query in ("围裙", "001002")] == ["001001", "001002"]
        refit_engine(tmp_path / "e", None, load_settings({}))
        engine.add([rows[0] | {"商品标题": "棉布围裙", "sku": "other"}, {"id": "new", "商品标题": "茶壶"}])
        assert (len(engine), engine.get("001001")["商品标题"]) == (4, "棉布围裙")
