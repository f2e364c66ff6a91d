"""One publish's models and statistics: blobs in the cluster, and a local copy that is memory-mapped."""

import io
import json
import os
import secrets
import shutil
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Literal

import numpy as np
import pydantic

from rankloom._errors import InputError
from rankloom._storage import sync
from rankloom.stores.opensearch.connection import ClusterError, Connection
from rankloom.stores.opensearch.head import Token
from rankloom.stores.seals import FileName, Seal, seal, verify

Part = Literal["models", "layout", "statistics"]  # The `IndexMapping` is stored as "layout".
_CHUNK_BYTES = 1 << 19  # In base64, it passes a proxy that limits requests to 1 MB.
_CHUNKS_AT_ONCE = 8
_PUBLICATIONS_CACHED = 3


class Missing(ClusterError):
    """A file that the head names is gone. That is normal if a write or publish has since changed it."""


class Publication(pydantic.BaseModel):
    token: Token  # The documents' index carries it too, which binds that index to these models.
    documents: int
    folder_commit: int = 0  # the published folder's commit counter, or 0 if it was not recorded
    parts: dict[Part, dict[FileName, tuple[str, Seal]]]  # each file's blob


class Files:
    """The index of blobs. Each is written once, a document for each chunk, and named `TOKEN:CHUNKS`."""

    def __init__(self, connection: Connection, index_id: str) -> None:
        self._connection = connection
        self.index = f"{connection.address.name}.files-{index_id}"

    def put(self, source: IO[bytes]) -> str:
        token, count = secrets.token_hex(8), 0
        while chunk := source.read(_CHUNK_BYTES):
            item = f'{{"index":{{"_id":"{token}:{count}"}}}}\n{{"bytes":"{b64encode(chunk).decode()}"}}\n'
            self._connection.bulk(self.index, [item])
            count += 1
        return f"{token}:{count}"

    def chunks(self, blob: str) -> Iterator[bytes]:
        ids = _chunk_ids(blob)
        for start in range(0, len(ids), _CHUNKS_AT_ONCE):
            for found in self._connection.get(self.index, ids[start : start + _CHUNKS_AT_ONCE]):
                if found is None:
                    raise self.missing()
                yield b64decode(found["_source"]["bytes"])

    def discard(self, *blobs: str) -> None:
        """If this fails, they are deleted with the index, after a later publish."""
        items = [f"{json.dumps({'delete': {'_id': each}})}\n" for blob in blobs for each in _chunk_ids(blob)]
        with suppress(ClusterError):
            self._connection.bulk(self.index, items)

    def put_arrays(self, arrays: Mapping[str, np.ndarray]) -> str:
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        content.seek(0)
        return self.put(content)

    def arrays(self, blob: str) -> dict[str, np.ndarray]:
        return dict(np.load(io.BytesIO(b"".join(self.chunks(blob))), allow_pickle=False))

    def get_json(self, name: str) -> dict | None:
        (found,) = self._connection.get(self.index, [name])
        return found and found["_source"]

    def put_json(self, name: str, content: dict) -> None:
        self._connection.write("PUT", f"/{self.index}/_doc/{name}", content)

    def publication(self) -> Publication:
        try:
            return Publication.model_validate(self.get_json("publication"))
        except pydantic.ValidationError:
            raise self.missing() from None

    def publish(
        self, documents: int, folder_commit: int, savers: Mapping[Part, Callable[[Path], None]]
    ) -> None:
        """Store what each saver writes to a new folder. The `Publication` that lists it is written last."""
        parts: dict[Part, dict[str, tuple[str, Seal]]] = {}
        for part, save in savers.items():
            with TemporaryDirectory() as scratch:
                save(folder := Path(scratch, part))
                parts[part] = {}
                for name, sealed in seal(folder).items():
                    with (folder / name).open("rb") as file:
                        parts[part][name] = self.put(file), sealed
        publication = Publication(
            token=secrets.token_hex(8), documents=documents, folder_commit=folder_commit, parts=parts
        )
        # Of two publishers of one engine, the first to get here provides the files.
        item = f'{{"create":{{"_id":"publication"}}}}\n{publication.model_dump_json()}\n'
        self._connection.bulk(self.index, [item], harmless=[409])

    def download(self, publication: Publication, part: Part) -> Path:
        """A checked folder, which every process on this machine shares."""
        cache = _cache() / self._connection.address.name
        folder = cache / publication.token / part
        seals = {name: sealed for name, (_, sealed) in publication.parts[part].items()}
        if folder.is_dir():
            with suppress(InputError):
                verify(folder, seals)
                return folder
            shutil.rmtree(folder, ignore_errors=True)
        try:
            with _drafting(folder) as draft:
                for name, (blob, _) in publication.parts[part].items():
                    (draft / name).parent.mkdir(parents=True, exist_ok=True)
                    with (draft / name).open("wb") as file:
                        file.writelines(self.chunks(blob))
                verify(draft, seals, thoroughly=True)
        except InputError:
            raise self.missing() from None
        except OSError as error:
            if isinstance(error, ClusterError):
                raise
            if not folder.is_dir():  # Otherwise another process was quicker.
                remedy = "Name a writable folder in RANKLOOM_CACHE."
                raise OSError(f"Cannot keep the models in {cache}: {error.strerror}. {remedy}") from None
        with suppress(OSError):
            for old in sorted(cache.iterdir(), key=os.path.getmtime)[:-_PUBLICATIONS_CACHED]:
                shutil.rmtree(old)
        return folder

    def missing(self) -> Missing:
        return Missing(str(self._connection.error(f"has lost a part of {self.index}. Publish again")))


def _chunk_ids(blob: str) -> list[str]:
    token, count = blob.split(":")
    return [f"{token}:{number}" for number in range(int(count))]


def _cache() -> Path:
    """Always a folder of our own, since old ones are removed from it."""
    base = os.environ.get("RANKLOOM_CACHE") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "rankloom", "published")


@contextmanager
def _drafting(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder that becomes `folder` in one step, or else vanishes."""
    folder = folder.resolve()
    draft = folder.with_name(f".{folder.name}.{secrets.token_hex(6)}")
    try:
        draft.mkdir(parents=True)
        yield draft
        sync(draft)
        draft.replace(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
