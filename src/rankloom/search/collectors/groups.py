"""Each hit's group, so that an interleaving of two variants shows a product once."""

from rankloom.search.collectors.page import Page
from rankloom.search.stored_texts import stored_texts
from rankloom.written_values import value_key


def groups(page: Page) -> None:
    if page.group is not None:
        texts = stored_texts(page.documents, page.group, page.reader.commit.models.settings)
        named = zip(texts, page.ids, strict=True)
        page.of_page["_groups"] = tuple(hash(value_key(text) or (doc_id,)) for text, doc_id in named)
