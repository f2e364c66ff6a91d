import pytest
import shop

import rankloom


@pytest.fixture(scope="session")
def keyword_engine(tmp_path_factory):
    """The shop without labels, which refits quickly. Tests must not change it."""
    folder = tmp_path_factory.mktemp("keyword") / "keyword.engine"
    quick = {"towers": {"enabled": False}, "ranker": {"trees": 30, "folds": 2}}
    rankloom.fit(shop.catalogue(), None, folder, config=quick).close()
    return folder
