"""What a model's files may ask for, tried on a miniature encoder with random weights."""

import json
import re
import shutil

import huggingface_hub
import numpy as np
import onnx
import pytest
import safetensors.numpy
from saved.make_pretrained_engine import CONFIG, VOCABULARY, catalogue, random_weights, write_encoder

import rankloom
from rankloom import InputError
from rankloom.towers.pretrained import PretrainedEncoder, find_model

POOLING, PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"


@pytest.fixture
def model(tmp_path_factory):
    return lambda files=(): write_encoder(tmp_path_factory.mktemp("model"), dict(files))


def vector(folder, text="red sofa", side="query"):
    return PretrainedEncoder(folder).encode([text], side)[0]


def test_do_lower_case_covers_the_text_and_its_prompt(model):
    lowering = model({"sentence_bert_config.json": {"do_lower_case": True}})
    assert not np.allclose(vector(model(), "Red Sofa"), vector(model()), atol=0.01)
    assert (PretrainedEncoder(lowering, "Red ").encode(["Sofa"], "query") == vector(model())).all()


@pytest.mark.parametrize(
    ("prompts", "default", "expected"),
    [
        ({"any": "item "}, "any", ["item ", "item "]),
        ({"any": "item ", "query": "", "document": ""}, "any", ["item ", "item "]),
        ({"any": "item "}, None, ["", ""]),
        ({"query": "find "}, "query", ["find ", ""]),
        ({"query": "find ", "corpus": "item "}, None, ["find ", "item "]),
    ],
)
def test_the_default_prompt_serves_a_model_with_none_for_queries_or_documents(
    model, prompts, default, expected
):
    folder = model({PROMPTS: {"prompts": prompts, "default_prompt_name": default}})
    for side, prompt in zip(("query", "document"), expected, strict=True):
        assert (vector(folder, side=side) == vector(model(), f"{prompt}red sofa")).all()


@pytest.mark.parametrize(
    ("mode", "pool"),
    [
        ("mean", lambda states: states.mean(axis=0)),
        ("mean_sqrt_len_tokens", lambda states: states.sum(axis=0) / len(states) ** 0.5),
        (["max"], lambda states: states.max(axis=0)),
        ("cls", lambda states: states[0]),
        ("lasttoken", lambda states: states[-1]),
    ],
)
@pytest.mark.parametrize(
    ("include_prompt", "prompt", "skipped"), [(True, "find ", 0), (False, "find ", 2), (False, "", 0)]
)
def test_pooling_with_and_without_the_prompt(model, tmp_path, mode, pool, include_prompt, prompt, skipped):
    folder = model({POOLING: {"pooling_mode": mode, "include_prompt": include_prompt}})
    encoder = PretrainedEncoder(folder, prompt)
    ids = np.array([[VOCABULARY[word] for word in f"[CLS] {prompt}red sofa [SEP]".split()]])
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.arange(ids.size)[None],
    }
    expected = pool(encoder._session.run(None, inputs)[0][0, skipped:])
    encoder.save(tmp_path)
    for each in encoder, PretrainedEncoder.load(tmp_path, prompt, ""):
        padded = each.encode(["red sofa", "red lamp blue lamp"], "query")[0]
        np.testing.assert_allclose(padded, expected / np.linalg.norm(expected), atol=1e-5)


def test_layer_norms_may_be_named_gamma_and_beta(model):
    folder = model()
    renamed = {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): weights
        for name, weights in random_weights().items()
    }
    safetensors.numpy.save_file(renamed, folder / "model.safetensors")
    assert (vector(folder) == vector(model())).all()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_weights_of_any_float_type_equal_their_float32_values(model, dtype):
    import torch
    from safetensors.torch import save_file

    given, widened = model(), model()
    weights = {
        name: torch.tensor(each, dtype=getattr(torch, dtype)) for name, each in random_weights().items()
    }
    save_file(weights, given / "model.safetensors")
    save_file({name: each.float() for name, each in weights.items()}, widened / "model.safetensors")
    assert (vector(given) == vector(widened)).all()


@pytest.fixture(params=["model.onnx.data", "my weights-[1].bin", None], ids=str)
def external(request, model, tmp_path):
    """A model whose ONNX weights are in a file of that name, or in one file for each tensor."""
    folder = tmp_path / "external"
    PretrainedEncoder(model()).save(folder)
    graph = onnx.load(folder / "model.onnx")
    (folder / "model.onnx").unlink()
    (folder / "onnx").mkdir()
    options = {"all_tensors_to_one_file": bool(request.param), "location": request.param, "size_threshold": 0}
    onnx.save(graph, folder / "onnx/model.onnx", save_as_external_data=True, **options)
    return folder


def test_an_engine_keeps_external_weights_of_any_name(external, model, tmp_path):
    rankloom.fit(catalogue(), None, tmp_path / "e", pretrained=external).close()
    shutil.rmtree(external)
    with rankloom.Engine.open(tmp_path / "e") as engine:
        assert engine.search("Red Lamp", stage="embedding")[0].id == "Red Lamp"
    (copy,) = (tmp_path / "e").glob("models/*/pretrained")
    np.testing.assert_allclose(vector(copy), vector(model()), atol=1e-6)


def test_a_download_brings_external_weights_of_any_name(external, model, tmp_path, monkeypatch):
    def download(_, allow_patterns):
        names = [path.relative_to(external).as_posix() for path in external.rglob("*.*")]
        names += [f"onnx/{path.name}" for path in external.glob("onnx/constant*")]
        (tmp_path / "cache/onnx").mkdir(parents=True, exist_ok=True)
        for name in huggingface_hub.utils.filter_repo_objects(names, allow_patterns=allow_patterns):
            shutil.copy(external / name, tmp_path / "cache" / name)
        return tmp_path / "cache"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    np.testing.assert_allclose(vector(find_model("made/up")), vector(model()), atol=1e-6)


def modules(*kinds):
    return [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in kinds]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("modules.json", modules(("Transformer", ""), ("Dense", "2_Dense")), "a Dense module"),
        ("modules.json", modules(("Transformer", ""), ("LayerNorm", "2_LayerNorm")), "a LayerNorm module"),
        ("modules.json", modules(("Transformer", ""), ("Pooling", "pool")), "its pooling in `pool`"),
        (POOLING, {"pooling_mode": ["mean", "max"]}, "pools by"),
        (POOLING, {"pooling_mode": "median"}, "pools by"),
        (PROMPTS, {"prompts": {}, "default_prompt_name": "gone"}, "default prompt `gone`"),
        ("config.json", CONFIG | {"is_decoder": True}, "only plain bert"),
    ],
)
def test_what_is_not_supported_is_refused_before_the_fit(model, tmp_path, name, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        rankloom.fit(catalogue(), None, tmp_path / "e", pretrained=model({name: content}))
    assert not list(tmp_path.iterdir())


def test_quantised_weights_are_refused(model):
    folder, name = model(), "encoder.layer.0.output.dense.weight"
    weights = random_weights()
    safetensors.numpy.save_file(weights | {name: weights[name].astype(np.int8)}, folder / "model.safetensors")
    with pytest.raises(InputError, match=f"`{name}` as I8"):
        PretrainedEncoder(folder)


def test_a_graph_that_pools_by_itself_cannot_leave_the_prompt_out(model, tmp_path):
    PretrainedEncoder(model({POOLING: {}})).save(tmp_path)
    exported = onnx.load(tmp_path / "model.onnx")
    states, pooled = exported.graph.output[0].name, "sentence_embedding"
    exported.graph.node.append(onnx.helper.make_node("ReduceMean", [states], [pooled], axes=[1], keepdims=0))
    exported.graph.output.append(onnx.helper.make_tensor_value_info(pooled, onnx.TensorProto.FLOAT, None))
    onnx.save(exported, tmp_path / "model.onnx")
    (tmp_path / POOLING).write_text(json.dumps({"include_prompt": False}))
    expected = PretrainedEncoder(model({POOLING: {"include_prompt": False}}), "find ").encode(
        ["red"], "query"
    )
    np.testing.assert_allclose(
        PretrainedEncoder(tmp_path, "find ").encode(["red"], "query"), expected, atol=1e-6
    )

    del exported.graph.output[0]
    onnx.save(exported, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="include_prompt"):
        PretrainedEncoder(tmp_path, "find ")
