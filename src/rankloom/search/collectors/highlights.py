"""The fields that `highlight` names, in pieces, with the query's words marked."""

from rankloom._errors import InputError
from rankloom.search.collectors.page import Page
from rankloom.search.marking import Marker
from rankloom.search.models import Models
from rankloom.search.stored_texts import stored_texts
from rankloom.tables import canonical
from rankloom.tables.schema import WORDED, Field

MOST_FIELDS = 20
_FIELDS_LISTED = 100


def highlights(page: Page) -> None:
    if not (names := page.request.highlight):
        return
    if len(names) > MOST_FIELDS:
        raise InputError(f"`highlight` names {len(names):,} fields; the limit is {MOST_FIELDS}.")
    models = page.reader.commit.models
    fields = {name: _worded_field(name, models) for name in names}
    words = page.tiers[0].batch.queries.words
    marker = Marker(words[0] if words else (), models.analyzer)
    page.of_hits["highlights"] = by_hit = [dict[str, object]() for _ in page.ids]
    for name, field in fields.items():
        for own, text in zip(by_hit, stored_texts(page.documents, field, models.settings), strict=True):
            own[name] = marker.pieces(text)


def _worded_field(name: str, models: Models) -> Field:
    fields, settings = models.schema.by_name, models.settings
    field = fields.get(canonical(name)) or fields.get(settings.our_name(name))
    if field is not None and field.kind in WORDED:
        return field
    worded = [settings.columns.get(each.name, each.name) for each in fields.values() if each.kind in WORDED]
    cause = f"There is no field `{name[:80]}`" if field is None else f"`{name}` is a {field.kind} field"
    raise InputError(f"{cause}. `highlight` takes the searched fields: {', '.join(worded[:_FIELDS_LISTED])}.")
