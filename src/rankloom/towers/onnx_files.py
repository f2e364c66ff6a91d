"""An ONNX graph and the files of weights that it refers to, which ONNX calls external data."""

import posixpath
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from rankloom._errors import InputError


def weight_files(graph: Path) -> list[str]:
    """Their paths from the graph's folder."""
    return sorted({posixpath.normpath(entry.value) for entry in _locations(_read(graph))})


def copy_graph(source: Path, target: Path) -> None:
    """The copied weights are named after `target`, since an engine allows only plain file names."""
    model = _read(source)
    copies: dict[str, str] = {}
    for entry in _locations(model):
        if entry.value not in copies:
            copies[entry.value] = f"{target.name}_data{len(copies)}"
            shutil.copyfile(source.parent / entry.value, target.with_name(copies[entry.value]))
        entry.value = copies[entry.value]
    target.write_bytes(model.SerializeToString())


def _read(graph: Path) -> onnx.ModelProto:
    try:
        return onnx.load(graph, load_external_data=False)
    except DecodeError:
        raise InputError(f"{graph} is not an ONNX file. Download or export it again.") from None


def _locations(message: Message) -> Iterator[Any]:
    """The entry that names the file of each external tensor, however deep in the graph."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _locations(child)
