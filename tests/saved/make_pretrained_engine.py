"""Save a tiny engine with a pretrained encoder, and what it answers. Run by the release that it stands for.

    python tests/saved/make_pretrained_engine.py tests/saved/v1-pretrained

The encoder is made up: a one-layer BERT with random weights. It asks for lower-casing and for its prompt to
be left out of the pooling, both of which format 1 ignored. A saved folder is never made again.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import rankloom

WORDS = ["red", "blue", "sofa", "lamp", "Red", "Blue", "Sofa", "Lamp", "find", "item"]
TITLES = ["Red Sofa", "Blue Sofa", "Red Lamp", "blue lamp"]
QUERIES = ["Red Sofa", "red sofa", "Lamp"]
WIDTH, POSITIONS = 8, 16
VOCABULARY = {word: at for at, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS])}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": VOCABULARY,
    },
}
CONFIG = {
    "model_type": "bert",
    "hidden_act": "gelu",
    "hidden_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": POSITIONS,
}
OPTIONS = {
    "sentence_bert_config.json": {"do_lower_case": True},
    "config_sentence_transformers.json": {"prompts": {"query": "find ", "document": "item "}},
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": True, "include_prompt": False},
}


def random_weights():
    tables = {"word": len(VOCABULARY), "position": POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, WIDTH) for name, rows in tables.items()}
    layer = "encoder.layer.0"
    for name in [f"attention.self.{role}" for role in ("query", "key", "value")] + [
        f"{part}.dense" for part in ("attention.output", "intermediate", "output")
    ]:
        shapes |= {f"{layer}.{name}.weight": (WIDTH, WIDTH), f"{layer}.{name}.bias": (WIDTH,)}
    for name in "embeddings", f"{layer}.attention.output", f"{layer}.output":
        shapes |= {f"{name}.LayerNorm.weight": (WIDTH,), f"{name}.LayerNorm.bias": (WIDTH,)}
    random = np.random.default_rng(0)
    return {
        name: random.normal(name.endswith("LayerNorm.weight"), 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_encoder(folder, files):
    """`files` maps the name of each further JSON file to its content."""
    for name, content in ({"tokenizer.json": TOKENIZER, "config.json": CONFIG} | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    save_file(random_weights(), folder / "model.safetensors")
    return folder


def catalogue():
    return [{"id": title, "title": title} for title in TITLES]


def answers(engine):
    return {
        query: {hit.id: hit.score for hit in engine.search(query, stage="embedding")} for query in QUERIES
    }


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # The engine records the encoder's path as it is given.
        encoder = write_encoder(Path("miniature"), OPTIONS)
        with rankloom.fit(catalogue(), None, target / "engine", pretrained=encoder) as saved:
            (target / "answers.json").write_text(json.dumps(answers(saved)) + "\n")
