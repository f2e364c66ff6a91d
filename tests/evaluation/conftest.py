import sys

import pytest
import shop

import rankloom
from rankloom import cli


@pytest.fixture(scope="session")
def keyword_engine(tmp_path_factory):
    """The shop without labels, which refits quickly. Tests must not change it."""
    folder = tmp_path_factory.mktemp("keyword") / "keyword.engine"
    quick = {"towers": {"enabled": False}, "ranker": {"trees": 30, "folds": 2}}
    rankloom.fit(shop.catalogue(), None, folder, config=quick).close()
    return folder


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["rankloom", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run
