"""Each hit's stored fields."""

from rankloom.search.collectors.page import Page
from rankloom.tables import canonical


def stored_fields(page: Page) -> None:
    """An unknown name in `fields` is no error, since `add` may bring any field."""
    if page.request.fields is None:
        page.of_hits["fields"] = page.documents
        return
    models, asked = page.reader.commit.models, set(map(canonical, page.request.fields)) - {"id"}
    documents = page.documents if asked else [{} for _ in page.ids]
    ours = models.settings.our_name
    known = [column for field in models.schema.fields for column in field.columns]
    wanted = {name if name in known else ours(name) for name in asked}
    held = {name: ours(name) for name in set().union(*documents)}
    page.of_hits["fields"] = [
        {name: value for name, value in each.items() if held[name] in wanted} for each in documents
    ]
    unknown = sorted(wanted - {*known, *held.values()})
    page.notices += [f"there is no field `{name}`. The fields: {', '.join(known[:100])}." for name in unknown]
