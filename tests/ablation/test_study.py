"""The ablation must find an effect that is planted in the data, and give its true size."""

import csv

import numpy as np
import pytest
import shop

from rankloom.ablation import study as ablation
from rankloom.ablation.page import write_ablation
from rankloom.ablation.study import Experiment, run_ablation
from rankloom.settings import load_settings
from rankloom.training.dataset import load_dataset

pytestmark = pytest.mark.slow


def test_location_helps_by_as_much_as_it_was_planted(monkeypatch, tmp_path):
    """Each name has two branches. Text alone finds the right one half of the time, and a position always."""
    experiments = [
        next(each for each in ablation.EXPERIMENTS if each.system == "location"),
        Experiment("The other way round", "text", "location", "", "better"),
        Experiment("Against itself", "text", "text", "", "better"),
    ]
    monkeypatch.setattr(ablation, "EXPERIMENTS", experiments)
    settings = load_settings({"towers": {"dimension": 32, "epochs": 6}})
    write_ablation(run_ablation(load_dataset(*shop.branches(1200), settings), 1, 10_000, 0), tmp_path)
    with (tmp_path / "ablation.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["finding"] for row in rows] == ["held", "did not hold: worse", "not seen"]
    figures = np.array([rows[0][name] for name in ("recall", "reference", "difference")], float)
    assert figures == pytest.approx([1, 0.5, 0.5], abs=0.15)
