import json
import shutil
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import shop
from engines import pipeline_of

import rankloom
from rankloom import InputError
from rankloom.towers.pretrained import PretrainedEncoder, _pool, find_model

pytestmark = pytest.mark.slow

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def folder():
    try:
        return find_model(MODEL)
    except InputError as error:
        pytest.skip(str(error))


def test_it_reproduces_the_published_similarities(folder):
    """The example in sentence-transformers' quickstart."""
    sentences = ["The weather is lovely today.", "It's so sunny outside!", "He drove to the stadium."]
    vectors = PretrainedEncoder(folder).encode(sentences, "query")
    np.testing.assert_allclose(
        (vectors @ vectors.T)[np.triu_indices(3, 1)], [0.6660, 0.1046, 0.1411], atol=2e-4
    )


def test_our_graph_of_safetensors_weights_equals_a_published_export(folder, tmp_path):
    weights = huggingface_hub.hf_hub_download(MODEL, "model.safetensors")
    for source in folder / "tokenizer.json", folder / "config.json", weights:
        shutil.copy(source, tmp_path)
    texts = ["cat", "A longer sentence, so that the first is padded.", "红色跑步鞋"]
    exported = PretrainedEncoder(find_model("Xenova/all-MiniLM-L6-v2")).encode(texts, "query")
    np.testing.assert_allclose(PretrainedEncoder(tmp_path).encode(texts, "query"), exported, atol=1e-5)


def test_padding_changes_nothing_and_text_is_cut_at_the_models_limit(folder):
    encoder = PretrainedEncoder(folder)
    texts = ["cat", "", "cat " * 254 + "dog", "cat " * 254 + "car", "cat " * 253 + "car"]
    together = encoder.encode(texts, "document")
    np.testing.assert_allclose(together[0], encoder.encode(texts[:1], "document")[0], atol=1e-5)
    assert (encoder.max_tokens, encoder.pooling, together[1].any()) == (256, "mean", False)
    assert np.abs(together[2] - together[3]).max() < 1e-6 < np.abs(together[2] - together[4]).max()


def test_it_follows_the_folders_pooling_and_prompts(folder, tmp_path):
    plain = PretrainedEncoder(folder)
    plain.save(tmp_path)
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps({"prompts": {"query": "find: "}}))
    np.testing.assert_allclose(
        PretrainedEncoder(tmp_path).encode(["cat"], "query"), plain.encode(["find: cat"], "query")
    )
    (tmp_path / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert (
        np.abs(
            PretrainedEncoder(tmp_path).encode(["cat"], "document") - plain.encode(["cat"], "document")
        ).max()
        > 0.01
    )


@pytest.mark.parametrize(
    ("mode", "expected"), [("cls", 1), ("max", 4), ("lasttoken", 2), ("mean", 7), ("weightedmean", 15)]
)
def test_pooling_ignores_padding(mode, expected):
    assert _pool(np.array([[[1.0], [4], [2], [99]]]), np.array([[True, True, True, False]]), mode) == [
        [expected]
    ]


def test_it_works_with_no_labels_and_the_engine_keeps_its_own_copy(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "model")
    docs = [{"id": kind, "title": kind} for kind in shop.KINDS]
    rankloom.fit(docs, None, tmp_path / "e", pretrained=tmp_path / "model").close()
    shutil.rmtree(tmp_path / "model")
    assert rankloom.Engine.open(tmp_path / "e").search("couch")[0].id == "sofa"


def test_with_labels_it_is_a_second_embedding_and_an_input_to_the_towers(folder, tmp_path):
    docs = [{"id": doc["id"], "title": doc["title"]} for doc in shop.catalogue()]
    engine = rankloom.fit(docs, shop.pairs(), tmp_path / "e", pretrained=MODEL, config=shop.QUICK)
    models = pipeline_of(tmp_path / "e").models
    assert models.embeddings == ["main", "pretrained"]
    assert models.towers["main"].members[0].layout.query[-1].name == "pretrained"
    best = engine.search("green couch globex", explain=True)[0]
    assert best.id == "sofa-green-globex" and "pretrained" in best.explanation["retrieved_by"]


@pytest.mark.parametrize(("status", "message"), [(404, "Check the spelling"), (None, "cannot be reached")])
def test_an_unknown_model_or_no_network_stops_the_fit_at_once(tmp_path, monkeypatch, status, message):
    def refuse(*_, **__):
        error = OSError()
        error.response = status and SimpleNamespace(status_code=status)
        raise error

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(InputError, match=message):
        rankloom.fit(shop.catalogue(), shop.pairs(), tmp_path / "e", pretrained="nobody/nothing")


def test_a_folder_without_weights_is_named(tmp_path):
    with pytest.raises(InputError, match=r"needs tokenizer\.json, and either onnx/model\.onnx"):
        PretrainedEncoder(tmp_path)
