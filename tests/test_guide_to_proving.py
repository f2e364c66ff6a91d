import json
import random

import pytest
from test_guides import GUIDES, reader  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_change_is_found_made_and_proved(reader):  # noqa: F811
    pytest.importorskip("lightgbm")
    random.seed(0)  # The server explores at random.
    reader.follow(GUIDES / "prove-a-change.md")
    failing = reader.output("insights").partition("With no result")[2]
    assert "trainers" in failing and "couch" in failing
    # The run holds the live engine's results, so both comparisons agree.
    assert json.loads(reader.output("run.csv --json"))["verdict"] in reader.output("--against live.engine")
