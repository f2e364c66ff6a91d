"""Two real ranks under torchrun, on the CPU with gloo."""

import contextlib
import json
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
import shop

import rankloom

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface"),
]


def torchrun(folder, *arguments):
    """The exit status, all that was printed, and the addresses that any of its processes listened on."""
    # torchrun's own TCP store would listen on every interface, so the ranks meet through a file.
    meeting = "--rdzv-backend", "c10d", "--rdzv-conf", "store_type=file", "--rdzv-endpoint", folder / "store"
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *meeting]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    addresses = set()
    with (folder / "output").open("w") as output:
        process = psutil.Popen(
            [*command, "--local-addr", "127.0.0.1", *arguments], env=environment, stdout=output, stderr=output
        )
        try:
            while True:
                with contextlib.suppress(psutil.NoSuchProcess):
                    sockets = [
                        each for own in (process, *process.children()) for each in own.net_connections()
                    ]
                    addresses |= {each.laddr.ip for each in sockets if each.status == "LISTEN"}
                with contextlib.suppress(psutil.TimeoutExpired):
                    return process.wait(0.3), (folder / "output").read_text(), addresses
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()


def test_fit_under_torchrun_writes_one_engine_and_listens_on_loopback_only(tmp_path):
    files = tmp_path / "docs.parquet", tmp_path / "labels.parquet"
    pl.DataFrame(shop.catalogue()).write_parquet(files[0])
    pl.DataFrame(shop.pairs()).write_parquet(files[1])
    (tmp_path / "quick.toml").write_text("[towers]\ndimension=32\nepochs=4\n[ranker]\ntrees=20\nfolds=2")
    options = "--config", tmp_path / "quick.toml", "-o", tmp_path / "engine"
    status, output, addresses = torchrun(tmp_path, "-m", "rankloom", "fit", *files, *options)
    assert (status, output.count("Saved"), addresses) == (0, 1, {"127.0.0.1"}), output
    assert "train on 2 ranks" in output
    with rankloom.Engine.open(tmp_path / "engine") as engine:
        assert engine.search("green couch globex", stage="embedding")[0].id == "sofa-green-globex"


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    status, output, _ = torchrun(folder, Path(__file__).with_name("two_ranks.py"), folder)
    logs = {path.name: list(map(json.loads, path.read_text().splitlines())) for path in folder.glob("*.[01]")}
    assert "resumed.0" in logs, output
    return logs | {"status": status, "output": output}


def test_two_ranks_reach_the_recall_of_one_process(trials):
    two, one = trials["recall.0"]
    # Brand and colour alone give 1 in 8. The standard error of 300 searches is about 0.03.
    assert len(set(trials["vectors.0"])) == 6 and np.mean(two) > 0.5
    assert np.mean(two) == pytest.approx(np.mean(one), abs=0.06)


def test_every_weight_is_identical_on_both_ranks_after_each_epoch(trials):
    assert trials["state.0"] == trials["state.1"] and len(set(trials["state.0"])) >= 9


def test_resuming_in_the_middle_of_an_epoch_ends_as_if_never_stopped(trials):
    whole, resumed = trials["resumed.0"]
    assert whole == resumed and trials["output"].count("resuming from a checkpoint") == 1


def test_a_killed_rank_ends_the_other_with_a_message(trials):
    assert trials["status"] == 1 and "Error: Rank 0 stops, because another rank" in trials["output"]
