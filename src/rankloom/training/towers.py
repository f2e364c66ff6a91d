"""From labels to trained towers: the phases of one model, ensembles, and the choices among them."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.evaluation.filtered_searches import by_filter
from rankloom.evaluation.labelled import LabelledSearches
from rankloom.evaluation.scoring import per_search
from rankloom.index.indexer import CASCADE, MAIN
from rankloom.index.snapshot import SegmentSnapshot
from rankloom.index.subset import Subset
from rankloom.index.vectors import VectorIndex, build_vector_index
from rankloom.search.pipeline import Pipeline
from rankloom.settings.index import IndexSettings
from rankloom.settings.towers import TowerRecipe, TowerSettings
from rankloom.towers.encoder import Ensemble, Towers, concatenate
from rankloom.towers.examples import Batches, Examples
from rankloom.towers.inputs import make_inputs, plan_layout
from rankloom.towers.trainer import Trainer
from rankloom.training.dataset import Dataset
from rankloom.training.mining import fit_window, mine_negatives

_TEMPERATURES = 0.08, 0.15
_PAIRS_WORTH_TRIALS = 100_000  # an epoch
_PARTNER_WEIGHTS = 0.0, 0.25, 0.5, 1.0, 2.0
_MOST_EPOCHS = 10
_MOST_PAIRS = 1_600_000  # over all epochs, unless two epochs hold more
_ENOUGH_TO_STOP_EARLY = 100  # validation searches
_USUAL_EPOCHS = 6
_VALIDATION_SEARCHES = 1500
_VALIDATION_DOCUMENTS = 50_000


@dataclass(frozen=True)
class TrainedTowers:
    towers: dict[str, Ensemble]
    settings: TowerSettings  # with every choice filled in, so that other folds need no validation
    curves: dict[str, list[float]] = field(default_factory=dict)


class Validation:
    """Scores a model by exact search over the catalogue, or over a large sample that holds every answer."""

    def __init__(self, dataset: Dataset, searches: LabelledSearches, rows: np.ndarray, seed: int) -> None:
        random = np.random.default_rng(seed)
        rows = np.sort(random.permutation(rows)[:_VALIDATION_SEARCHES])
        relevant, _ = searches.judgments(rows)
        docs = np.union1d(relevant.values, random.permutation(len(dataset.ids))[:_VALIDATION_DOCUMENTS])
        self.queries, self.documents = searches.records.take(rows), dataset.segment.records.take(docs)
        whole = Pipeline(SegmentSnapshot(dataset.segment), dataset.models)
        self._filters = [  # the places of some queries, and the documents that they may find
            (
                places,
                None if narrowed is whole else Subset(np.isin(docs, narrowed.snapshot.docs(), kind="table")),
            )
            for places, narrowed in by_filter(whole, searches.labels, rows)
        ]
        relevant, grades = searches.judgments(rows[np.concatenate([places for places, _ in self._filters])])
        self._judgments = relevant.holding(docs.searchsorted(relevant.values)), grades

    def __call__(self, towers: Towers) -> float:
        return self.score(
            towers.encode(self.queries, "query"), VectorIndex(towers.encode(self.documents, "document"))
        )

    def score(self, queries: np.ndarray, index: VectorIndex) -> float:
        docs, scores = zip(
            *(index.nearest(queries[places], 10, allowed) for places, allowed in self._filters), strict=True
        )
        return float(per_search(Ragged.concatenate(docs), np.concatenate(scores), self._judgments).mean())


@dataclass(frozen=True)
class TowerJob:
    """Towers to be learned from the labelled searches `rows`."""

    MARGINS: ClassVar = 0.1, 0.2, 0.4

    dataset: Dataset
    searches: LabelledSearches
    rows: np.ndarray
    seed: int
    label: str = "Training towers"
    validation_rows: np.ndarray | None = None
    checkpoints: Path | None = None

    @cached_property
    def validation(self) -> Validation | None:
        if self.validation_rows is None or not len(self.validation_rows):
            return None
        return Validation(self.dataset, self.searches, self.validation_rows, self.seed)

    def run(self, settings: TowerSettings) -> TrainedTowers:
        members, recipes, curves = [], [], {}
        for number, recipe in enumerate(settings.recipes(), 1):
            name = f"model {number}" if settings.partners else "towers"
            towers, recipe, curves[name] = self.train(recipe, settings.device, name)
            members.append(towers)
            recipes.append(recipe.model_dump())
        if settings.combine == "cascade":
            weights = None
            named = {MAIN: Ensemble((members[0],), (1.0,)), CASCADE: Ensemble((members[1],), (1.0,))}
        else:
            index = self.dataset.models.settings.index.for_catalogue(len(self.dataset.ids))
            weights = settings.weights or self.choose_weights(members, index)
            named = {MAIN: Ensemble(tuple(members), weights)}
        return TrainedTowers(named, settings.but(**recipes[0], partners=recipes[1:], weights=weights), curves)

    def train(self, recipe: TowerRecipe, device: str, name: str) -> tuple[Towers, TowerRecipe, list[float]]:
        """One model, the recipe with its choices filled in, and its learning curve."""
        if recipe.offline_rounds or recipe.transfer != "none":
            recipe = recipe.but(offline_window=fit_window(recipe.offline_window, len(self.dataset.ids)))
        if recipe.shown_negatives is None:  # A judged 0 is a reliable negative; an unclicked result is not.
            recipe = recipe.but(shown_negatives=self.searches.labels.shape == "judgments")
        examples = self.examples(recipe)
        trials = enumerate(self._trials(examples, recipe))
        results = (self._first_phase(examples, each, device, f"{name} {at}") for at, each in trials)
        trainer, recipe, curve = max(results, key=lambda result: max(result[2], default=0))
        epochs = recipe.epochs or 1

        def phase(title: str, examples: Examples, recipe: TowerRecipe, epochs: int) -> None:
            checkpoint = self.checkpoints and self.checkpoints / f"{name} {title}"
            trainer.train(examples, recipe, epochs, label=f"{self.label}, {title}", checkpoint=checkpoint)

        if recipe.transfer == "hard_to_easy":
            hard = self.with_mined(examples, trainer.network.export(), recipe, 0)
            trainer = Trainer(examples, recipe, self.seed, device)
            phase("hard first", hard, recipe.but(easy_to_hard=0), max(1, epochs // 2))
            phase("then easy", examples, recipe, epochs)
        for number in range(1, recipe.offline_rounds + 1):
            hard = self.with_mined(examples, trainer.network.export(), recipe, number)
            phase(f"hard round {number}", hard, recipe, max(1, epochs // 2))
        return trainer.network.export(), recipe, curve

    def _trials(self, examples: Examples, recipe: TowerRecipe) -> list[TowerRecipe]:
        """The recipes to compare on the validation set."""
        if self.validation and recipe.loss == "triplet" and recipe.margin is None:
            return [recipe.but(margin=margin) for margin in self.MARGINS]
        is_cheap = Batches(examples, recipe, []).pairs <= _PAIRS_WORTH_TRIALS
        if self._can_stop and recipe.loss == "softmax" and recipe.temperature is None and is_cheap:
            return [recipe.but(temperature=temperature) for temperature in _TEMPERATURES]
        return [recipe]

    @property
    def _can_stop(self) -> bool:
        return self.validation is not None and len(self.validation.queries) >= _ENOUGH_TO_STOP_EARLY

    def _first_phase(
        self, examples: Examples, recipe: TowerRecipe, device: str, name: str
    ) -> tuple[Trainer, TowerRecipe, list[float]]:
        affordable = int(np.clip(_MOST_PAIRS // max(1, Batches(examples, recipe, []).pairs), 2, _MOST_EPOCHS))
        validate = self.validation if self._can_stop and recipe.epochs is None else None
        epochs = recipe.epochs or (affordable if validate else min(affordable, _USUAL_EPOCHS))
        trainer = Trainer(examples, recipe, self.seed, device)
        checkpoint = self.checkpoints and self.checkpoints / name
        run = trainer.train(
            examples, recipe, epochs, label=self.label, validate=validate, checkpoint=checkpoint
        )
        curve = run.curve or ([self.validation(trainer.network.export())] if self.validation else [])
        return trainer, recipe.but(epochs=run.best_epoch), curve

    def examples(self, recipe: TowerRecipe) -> Examples:
        labels, documents = self.searches.labels, self.dataset.segment.records
        queries = self.searches.records.take(self.rows)
        listed, grades = (
            labels.docs.take(self.rows),
            labels.docs.holding(labels.grades).take(self.rows).values,
        )
        hard_positives = labels.hard_positives.take(self.rows)
        if recipe.positives == "impressions":
            parts = [(listed, np.ones(len(grades)))]
        else:
            parts = [(listed.keep(grades > 0), grades[grades > 0])] if recipe.positives == "clicks" else []
        if recipe.hard_positives or recipe.positives == "hard":
            parts.append((hard_positives, np.full(len(hard_positives.values), grades.max(initial=1) / 2)))
        positives, places = Ragged.side_by_side([docs for docs, _ in parts]).distinct()
        weights = Ragged.side_by_side([docs.holding(weights.astype(float)) for docs, weights in parts]).values
        if not len(positives.values) and not recipe.title_pairs:
            raise InputError(
                f"[towers] positives = {recipe.positives!r} finds nothing to train on in these labels."
            )
        layout = plan_layout(documents, queries, self.dataset.models.schema, recipe)
        return Examples(
            layout,
            make_inputs(documents, layout, "document"),
            make_inputs(queries, layout, "query"),
            positives,
            np.bincount(places, weights, len(positives.values)),
            listed.keep((grades == 0) & (positives.find(listed) < 0)),
        )

    def with_mined(
        self, examples: Examples, miner: Towers, recipe: TowerRecipe, round_number: int
    ) -> Examples:
        queries = miner.encode_inputs(examples.queries, "query")
        documents = miner.encode_inputs(examples.documents, "document")
        mined = mine_negatives(
            queries, documents, examples.positives, recipe.offline_window, self.seed + round_number
        )
        return replace(examples, mined=mined)

    def choose_weights(self, members: list[Towers], settings: IndexSettings) -> tuple[float, ...]:
        """The best weights under the engine's own kind of index, since quantisation can change which win."""
        if len(members) == 1 or self.validation is None:
            return (1.0,) * len(members)
        validation, even = self.validation, (1.0,) * len(members)
        queries = [member.encode(validation.queries, "query") for member in members]
        documents = concatenate(
            [member.encode(validation.documents, "document") for member in members], even, "document"
        )
        index = build_vector_index(documents, concatenate(queries, even, "query"), settings, self.seed)
        weights = even
        # One partner at a time, twice over: a full grid would grow with each further model.
        for partner in itertools.islice(itertools.cycle(range(1, len(members))), 2 * len(members) - 3):
            trials = [(*weights[:partner], weight, *weights[partner + 1 :]) for weight in _PARTNER_WEIGHTS]
            weights = max(
                trials, key=lambda each: validation.score(concatenate(queries, each, "query"), index)
            )
        return weights
