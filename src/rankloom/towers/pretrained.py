"""A sentence encoder from Hugging Face or a folder, run by ONNX Runtime."""

import glob
import json
import posixpath
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rankloom._arrays import unit_rows
from rankloom._errors import InputError, require_extra
from rankloom.towers import model_config
from rankloom.towers.inputs import Side

_GRAPHS = ["onnx/model.onnx", "model.onnx"]
_WEIGHTS = "model.safetensors"
_SAVED_OPTIONS = "rankloom.json"
_TOKENS_PER_BATCH = 2048
_TEXTS_SORTED_AT_ONCE = 4096
_CHARACTERS_PER_TOKEN = 16  # No more text than this is worth tokenising.


class PretrainedEncoder:
    """Follows the model's own pooling, length limit, casing and prompts, as sentence-transformers does."""

    def __init__(
        self, folder: Path, query_prefix: str | None = None, document_prefix: str | None = None
    ) -> None:
        """A model to fit with. For an engine's own copy, use `load`."""
        require_extra("onnx", "pretrained", "A pretrained encoder")  # For `save`, which ends the fit.
        model_config.check_modules(folder)
        query_prompt, document_prompt = model_config.prompts(folder)
        self._open(
            folder,
            query_prompt if query_prefix is None else query_prefix,
            document_prompt if document_prefix is None else document_prefix,
            model_config.lowers_case(folder),
            model_config.includes_prompt(folder),
        )

    @classmethod
    def load(cls, folder: Path, query_prefix: str, document_prefix: str) -> "PretrainedEncoder":
        """What `save` wrote, encoding as it did then, so that new vectors agree with the stored ones.

        Format 1 saved no options. It ignored these two, whatever the model's own files say.
        """
        saved = model_config.read_json(folder / _SAVED_OPTIONS)
        lower_case, include_prompt = saved.get("lower_case", False), saved.get("include_prompt", True)
        encoder = cls.__new__(cls)
        encoder._open(folder, query_prefix, document_prefix, lower_case, include_prompt)
        return encoder

    def _open(
        self, folder: Path, query_prefix: str, document_prefix: str, lower_case: bool, include_prompt: bool
    ) -> None:
        _require_runtime()
        import onnxruntime

        self._folder, self._graph = folder, _find_graph(folder)
        if not ((self._graph or (folder / _WEIGHTS).is_file()) and (folder / "tokenizer.json").is_file()):
            raise InputError(
                f"{folder} needs tokenizer.json, and either {_GRAPHS[0]} or {_WEIGHTS}. "
                "Choose another model, or export this one with `optimum-cli export onnx`."
            )
        self.pooling, self.max_tokens = model_config.pooling_mode(folder), model_config.length_limit(folder)
        self.prefixes = {"query": query_prefix, "document": document_prefix}
        self._lower_case, self._include_prompt = lower_case, include_prompt
        try:
            self._tokenizer = _load_tokenizer(folder / "tokenizer.json", self.max_tokens)
            options = onnxruntime.SessionOptions()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            graph = folder / self._graph if self._graph else self._converted()
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except InputError:
            raise
        except Exception as error:  # Neither library has a common type for a bad file.
            raise InputError(f"The model in {folder} cannot be loaded: {error}") from None
        self._skipped_tokens = {
            side: 0 if include_prompt else self._prompt_length(prefix)
            for side, prefix in self.prefixes.items()
        }
        self.dimension = self._run(self._tokenize(["a"]), max(self._skipped_tokens.values())).shape[1]

    def encode(
        self, texts: Sequence[str], side: Side, advance: Callable[[int], None] | None = None
    ) -> np.ndarray:
        """(texts, d) float32 unit rows; zeros for an empty text."""
        vectors = np.zeros((len(texts), self.dimension), np.float32)
        skipped = self._skipped_tokens[side]
        for start in range(0, len(texts), _TEXTS_SORTED_AT_ONCE):
            chunk = texts[start : start + _TEXTS_SORTED_AT_ONCE]
            prompted = [
                self.prefixes[side]
                + text[: self.max_tokens * _CHARACTERS_PER_TOKEN].encode(errors="replace").decode()
                for text in chunk
            ]
            tokens = self._tokenize(prompted)
            # Texts of like length share a batch, so that little of it is padding.
            order = sorted(range(len(chunk)), key=lambda at: -len(tokens[at]))
            while order:
                size = max(1, _TOKENS_PER_BATCH // max(1, len(tokens[order[0]])))
                batch, order = order[:size], order[size:]
                vectors[start + np.array(batch)] = self._run([tokens[at] for at in batch], skipped)
                if advance:
                    advance(len(batch))
        vectors[[not text.strip() for text in texts]] = 0
        return vectors

    def save(self, folder: Path) -> None:
        """Copy the model, so that an engine needs no network and never changes under its index."""
        from rankloom.towers.onnx_files import copy_graph

        for name in model_config.CONFIG_FILES:
            if (self._folder / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self._folder / name, folder / name)
        if self._graph:
            copy_graph(self._folder / self._graph, folder / _GRAPHS[1])
        else:
            (folder / _GRAPHS[1]).write_bytes(self._converted())
        options = {"lower_case": self._lower_case, "include_prompt": self._include_prompt}
        (folder / _SAVED_OPTIONS).write_text(json.dumps(options), encoding="utf-8")

    def _converted(self) -> bytes:
        require_extra("safetensors", "pretrained", "A model without ONNX weights")
        from rankloom.towers.bert import build_graph

        return build_graph(self._folder / _WEIGHTS, model_config.read_json(self._folder / "config.json"))

    def _tokenize(self, texts: list[str]) -> list[list[int]]:
        texts = [text.lower() for text in texts] if self._lower_case else texts
        return [encoding.ids for encoding in self._tokenizer.encode_batch(texts)]

    def _prompt_length(self, prompt: str) -> int:
        """In tokens, counting an opening one such as [CLS], but not a closing one such as [SEP]."""
        if not prompt:
            return 0
        tokens, specials = self._tokenize([prompt, ""])
        return len(tokens) - (bool(specials) and tokens[-1] == specials[-1])

    def _run(self, tokens: list[list[int]], skipped: int) -> np.ndarray:
        """(texts, d) unit rows. The model reads every token, but the first `skipped` are not pooled."""
        lengths = np.array([max(1, len(row)) for row in tokens])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate([row or [0] for row in tokens])
        known = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": mask.cumsum(axis=1) - 1,
        }
        names = [each.name for each in self._session.get_inputs()]
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"The model in {self._folder} wants the input `{unknown[0]}`: it is no text encoder."
            )
        outputs = [each.name for each in self._session.get_outputs()]
        wanted = "sentence_embedding" if "sentence_embedding" in outputs and not skipped else outputs[0]
        (states,) = self._session.run([wanted], {name: known[name] for name in names})
        if states.ndim == 3:
            first_pooled = np.minimum(skipped, lengths - 1)
            states = _pool(states, mask & (np.arange(mask.shape[1]) >= first_pooled[:, None]), self.pooling)
        elif skipped:
            raise InputError(
                f"The model in {self._folder} turns `include_prompt` off, but its ONNX graph pools the "
                "prompt with the text. Export it with the token embeddings as its first output."
            )
        return unit_rows(states.astype(np.float32))


def _find_graph(folder: Path) -> str | None:
    return next((name for name in _GRAPHS if (folder / name).is_file()), None)


def _load_tokenizer(path: Path, max_tokens: int) -> Any:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):  # The interface of tokenizers 1.0.
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=max_tokens)
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


def _pool(states: np.ndarray, mask: np.ndarray, mode: str) -> np.ndarray:
    """states (texts, tokens, d), mask (texts, tokens) -> (texts, d).

    The result is normalised next, so every kind of mean is left as a sum.
    """
    if mode == "cls":
        return states[np.arange(len(states)), mask.argmax(axis=1)]
    if mode == "lasttoken":
        return states[np.arange(len(states)), -1 - mask[:, ::-1].argmax(axis=1)]
    if mode == "max":
        return np.where(mask[:, :, None], states, -np.inf).max(axis=1)
    weights = mask * (np.arange(1, mask.shape[1] + 1) if mode == "weightedmean" else 1)
    return np.einsum("btd,bt->bd", states, weights.astype(np.float32))


def _require_runtime() -> None:
    for module in "onnxruntime", "tokenizers":
        require_extra(module, "pretrained", "A pretrained encoder")


def find_model(name: str) -> Path:
    """The folder `name`, or else a download of that Hugging Face model."""
    if Path(name).expanduser().is_dir():
        return Path(name).expanduser()
    _require_runtime()
    for module in "huggingface_hub", "onnx":
        require_extra(module, "pretrained", "Downloading a model")
    from huggingface_hub import snapshot_download

    from rankloom.towers.onnx_files import weight_files

    try:
        folder = Path(snapshot_download(name, allow_patterns=[*model_config.CONFIG_FILES, *_GRAPHS]))
        weights = [_WEIGHTS]
        if graph := _find_graph(folder):
            weights = [
                posixpath.join(posixpath.dirname(graph), each) for each in weight_files(folder / graph)
            ]
        if weights:
            snapshot_download(name, allow_patterns=list(map(glob.escape, weights)))
        return folder
    except InputError:
        raise
    except Exception as error:  # The hub's client raises its transport's errors as well as its own.
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404) or type(error).__name__ == "HFValidationError":
            cause = "is neither a folder nor a model that you can read on Hugging Face. Check the spelling"
        else:
            cause = "is not a folder, and Hugging Face cannot be reached. Connect, or download it elsewhere"
        raise InputError(f"{name!r} {cause}, and pass its name or folder to --pretrained.") from None
