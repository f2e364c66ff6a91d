"""The training loop: it streams batches, stops when validation stops improving, and resumes after Ctrl-C."""

import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from rankloom._arrays import Ragged
from rankloom._console import notice, progress
from rankloom._storage import load_tree, save_tree, sync_folder
from rankloom.settings.towers import TowerRecipe
from rankloom.towers.encoder import Towers
from rankloom.towers.examples import Batch, Batches, Examples
from rankloom.towers.losses import softmax_loss, triplet_loss
from rankloom.towers.network import Network, resolve_device
from rankloom.towers.team import Replica, Team

DEFAULT_MARGIN = 0.3
DEFAULT_TEMPERATURE = 0.1
_GATE_RATE = 0.05
_PROJECTION_RATE = 0.2
_PATIENCE = 2
_WORTHWHILE_GAIN = 0.002
_CHECKPOINT_EVERY_SECONDS = 120
_WORTH_KEEPING_SECONDS = 20


@dataclass
class Run:
    """How far one call of `train` has come."""

    epoch: int = 0
    step: int = 0
    curve: list[float] = field(default_factory=list)  # the validation score after each epoch
    best_epoch: int = 0
    finished: bool = False

    def to_tree(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "step": self.step,
            "curve": self.curve,
            "best_epoch": self.best_epoch,
            "finished": self.finished,
        }

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Run":
        return cls(tree["epoch"], tree["step"], tree["curve"], tree["best_epoch"], tree["finished"])


class _TrainCall(NamedTuple):
    """Rank 0's order to start a call of `train`. An (epoch, step) follows for each epoch, and then None."""

    examples: Examples
    recipe: TowerRecipe
    seed: list[int]
    device: str


class Trainer:
    """One model. Each call of `train` goes on from the weights that the last one left."""

    def __init__(self, examples: Examples, recipe: TowerRecipe, seed: int, device: str = "cpu") -> None:
        self._team, self._device = Team.current, device
        self._replica: Replica | None = None
        device = self._team.device(device) if self._team else device
        self.network = Network(examples, recipe, seed, resolve_device(device))
        self._seed = seed
        self._calls = 0
        self._dense = [(gates, _GATE_RATE) for gates in self.network.gates.values()]
        self._dense += [(projection, _PROJECTION_RATE) for projection in self.network.projections.values()]
        self._dense_squares = [torch.zeros_like(parameter) for parameter, _ in self._dense]

    def train(
        self,
        examples: Examples,
        recipe: TowerRecipe,
        epochs: int,
        *,
        label: str = "Training towers",
        validate: Callable[[Towers], float] | None = None,
        checkpoint: Path | None = None,
    ) -> Run:
        """Train for `epochs` or, given `validate`, for as many as help; the model keeps its best weights."""
        self._calls += 1
        call = _TrainCall(examples, recipe, [self._seed, self._calls], self._device)
        batches, ranks = Batches(examples, recipe, call.seed), self._team.size if self._team else 1
        run, best = self._resume(checkpoint, label)
        started = saved = time.monotonic()
        with (
            progress(label, epochs * batches.steps) as advance,
            _deferred_interrupt() as interrupted,
            self._leading(call) as tell,
        ):
            advance(run.epoch * batches.steps + run.step)
            while not run.finished:
                tell((run.epoch, run.step))
                pairs = batches.epoch(run.epoch)
                while run.step < batches.steps:
                    if checkpoint and (
                        interrupted.is_set() or time.monotonic() - saved > _CHECKPOINT_EVERY_SECONDS
                    ):
                        self._save(checkpoint, run, best)
                        saved = time.monotonic()
                    if interrupted.is_set():
                        raise KeyboardInterrupt
                    self._take_turn(batches, pairs, run.epoch, run.step, recipe)
                    advance(min(ranks, batches.steps - run.step))
                    run.step += ranks
                run.epoch, run.step = run.epoch + 1, 0
                if validate:
                    run.curve.append(validate(self.network.export()))
                if (
                    not validate
                    or not best
                    or run.curve[-1] > run.curve[run.best_epoch - 1] + _WORTHWHILE_GAIN
                ):
                    run.best_epoch = run.epoch
                    best = {name: value.copy() for name, value in self._state().items()} if validate else {}
                run.finished = run.epoch >= epochs or run.epoch - run.best_epoch >= _PATIENCE
            if run.best_epoch < run.epoch and best:
                self._restore(best)
            if checkpoint and time.monotonic() - started > _WORTH_KEEPING_SECONDS:
                self._save(checkpoint, run, {})
        return run

    @classmethod
    def follow(cls, team: Team) -> None:
        """Train whatever rank 0 trains, until it has finished its fit."""
        while (call := team.listen()) is not None:
            cls(call.examples, call.recipe, 0, call.device)._follow(team, call)

    def _follow(self, team: Team, call: _TrainCall) -> None:
        batches = Batches(call.examples, call.recipe, call.seed)
        with self._replicated(team):
            while (order := team.listen()) is not None:
                epoch, first = order
                pairs = batches.epoch(epoch)
                for step in range(first, batches.steps, team.size):
                    self._take_turn(batches, pairs, epoch, step, call.recipe)

    @contextmanager
    def _leading(self, call: _TrainCall) -> Iterator[Callable[[object], None]]:
        """Yields a function that sends the other ranks an order."""
        if self._team is None:
            yield lambda order: None
            return
        self._team.tell(call)
        with self._replicated(self._team):
            yield self._team.tell
        self._team.tell(None)

    @contextmanager
    def _replicated(self, team: Team) -> Iterator[None]:
        with team.training(
            self.network, [*self._tensors().values(), self.network.table.rates]
        ) as self._replica:
            yield
        self._replica = None

    def _take_turn(
        self, batches: Batches, pairs: np.ndarray, epoch: int, step: int, recipe: TowerRecipe
    ) -> None:
        """Each rank takes one of the batches from `step` on. One with no batch still synchronises."""
        own = step + (self._replica.rank if self._replica else 0)
        batch = batches.batch(pairs, epoch, min(own, batches.steps - 1))
        self.step(batch, recipe, batches.negatives_per_query, counts=own < batches.steps)

    def step(self, batch: Batch, recipe: TowerRecipe, random_count: int, counts: bool = True) -> float:
        table, replica = self.network.table, self._replica
        bags = Ragged.concatenate([batch.queries.bags, batch.documents.bags])
        pooled = table.pool(bags).requires_grad_()
        scores = (replica.network if replica else self.network)(batch, pooled)
        if recipe.loss == "softmax":
            loss = softmax_loss(scores, batch, recipe, recipe.temperature or DEFAULT_TEMPERATURE)
        else:
            loss = triplet_loss(scores, batch, recipe, recipe.margin or DEFAULT_MARGIN, random_count)
        (loss if counts else 0 * loss).backward()
        with torch.no_grad():
            assert pooled.grad is not None
            for step in replica.table_steps(bags, pooled.grad) if replica else [(bags, pooled.grad)]:
                table.step(*step)
            for (parameter, rate), squares in zip(self._dense, self._dense_squares, strict=True):
                gradient, parameter.grad = parameter.grad, None
                squares.addcmul_(gradient, gradient)
                parameter.addcdiv_(gradient, squares.sqrt().add_(1e-8), value=-rate)
        return loss.item()

    def _tensors(self) -> dict[str, torch.Tensor]:
        table = {"weights": self.network.table.weights, "squares": self.network.table.squares}
        squares = {f"squares{at}": tensor for at, tensor in enumerate(self._dense_squares)}
        return table | squares | self.network.state_dict()

    def _state(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self._tensors().items()}

    def _restore(self, state: dict[str, np.ndarray]) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(state[name]))

    def _save(self, checkpoint: Path, run: Run, best: dict[str, np.ndarray]) -> None:
        draft = checkpoint.with_name(checkpoint.name + ".draft")
        shutil.rmtree(draft, ignore_errors=True)
        save_tree(draft, {"run": run.to_tree(), "state": self._state(), "best": best})
        sync_folder(draft)
        shutil.rmtree(checkpoint, ignore_errors=True)
        draft.rename(checkpoint)

    def _resume(self, checkpoint: Path | None, label: str) -> tuple[Run, dict[str, Any]]:
        if checkpoint is None or not (checkpoint / "tree.json").exists():
            return Run(), {}
        tree = load_tree(checkpoint)
        self._restore(tree["state"])
        notice(f"{label}: resuming from a checkpoint.")
        return Run.from_tree(tree["run"]), tree["best"]


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Hold Ctrl-C back until the step in hand is whole."""
    interrupted = threading.Event()
    is_ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if threading.current_thread() is not threading.main_thread() or not is_ours:
        yield interrupted
        return
    signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted.is_set():
        raise KeyboardInterrupt
