"""The ENGINE argument, opened. The imports wait until a command runs."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rankloom.search.models import Models
    from rankloom.stores.folder.store import FolderStore
    from rankloom.stores.protocol import Store


def any_store(engine: str | Path) -> "closing[Store[Models]]":
    from rankloom.search.models import Models
    from rankloom.stores.opening import open_store

    return closing(open_store(engine, Models.load))


def folder_store(engine: Path) -> "closing[FolderStore[Models]]":
    from rankloom.search.models import Models
    from rankloom.stores.folder.store import FolderStore

    return closing(FolderStore(engine, Models.load))
