"""The kinds of columns that a platform or the settings settle, where their values could not show them."""

from collections.abc import Mapping

from rankloom._console import notice
from rankloom._errors import InputError
from rankloom.catalogue.export import Export
from rankloom.catalogue.platforms import MARKETPLACE_TITLES, PLATFORMS
from rankloom.settings import Settings
from rankloom.tables import Table
from rankloom.tables.schema import Kind


def with_default_kinds(table: Table, settings: Settings, options: Mapping[str, Kind | None]) -> Settings:
    """Adds to `[fields]` and `[text] title` what they leave open."""
    kinds: dict[str, Kind] = {name: kind for name, kind in options.items() if kind}
    title = settings.text.title
    if platform := PLATFORMS.get(settings.catalogue.platform or ""):
        export = Export(table, platform)
        kinds |= dict.fromkeys(export.columns(platform.lists), "list")
        kinds |= dict.fromkeys(export.columns(platform.paths), "path")
        kinds |= dict.fromkeys(export.columns([platform.sku]), "code")
        stored = [name for name in export.matching(platform.stored) if not options.get(name)]
        dates = (name for name in export.matching(platform.local_dates) if name not in settings.fields)
        kinds |= dict.fromkeys([*stored, *_ambiguous_dates(table, list(dates))], "stored")
        title = title or export.column(platform.title)
    elif settings.catalogue.id:
        title = title or next((name for name in MARKETPLACE_TITLES if name in table.columns), None)
    kinds |= {name: "code" for name in (settings.catalogue.id, settings.catalogue.product) if name}
    kinds = {
        name: kind for name, kind in kinds.items() if name in table.columns and name not in ("id", title)
    }
    return settings.but(fields=kinds | settings.fields, text=settings.text.but(title=title))


def _ambiguous_dates(table: Table, names: list[str]) -> list[str]:
    """Nobody chose how an export writes its dates, so they must not stop a fit."""
    ambiguous = []
    for name in names:
        try:
            table.lenient_dates(name)
        except InputError as doubt:
            notice(f"{doubt} Until then the column is only stored.")
            ambiguous.append(name)
    return ambiguous
