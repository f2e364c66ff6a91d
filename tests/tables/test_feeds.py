import pytest

from rankloom import InputError
from rankloom.tables import feeds, read_batches, read_table

ITEM = "<item><id>1</id><title>{}</title></item>"
BOMB = "".join(f'<!ENTITY e{at + 1} "{f"&e{at};" * 10}">' for at in range(9))


def read(tmp_path, content, name="feed.xml", encoding=None):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / name, ["id"], encoding)


def test_elements_become_columns(tmp_path):
    table = read(
        tmp_path,
        """
        <?xml version="1.0"?>
        <feed xmlns="http://www.w3.org/2005/Atom" xmlns:g="http://base.google.com/ns/1.0"><id>feed</id>
        <entry><id>tag:1</id><g:id>007</g:id><title>Salt &amp; pepper</title><g:price>15.00 USD</g:price>
          <link rel="alternate" href="https://example.com/1"/><g:size>S</g:size><g:size>M</g:size>
          <summary type="xhtml"><div><p>Fine</p><p>grains</p></div></summary>
          <g:shipping><g:country>US</g:country></g:shipping><g:shipping><g:country>CA</g:country></g:shipping>
        </entry>
        <entry><g:id>8</g:id><title><![CDATA[<b>Mill</b>]]></title><g:size>L</g:size></entry></feed>""",
        "feed.txt",
    )
    first, second = table.frame.to_dicts()
    assert first == {
        "id": "007",
        "entry_id": "tag:1",
        "title": "Salt & pepper",
        "price": "15.00 USD",
        "link": "https://example.com/1",
        "size": ["S", "M"],
        "description": "Fine grains",
        "shipping.country": ["US", "CA"],
    }
    assert (second["title"], second["size"]) == ("<b>Mill</b>", ["L"])
    assert (table.numbers("price")[0], list(table.lines)) == (15, [4, 9])


@pytest.mark.parametrize(
    ("codec", "title", "given"),
    [
        ("utf-8-sig", "Crème", None),
        ("iso-8859-1", "Crème", None),
        ("utf-16", "围裙", None),
        ("gbk", "围裙", "gbk"),
    ],
)
def test_the_declared_encoding_is_followed(tmp_path, codec, title, given):
    text = f'<?xml version="1.0" encoding="{codec.removesuffix("-sig")}"?><rss>{ITEM.format(title)}</rss>'
    assert read(tmp_path, text.encode(codec), encoding=given).text("title")[0] == title


def test_items_come_before_the_file_is_read_to_its_end(tmp_path):
    (tmp_path / "feed.xml").write_text(f"<rss>{ITEM.format('a') * 20_000}<broken")
    assert len(next(read_batches(tmp_path / "feed.xml", ["id"], rows=10))) == 10


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f'<!DOCTYPE r [<!ENTITY e0 "ha">{BOMB}]><r>{ITEM.format("&e9;")}</r>', "declares entities"),
        (f'<!DOCTYPE r [<!ENTITY e SYSTEM "beside.txt">]><r>{ITEM.format("&e;")}</r>', "declares entities"),
        (f'<!DOCTYPE r SYSTEM "beside.dtd"><r>{ITEM.format("&e;")}</r>', "undefined entity"),
        (f"<rss>\n{ITEM.format('Salt & pepper')}</rss>", "line 2: not well-formed XML.*&amp;"),
        (f"<rss>{ITEM.format('a')}", "Check that the file is whole"),
        ("<a>" * 65, "deeper than the limit of 64"),
        ("<rss><item>" + "<a/>" * 50_000, "limit of 50,000 elements"),
        (f"<rss><{'a' * 201}/></rss>", "limit of 200 characters"),
        ("<urlset><url/></urlset>", "has no items"),
        ('<?xml version="1.0" encoding="gbk"?><rss/>', "--encoding"),
        ('<?xml version="1.0" encoding="nothing"?><rss/>', "--encoding"),
        ("", "not well-formed"),
    ],
    ids=range(12),
)
def test_bad_xml_is_refused(tmp_path, content, message):
    (tmp_path / "beside.txt").write_text("secret")
    (tmp_path / "beside.dtd").write_text('<!ENTITY e "secret">')
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("start", ["<item><title>", "<!--", '<item a="'])
def test_an_endless_item_is_refused(tmp_path, start):
    with pytest.raises(InputError, match="over the limit of 16,777,216 bytes"):
        read(tmp_path, f"<rss>{start}{'a' * (feeds.MAX_ITEM_BYTES + 2**20)}")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "feed.xml").open("wb") as file:
        file.truncate(feeds.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="Split it"):
        read_table(tmp_path / "feed.xml", ["id"])
