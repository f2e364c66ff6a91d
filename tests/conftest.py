import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rankloom import cli
from rankloom._console import show_notices

# Tests run side by side, and OpenMP's threads would spin on the cores that their fellows are waiting for.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# Numba and PyTorch hold a million objects, and each full collection walks them all.
gc.set_threshold(50_000)

# Seeded and quick. No deadline, since the first example may compile a kernel.
settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

show_notices()  # Tests read notices from stderr, as the command line shows them.


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets. They may not be redistributed, so they are not in the repository."""
    folder = os.environ.get("RANKLOOM_TEST_DATA")
    if not folder:
        pytest.skip("RANKLOOM_TEST_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture(scope="session")
def shop_engine(tmp_path_factory):
    """The folder of an engine fitted on the simulated shop. Tests must not change it."""
    import shop

    import rankloom

    folder = tmp_path_factory.mktemp("shop") / "shop.engine"
    rankloom.fit(shop.catalogue(), shop.pairs(), folder, config=shop.QUICK).close()
    return folder


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command line in this process, checks its exit status, and returns what it printed."""

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["rankloom", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run
