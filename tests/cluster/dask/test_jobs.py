"""The jobs on two real worker processes, against what one process gives."""

import ipaddress
import itertools
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import psutil
import pytest
import shop
from distributed import Client
from engines import pipeline_of

from rankloom import InputError, cli, cluster, ltr
from rankloom.cluster.dask import embedding, jobs
from rankloom.cluster.dask import parquet_files as partitions
from rankloom.cluster.dask.boosting import _ShardActor
from rankloom.ltr.sharded._shard import Shard
from rankloom.settings import Settings
from rankloom.training.dataset import load_dataset
from rankloom.training.mining import mine_negatives

pytestmark = pytest.mark.slow

FEATURES = list("abcdef")


@pytest.fixture(scope="module")
def running():
    def own_address(host, *_, **__):
        assert host == "127.0.0.1", "Dask was left to find this machine's address by itself."
        return host

    with mock.patch("distributed.utils._get_ip", own_address), jobs.connect(None, 2) as client:
        yield client


@pytest.fixture
def client(running):
    running.wait_for_workers(2)
    return running


@pytest.fixture
def run(client, monkeypatch, capsys):
    """Runs a command on the cluster, and gives its exit status and all that it printed."""

    def command(*words):
        arguments = ["rankloom", "cluster", *map(str, words), "--scheduler", client.scheduler.address]
        monkeypatch.setattr(sys, "argv", arguments)
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, "".join(capsys.readouterr())

    return command


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def write_parts(frame, folder, cuts):
    folder.mkdir(parents=True)
    for at, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(frame)], strict=True), 8):
        frame[start:stop].write_parquet(folder / f"part.{at}.parquet")
    return folder


def judged(n_queries, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(20 * n_queries, 6)).astype(np.float32)
    grades = np.digitize(2 * X[:, 2] + X[:, 0] * X[:, 1] + random.normal(0, 0.5, len(X)), [0.5, 1.5, 2.5])
    X[random.random(X.shape) < 0.1] = np.nan
    return pl.DataFrame(X, FEATURES).with_columns(qid=np.arange(len(X)) // 20, grade=grades)


@pytest.fixture(scope="module")
def ranking(tmp_path_factory):
    """Files that end in the middle of queries, one of them empty, and the same rows in one file."""
    folder = tmp_path_factory.mktemp("ranking")
    for name, frame, cuts in ("train", judged(60, 0), [310, 610, 610]), ("valid", judged(20, 1), [190]):
        (write_parts(frame, folder / name, cuts) / "_SUCCESS").touch()
        frame.write_parquet(folder / f"{name}.parquet")
    return folder


def test_every_listening_socket_is_on_loopback(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    listening = [each for own in processes for each in own.net_connections() if each.status == "LISTEN"]
    assert len(listening) >= 6 and all(ipaddress.ip_address(each.laddr.ip).is_loopback for each in listening)


def test_two_worker_processes_train_the_same_trees_as_one_process(run, ranking, tmp_path):
    settings = "n_estimators=25 learning_rate=0.3 early_stopping_rounds=3 monotone_constraints=(0,0,1,0,0,-1)"
    options = [word for setting in settings.split() for word in ("--set", setting)]
    shared = run("train", ranking / "train", "--valid", ranking / "valid", "-o", tmp_path / "two", *options)
    assert shared[0] == 0 and "Most important features: c" in shared[1]
    whole = ranking / "train.parquet", "--valid", ranking / "valid.parquet", "-o", tmp_path / "one"
    cli.app(["ltr", "train", *map(str, whole), *options], standalone_mode=False)
    assert (tmp_path / "two").read_bytes() == (tmp_path / "one").read_bytes()
    model = ltr.load(tmp_path / "two")
    assert 1 < model.best_iteration_ < len(model.history_["valid"]) < 25


def test_each_worker_holds_only_its_share_and_frees_it(client, ranking):
    def rows_held(dask_worker):
        return [actor._shard._rows.n_rows for actor in dask_worker.state.actors.values()]

    held = []
    # A client that reaches the workers only through the scheduler.
    with Client(client.scheduler.address, direct_to_workers=False) as own:
        model = ltr.MART(n_estimators=1)
        cluster.train_ranker(
            own, model, ranking / "train", callback=lambda _: held.append(own.run(rows_held))
        )
        assert sorted(held[0].values()) == [[580], [620]]
        for _ in range(300):
            if not (actors := sum(own.run(lambda dask_worker: len(dask_worker.state.actors)).values())):
                break
            time.sleep(0.05)
        assert actors == 0


def test_workers_with_another_version_are_refused(run, ranking, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "metadata", mock.Mock(version=lambda _: str(os.getpid())))
    code, text = run("train", ranking / "train", "-o", tmp_path / "model")
    assert code == 2 and f"Install {os.getpid()} there, as here" in text


def test_a_bad_row_on_a_worker_is_named(run, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "BATCH_ROWS", 30)
    frame = judged(10, 0).with_columns(grade=pl.when(pl.int_range(200) == 170).then(-1).otherwise("grade"))
    code, text = run("train", write_parts(frame, tmp_path / "data", [100]), "-o", tmp_path / "model")
    assert code == 2 and "part.9.parquet, row 71: `grade` is empty or negative" in text


def test_a_worker_killed_during_a_fit_stops_it_and_the_next_fit_is_right(client, ranking):
    pids, model = list(client.run(os.getpid).values()), ltr.LambdaMART(n_estimators=4)
    with pytest.raises(ConnectionError, match=r"worker tcp://127.0.0.1:\d+ was lost.* there is no model"):
        cluster.train_ranker(
            client, model, ranking / "train", callback=lambda n: n == 2 and os.kill(pids[1], signal.SIGKILL)
        )
    assert not hasattr(model, "_forest")
    rows = pl.read_parquet(ranking / "train.parquet")
    cluster.train_ranker(client, model, ranking / "train")
    whole = ltr.LambdaMART(n_estimators=4).fit(rows.drop("grade"), rows["grade"])
    np.testing.assert_array_equal(model.predict(rows), whole.predict(rows))


def test_an_actor_that_dask_built_anew_refuses_to_go_on():
    with pytest.raises(ConnectionError):
        _ShardActor(1).call((1, Shard.read, ("valid", [])))


@pytest.fixture(scope="module")
def shop_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop files")
    write_parts(pl.DataFrame(shop.catalogue()), folder / "docs", [100, 230])
    # Some searches come back in a later file with another positive.
    pairs = shop.pairs()
    again = [pair | {"doc_id": other["doc_id"]} for pair, other in itertools.pairwise(pairs[:151])]
    write_parts(pl.DataFrame(pairs + again), folder / "labels", [130, 240])
    return folder


@pytest.fixture(scope="module")
def fitted(shop_engine):
    """The engine's models, and its own vectors of the catalogue."""
    pipeline = pipeline_of(shop_engine)
    records, rows = pipeline.snapshot.records(pipeline.snapshot.docs())
    return pipeline.models, records.embeddings["main"][rows]


def test_document_vectors_are_the_engines(run, shop_engine, shop_files, fitted, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "BATCH_ROWS", 64)
    code, text = run("embed", shop_engine, shop_files / "docs", "-o", tmp_path / "out")
    assert code == 0 and "Wrote 240 vectors" in text and names_in(tmp_path) == ["out"]
    written = pl.read_parquet(tmp_path / "out")
    assert written["id"].to_list() == [doc["id"] for doc in shop.catalogue()]
    np.testing.assert_array_equal(written["embedding"].to_numpy(), fitted[1])


def test_folders_named_after_a_column_supply_it(client, shop_engine, fitted, tmp_path):
    docs = pl.DataFrame(shop.catalogue())
    for (brand,), part in docs.partition_by("brand", include_key=False, as_dict=True).items():
        write_parts(part, tmp_path / "docs" / f"brand={brand}", [])
    cluster.embed(client, shop_engine, tmp_path / "docs/*/*.parquet", tmp_path / "out")
    written = docs.join(pl.read_parquet(tmp_path / "out"), "id", maintain_order="left")
    np.testing.assert_array_equal(written["embedding"].to_numpy(), fitted[1])


def test_query_vectors_are_the_engines(client, shop_engine, shop_files, fitted, tmp_path):
    assert cluster.embed(client, shop_engine, shop_files / "labels", tmp_path / "out", queries=True) == 390
    written, models = pl.read_parquet(tmp_path / "out"), fitted[0]
    expected = models.embed(models.read_queries(written["query"].to_list(), None), "query")["main"]
    assert written.columns == ["query", "doc_id", "embedding"]
    np.testing.assert_array_equal(written["embedding"].to_numpy(), expected)


@pytest.mark.parametrize("window", [(1, 12), (20, 120)])
def test_mining_equals_one_machines(run, shop_engine, shop_files, fitted, tmp_path, monkeypatch, window):
    monkeypatch.setattr("rankloom.cluster.dask.mining._RANKED_PER_TASK", 100 * window[1])
    files = shop_files / "docs", shop_files / "labels", "-o", tmp_path / "out"
    assert run("mine", shop_engine, *files, "--window", *window, "--seed", 3)[0] == 0
    labels = pl.concat(pl.read_parquet(part.path) for part in partitions.find_files(files[1]))
    dataset, (models, documents) = load_dataset(shop.catalogue(), labels, Settings()), fitted
    queries = models.embed(dataset.searches.records, "query")["main"]
    expected = mine_negatives(queries, documents, dataset.searches.relevant, window, 3)
    mined, cosines = pl.read_parquet(tmp_path / "out"), (queries @ documents.T)[expected.owners]
    assert mined["query"].equals(dataset.searches.labels.searches.text("query").gather(expected.owners))
    # Documents are compared by their cosines, since rounding may swap two that tie.
    rows, score = np.arange(len(mined)), mined["score"].to_numpy()
    for docs in expected.values, list(map(dataset.ids.index, mined["doc_id"])):
        np.testing.assert_allclose(cosines[rows, docs], score, atol=1e-6)
    np.testing.assert_allclose(-np.sort(-cosines)[rows, mined["rank"].to_numpy() - 1], score, atol=1e-6)
    assert labels.join(mined, ["query", "doc_id"]).is_empty() and set(mined["grade"]) == {0}


def test_mining_spares_only_the_clicked_documents_of_a_log(client, shop_engine, shop_files, tmp_path):
    log = pl.DataFrame(shop.click_log()[:30])
    labels = write_parts(log, tmp_path / "log", [14])
    cluster.mine(client, shop_engine, shop_files / "docs", labels, tmp_path / "out", window=(1, 5))
    mined = pl.read_parquet(tmp_path / "out")
    assert set(mined["query"]) == set(log["query"]) and 4 <= mined.group_by("query").len()["len"].min() < 5
    assert log.filter("clicked").join(mined, ["query", "doc_id"]).is_empty()


def test_mining_refuses_labels_that_name_no_document(client, shop_engine, shop_files, tmp_path):
    labels = write_parts(pl.DataFrame({"query": ["red couch"], "doc_id": [7]}), tmp_path / "labels", [])
    with pytest.raises(InputError, match="both spell ids alike"):
        cluster.mine(client, shop_engine, shop_files / "docs", labels, tmp_path / "out")
    assert names_in(tmp_path) == ["labels"]


def test_a_failed_job_leaves_nothing(run, shop_engine, tmp_path):
    docs = pl.DataFrame(shop.catalogue()).with_columns(id=pl.when(pl.int_range(240) != 239).then("id"))
    code, text = run(
        "embed", shop_engine, write_parts(docs, tmp_path / "docs", [200]), "-o", tmp_path / "out"
    )
    assert code == 2 and "part.9.parquet, row 40: `id` is empty" in text and names_in(tmp_path) == ["docs"]


def test_the_tasks_of_a_killed_worker_are_repeated(
    client, shop_engine, shop_files, fitted, tmp_path, monkeypatch
):
    write, marker = embedding.write_documents, tmp_path / "killed"

    def dying_once(encoder, batch, draft, step, number):
        if number == 1 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        write(encoder, batch, draft, step, number)

    def run_tasks(client, label, _, arguments):
        return jobs.run_tasks(client, label, dying_once, arguments)

    monkeypatch.setattr(embedding, "run_tasks", run_tasks)
    cluster.embed(client, shop_engine, shop_files / "docs", tmp_path / "out")
    assert marker.exists()
    np.testing.assert_array_equal(pl.read_parquet(tmp_path / "out")["embedding"].to_numpy(), fitted[1])


def test_models_that_change_during_a_job_stop_it(shop_engine):
    with pytest.raises(InputError, match="got new models while this job ran"):
        embedding.Encoder(shop_engine, "models/0", "main").documents(None)


@pytest.mark.parametrize(
    ("data", "output", "message"),
    [
        ("absent", "out", "absent does not exist"),
        ("empty", "out", "empty holds no rows"),
        ("docs.csv", "out", "docs.csv is not Parquet"),
        ("cut.parquet", "out", "cut.parquet is damaged or unfinished"),
        ("s3://bucket/docs", "out", "Give a path, not a URL"),
        ("docs.parquet", ".", "already exists"),
        ("docs.parquet", "no/out", "does not exist. Create it first"),
        ("untitled.parquet", "out", "has no `title` column"),
    ],
)
def test_bad_input_is_refused(client, shop_engine, tmp_path, monkeypatch, data, output, message):
    monkeypatch.chdir(tmp_path)
    docs = pl.DataFrame(shop.catalogue())
    docs.write_parquet("docs.parquet")
    docs.drop("title").write_parquet("untitled.parquet")
    Path("docs.csv").write_text("id,title\n1,sofa\n")
    Path("cut.parquet").write_bytes(Path("docs.parquet").read_bytes()[:-100])
    Path("empty").mkdir()
    with pytest.raises(InputError, match=message):
        cluster.embed(client, shop_engine, data, output)
