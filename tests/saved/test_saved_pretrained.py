"""A format 1 engine goes on encoding as it did when its vectors were stored, until a refit makes new ones."""

import json
import shutil
from pathlib import Path

import pytest
from saved.make_pretrained_engine import OPTIONS, answers, catalogue, write_encoder
from typer.testing import CliRunner

import rankloom
from rankloom.cli import app

FIXTURE = Path(__file__).with_name("v1-pretrained")
RECORDED = json.loads((FIXTURE / "answers.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE / "engine", tmp_path / "engine")


def assert_answers(folder, expected):
    with rankloom.Engine.open(folder) as engine:
        assert answers(engine) == {query: pytest.approx(hits, abs=1e-5) for query, hits in expected.items()}


def test_it_answers_as_it_did_even_after_its_models_are_saved_again(folder):
    assert RECORDED["Red Sofa"] != RECORDED["red sofa"]
    assert_answers(folder, RECORDED)
    assert CliRunner().invoke(app, ["tune", str(folder)]).exit_code == 0
    assert_answers(folder, RECORDED)


def test_an_added_document_is_encoded_like_the_stored_ones(folder):
    with rankloom.Engine.open(folder) as engine:
        engine.add([{"id": "copy", "title": "Red Lamp"}])
        engine.delete(["Red Lamp"])
    renamed = {
        query: {doc_id.replace("Red Lamp", "copy"): score for doc_id, score in hits.items()}
        for query, hits in RECORDED.items()
    }
    assert_answers(folder, renamed)


def test_a_refit_brings_it_up_to_date(folder, tmp_path):
    encoder = write_encoder(tmp_path / "model", OPTIONS)
    with rankloom.fit(catalogue(), None, tmp_path / "new", pretrained=encoder) as engine:
        expected = answers(engine)
    assert expected["Red Sofa"] == expected["red sofa"]
    assert CliRunner().invoke(app, ["refit", str(folder)]).exit_code == 0
    assert_answers(folder, expected)
