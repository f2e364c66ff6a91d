"""The field that a request's option names."""

from collections.abc import Callable

from rankloom._errors import InputError
from rankloom.query.expressions import listed_fields
from rankloom.search.models import Models
from rankloom.tables import canonical
from rankloom.tables.schema import Field
from rankloom.written_values import ID

_SHOWN = 60  # characters of a caller's text in a message


def named_field(
    name: str,
    models: Models,
    option: str,
    suits: Callable[[Field], bool] = lambda field: True,
    hint: str = "",
) -> Field:
    """By our name or the user's own, in any letter case. `hint` says which kinds `option` takes."""
    fields = models.schema.by_name
    field = fields.get(name)
    if field is None:
        known = {"id": ID, **fields}
        field = known.get(canonical(name)) or known.get(models.settings.our_name(name))
    if field and suits(field):
        return field
    cause = (
        f"`{field.name}` is a {field.kind} field. {hint}" if field else f"there is no field {shown(name)}."
    )
    usable = [each.name for each in (ID, *fields.values()) if suits(each)]
    raise InputError(f"In `{option}`, {cause} The fields that it takes: {listed_fields(usable)}.")


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}…"
