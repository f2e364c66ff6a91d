"""Trials that test_torchrun.py runs under torchrun, all in one launch. Each rank logs to the folder given."""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import shop

from rankloom.cli.fit import with_every_rank
from rankloom.settings import Settings
from rankloom.settings.towers import TowerRecipe
from rankloom.towers.team import Team
from rankloom.towers.trainer import Trainer
from rankloom.training.dataset import load_dataset
from rankloom.training.towers import TowerJob

RECIPE = TowerRecipe(dimension=32, epochs=2, learning_rate=0.025, temperature=0.1)  # short of perfect recall
FATAL = RECIPE.but(dimension=8)
HELD_OUT = 100


def log(name, value):
    with Path(sys.argv[1], f"{name}.{os.environ['RANK']}").open("a") as file:
        print(json.dumps(value), file=file)


def digest(trainer):
    return hashlib.sha256(b"".join(array.tobytes() for array in trainer._state().values())).hexdigest()


def recall_at_1(job, rows):
    towers = job.train(RECIPE, "cpu", "")[0]
    queries = towers.encode(job.searches.records.take(rows), "query")
    found = (queries @ towers.encode(job.dataset.segment.records, "document").T).argmax(axis=1)
    log("vectors", hashlib.sha256(queries.tobytes()).hexdigest())
    return float(np.mean(found == job.searches.relevant.take(rows).values))


def trials():
    dataset = load_dataset(shop.catalogue(), shop.pairs(), Settings())
    rows, team = np.random.default_rng(0).permutation(240), Team.current
    jobs = [TowerJob(dataset, dataset.searches, np.sort(rows[HELD_OUT:]), seed) for seed in range(3)]
    log("recall", [recall_at_1(job, rows[:HELD_OUT]) for job in jobs])
    Team.current = None
    log("recall", [recall_at_1(job, rows[:HELD_OUT]) for job in jobs])
    Team.current = team

    # A checkpoint at every step, the last of them in the middle of an epoch, stands in for an interruption.
    examples, checkpoint, save = jobs[0].examples(RECIPE), Path(sys.argv[1], "checkpoint"), Trainer._save
    Trainer._save = lambda self, path, run, best: (
        (run.epoch, run.step) == (1, 6) and save(self, path, run, best)
    )
    sys.modules[Trainer.__module__]._CHECKPOINT_EVERY_SECONDS = -1
    for _ in range(2):
        trainer = Trainer(examples, RECIPE, 7)
        scores = iter([0.5, 0.9, 0.1] if not checkpoint.exists() else [0.9, 0.1])
        trainer.train(
            examples, RECIPE, 3, validate=lambda _, scores=scores: next(scores), checkpoint=checkpoint
        )
        log("resumed", digest(trainer))
    Trainer(examples, FATAL, 0).train(examples, FATAL, 1)


def logged_turn(self, batches, pairs, epoch, step, recipe):
    if recipe == FATAL and os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    take_turn(self, batches, pairs, epoch, step, recipe)
    if self._replica and step + 2 >= batches.steps:
        log("state", digest(self))


take_turn, Trainer._take_turn = Trainer._take_turn, logged_turn
try:
    with_every_rank(trials)
except ConnectionError as error:
    sys.exit(f"Error: {error}")
