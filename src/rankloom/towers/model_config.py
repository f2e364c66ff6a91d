"""How a pretrained model asks to be run, read from the JSON files that sentence-transformers saves."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from rankloom._errors import InputError

_POOLING_FOLDER = "1_Pooling"
CONFIG_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "config.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    f"{_POOLING_FOLDER}/config.json",
]
# Older files set one of these flags. Newer ones name the mode.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


def read_json(path: Path) -> Any:
    """Each of these files is optional."""
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}") from None


def check_modules(folder: Path) -> None:
    """Skipping one of the model's steps would give wrong vectors without a sign."""
    for module in read_json(folder / "modules.json"):
        kind = module.get("type", "").rpartition(".")[2]
        if kind not in ("Transformer", "Pooling", "Normalize"):
            raise _unsupported(folder, f"has a {kind} module")
        if kind == "Pooling" and module.get("path") != _POOLING_FOLDER:
            raise _unsupported(folder, f"keeps its pooling in `{module.get('path')}`")


def pooling_mode(folder: Path) -> str:
    config = _pooling_config(folder)
    named = config.get("pooling_mode", "mean")
    modes = [mode for flag, mode in _POOLING_FLAGS.items() if config.get(flag)]
    modes = modes or (named if isinstance(named, list) else [named])
    if len(modes) != 1 or modes[0] not in _POOLING_FLAGS.values():
        raise _unsupported(folder, f"pools by {modes}")
    return modes[0]


def includes_prompt(folder: Path) -> bool:
    """Whether the prompt's tokens are pooled with the text's."""
    return bool(_pooling_config(folder).get("include_prompt", True))


def lowers_case(folder: Path) -> bool:
    return bool(read_json(folder / "sentence_bert_config.json").get("do_lower_case"))


def prompts(folder: Path) -> tuple[str, str]:
    """For queries and for documents. A model that has a prompt for neither uses its default one for both."""
    config = read_json(folder / "config_sentence_transformers.json")
    named = {"query": "", "document": ""} | (config.get("prompts") or {})
    query, document = named["query"], named["document"] or named.get("passage") or named.get("corpus")
    if not (query or document) and (default := config.get("default_prompt_name")):
        if default not in named:
            raise InputError(
                f"The model in {folder} names the default prompt `{default}`, but has no such prompt. "
                "Correct its config_sentence_transformers.json."
            )
        query = document = named[default]
    return query or "", document or ""


def length_limit(folder: Path) -> int:
    if stated := read_json(folder / "sentence_bert_config.json").get("max_seq_length"):
        return stated
    positions = read_json(folder / "config.json").get("max_position_embeddings") or 512
    # A tokenizer without a limit states an absurd one; some models spend two positions on padding.
    stated = read_json(folder / "tokenizer_config.json").get("model_max_length") or np.inf
    return int(stated if stated <= positions else positions - 2 * (positions % 8 == 2))


def _pooling_config(folder: Path) -> dict[str, Any]:
    return read_json(folder / _POOLING_FOLDER / "config.json")


def _unsupported(folder: Path, cause: str) -> InputError:
    return InputError(f"The model in {folder} {cause}, which is not supported. Choose another model.")
