"""What a refit starts from: the engine's own documents, and settings that fit them."""

from dataclasses import replace
from pathlib import Path

from rankloom._console import notice
from rankloom._errors import InputError, require_extra
from rankloom.catalogue import with_default_kinds
from rankloom.index.indexer import PRETRAINED
from rankloom.search.models import Models
from rankloom.settings import Settings
from rankloom.stores.folder.commit import FolderCommit
from rankloom.stores.folder.store import FolderStore
from rankloom.tables import Table, canonical
from rankloom.tables.schema import check_values, column_groups, infer_field, kept_kinds
from rankloom.tables.stored import without_unusable_values
from rankloom.training.fit import usable_settings


def with_documents(commit: FolderCommit[Models], folder: Path) -> FolderCommit[Models]:
    if not len(commit.snapshot):
        raise InputError(f"{folder} holds no documents. Add some before a refit.")
    return commit


def documents_and_settings(
    store: FolderStore[Models], settings: Settings | None
) -> tuple[FolderCommit[Models], Table, Settings]:
    """The commit to start from, its documents, and the settings that the new models will remember."""
    with store.reading() as reader:
        old = with_documents(reader.commit, store.folder).models
        settings = _with_old_renames(settings or old.requested or old.settings, old)
        settings = settings.with_conventions(old.settings.conventions)
        table = replace(old, settings=settings).stored_table(reader.documents())
    table, settings = _with_old_catalogue(table, settings, old)
    settings = with_default_kinds(table, _carried_over(settings, old, table), {})
    return reader.commit, *_without_unusable_fields(table, settings)


def with_own_pretrained(settings: Settings, folder: Path, since: FolderCommit[Models]) -> Settings:
    """The engine's copy of the encoder, since the folder or hub that it came from may be out of reach."""
    if since.models.pretrained is None or settings.pretrained.model != since.models.settings.pretrained.model:
        return settings
    return settings.but(
        pretrained=settings.pretrained.but(model=str(folder / since.manifest.models / PRETRAINED))
    )


def training_settings(
    requested: Settings, folder: Path, since: FolderCommit[Models], encoding: str | None
) -> Settings:
    """Those under which labels are read and learned from."""
    if since.models.towers and requested.towers.enabled:  # A fit goes on without them, but has none to lose.
        require_extra("torch", "train", "Training this engine's towers again")
    return usable_settings(with_own_pretrained(requested, folder, since).with_encoding(encoding))


def _with_old_catalogue(table: Table, settings: Settings, old: Models) -> tuple[Table, Settings]:
    """Later exports must get the ids that the stored documents have, so what the fit guessed stays."""
    catalogue = old.settings.catalogue.but(**settings.catalogue.model_dump(exclude_none=True))
    if (product := catalogue.product) and product not in table.columns:
        if product != old.settings.catalogue.product:
            raise InputError(f"[catalogue] product is `{product}`, but no document has that field.")
        table = table.select([*table.columns, product])  # for the variants that may yet be added
        table = replace(table, spellings=table.spellings | {product: product})
    return table, settings.but(catalogue=catalogue)


def _without_unusable_fields(table: Table, settings: Settings) -> tuple[Table, Settings]:
    """An `add` stores new fields unchecked, and none of them may stop a refit."""
    kinds, skipped = dict(settings.fields), set[str]()
    title = canonical(settings.text.title or "")
    for group in column_groups([name for name in table.columns if name not in ("id", title)], kinds):
        if kinds.get(group[0]) == "location":
            continue  # a fault of the settings, which the fit reports
        try:
            field = infer_field(table, group, kinds)
            if field.kind == "number":
                table = without_unusable_values(table, [field])
            check_values(table, [field], allow_strays=True)
        except InputError as error:
            notice(f"{error} This refit skips {' and '.join(f'`{name}`' for name in group)}.")
            skipped.update(group)
            continue
        if field.kind == "vector" and not field.dimension:  # No document has one any more.
            skipped.update(group)
        elif field.kind in ("number", "date"):  # Inferring these again would repeat their notices.
            kinds[field.name] = field.kind
    return (
        table.select([name for name in table.columns if name not in skipped]),
        settings.but(fields={name: kind for name, kind in kinds.items() if name not in skipped}),
    )


def _with_old_renames(settings: Settings, old: Models) -> Settings:
    """Documents are stored under the user's names, so new settings still need the way from those to ours."""
    stored = old.schema.columns
    taken = {canonical(theirs) for ours, theirs in settings.columns.items() if ours != "doc_id"}
    renames = old.settings.columns.items()
    kept = {ours: theirs for ours, theirs in renames if ours in stored and canonical(theirs) not in taken}
    return settings.but(columns=kept | settings.columns)


def _carried_over(settings: Settings, old: Models, table: Table) -> Settings:
    """Known fields keep their kinds unless the settings say otherwise, so that expressions keep working."""
    fields = kept_kinds(old.schema, table)
    absent = {field.name for field in old.schema.fields} - set(table.columns)
    fields |= {name: kind for name, kind in settings.fields.items() if name not in absent}
    title = settings.text.title or old.schema.title
    text = settings.text.but(title=None if title in absent else title)
    pretrained = settings.pretrained if settings.pretrained.model else old.settings.pretrained
    return settings.but(fields=fields, text=text, pretrained=pretrained)
