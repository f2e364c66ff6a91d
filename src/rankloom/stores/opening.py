"""The one place that tells a folder from a cluster's address."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from rankloom.stores.folder.commit import M
from rankloom.stores.folder.destination import require_engine
from rankloom.stores.folder.journal import JOURNAL, JournalFile
from rankloom.stores.folder.store import FolderStore
from rankloom.stores.journal import Journal
from rankloom.stores.opensearch.address import Address, is_address
from rankloom.stores.opensearch.store import ClusterStore
from rankloom.stores.protocol import Store, without_models


def open_store(engine: str | os.PathLike[str], load_models: Callable[[Path], M]) -> Store[M]:
    if is_address(engine):
        return ClusterStore(Address.parse(engine), load_models)
    return FolderStore(Path(engine), load_models)


@contextmanager
def open_journal(engine: str | os.PathLike[str]) -> Iterator[Journal]:
    """The journal alone, which stays readable whatever has become of the models and the index."""
    if is_address(engine):
        with closing(ClusterStore(Address.parse(engine), without_models)) as store:
            yield store.journal
        return
    if not Path(engine, JOURNAL).is_file():
        require_engine(Path(engine))
    with closing(JournalFile(Path(engine).resolve())) as journal:
        yield journal
