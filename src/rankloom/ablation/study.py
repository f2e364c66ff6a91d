"""The experiments of Huang et al., "Embedding-based Retrieval in Facebook Search", on the user's data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.evaluation.labelled import LabelledSearches
from rankloom.evaluation.scoring import per_search
from rankloom.index.vectors import VectorIndex, build_vector_index, cosines
from rankloom.metrics import Comparison, compare
from rankloom.search.sources.embeddings import CASCADE_WIDTH
from rankloom.settings.index import IndexSettings
from rankloom.settings.towers import TowerRecipe
from rankloom.towers.encoder import Towers, concatenate
from rankloom.training.dataset import Dataset
from rankloom.training.splits import FEWEST_QUERIES, split_searches
from rankloom.training.towers import TowerJob

Expectation = Literal["better", "worse", "level", "no better"]

_USUAL_EPOCHS = 3
_FEWEST_HARD_POSITIVES = 20
_FEWEST_TO_QUANTISE = 1000


class Experiment(NamedTuple):
    """One system against another. Each is named in `_Systems`."""

    title: str
    system: str
    reference: str
    paper: str = ""  # empty for a technique that is not from the paper
    expected: Expectation | None = None


EXPERIMENTS = [
    Experiment("Unified inputs, against text only", "easy", "text", "+16% to +18%", "better"),
    Experiment("Location, added to text", "location", "text", "+2.2%", "better"),
    Experiment("A supplied vector, added to the rest", "easy", "no vectors", "+1.8%", "better"),
    Experiment("Character n-grams, against word n-grams", "characters", "words", "better", "better"),
    Experiment("Word n-grams, added to character n-grams", "easy", "characters", "+1.5%", "better"),
    Experiment("The best margin, against the worst", "easy", "worst margin", "5% to 10%", "better"),
    Experiment("Shown-but-unclicked negatives, against random", "shown", "easy", "-55%", "worse"),
    Experiment("Impressions as positives, against clicks", "impressions", "easy", "level", "level"),
    Experiment("2 online hard negatives, against none", "online 2", "easy", "+5% to +8%", "better"),
    Experiment("8 online hard negatives, against 2", "online 8", "online 2", "worse", "worse"),
    Experiment(
        "Offline hard negatives alone, against random", "hard", "easy, longer", "no better", "no better"
    ),
    Experiment(
        "Offline hard negatives at 100:1, against none", "blended", "easy, longer", "better", "better"
    ),
    Experiment("Hard model first, then easy data", "transfer", "easy, longer", "better", "better"),
    Experiment(
        "Hard positives alone, against clicks", "hard positives", "easy", "level, on 4% of the data", "level"
    ),
    Experiment("Concatenation with the hard model", "concatenated", "easy", "up to +4.4%", "better"),
    Experiment("The same, both quantised", "concatenated, quantised", "easy, quantised", "better", "better"),
    Experiment("Cascade into the hard model", "cascade to hard", "easy", "+3.4%", "better"),
    Experiment(
        "Cascade into the shown-but-unclicked model", "cascade to shown", "easy", "no gain", "no better"
    ),
    Experiment("Negatives by popularity, against uniform", "popular", "easy"),
    Experiment("In-batch softmax, against the triplet loss", "softmax", "easy"),
]


@dataclass(frozen=True)
class Outcome:
    experiment: Experiment
    skipped: str = ""  # why, if it was
    recall: float = np.nan
    reference_recall: float = np.nan
    comparison: Comparison | None = None

    @property
    def verdict(self) -> str:
        expected = self.experiment.expected
        if self.comparison is None:
            return f"skipped: {self.skipped}"
        low, high = self.comparison.interval
        seen = "better" if low > 0 else "worse" if high < 0 else "level"
        if expected is None:
            return seen
        if seen == expected or (expected == "no better" and seen != "better"):
            return "held"
        return "not seen" if seen == "level" else f"did not hold: {seen}"


@dataclass(frozen=True)
class Ablation:
    outcomes: list[Outcome]
    k: int
    method: str


def run_ablation(dataset: Dataset, k: int, max_searches: int, seed: int) -> Ablation:
    searches = dataset.searches
    if searches is None or searches.distinct_queries < FEWEST_QUERIES:
        raise InputError(
            f"The experiments need {FEWEST_QUERIES} distinct queries with a relevant document, or more."
        )
    systems = _Systems(dataset, searches, k, max_searches, seed)
    outcomes = []
    for experiment in EXPERIMENTS:
        if cause := systems.why_not(experiment.system) or systems.why_not(experiment.reference):
            outcomes.append(Outcome(experiment, cause))
            continue
        ours, theirs = systems.recall(experiment.system), systems.recall(experiment.reference)
        outcomes.append(Outcome(experiment, "", ours.mean(), theirs.mean(), compare(ours, theirs)))
    method = (
        f"Recall@{k} by exact search over all {len(dataset.ids):,} documents, on {len(systems.held_out):,} "
        f"held-out searches. Each model trains for {systems.easy.epochs} epochs on {len(systems.job.rows):,} "
        f"searches, with the triplet loss (margin {systems.easy.margin}, chosen on other searches) and "
        "random negatives unless stated. Intervals are 95% and paired over searches; they leave out the "
        "variation between seeds."
    )
    return Ablation(outcomes, k, method)


class _Systems:
    """Trains each model once, and only if an experiment needs it."""

    def __init__(
        self, dataset: Dataset, searches: LabelledSearches, k: int, max_searches: int, seed: int
    ) -> None:
        self.dataset, self.searches, self.k = dataset, searches, k
        settings = dataset.models.settings
        split = split_searches(searches.records.keys, searches.answerable, settings.ranker, seed)
        self.held_out = split.report
        rows = np.setdiff1d(np.union1d(split.folds[0].seen, split.folds[0].unseen), split.validation)
        rows = np.sort(np.random.default_rng(seed).permutation(rows)[:max_searches])
        self.job = TowerJob(dataset, searches, rows, seed, validation_rows=split.validation)
        self.queries = searches.records.take(self.held_out)
        self._models: dict[str, Towers] = {}
        self._recalls: dict[str, np.ndarray] = {}

        own = settings.towers.recipes()[0]
        plain = {"online_hard_negatives": 0, "hard_positives": False, "offline_rounds": 0, "transfer": "none"}
        base = own.but(loss="triplet", epochs=own.epochs or _USUAL_EPOCHS, shown_negatives=False, **plain)
        trials = [self._train(f"margin {margin}", base.but(margin=margin)) for margin in TowerJob.MARGINS]
        trials.sort(key=lambda trial: trial[2][-1])
        self._models["worst margin"], (self._models["easy"], self.easy, _) = trials[0][0], trials[-1]

    def _train(
        self, name: str, recipe: TowerRecipe, rows: np.ndarray | None = None
    ) -> tuple[Towers, TowerRecipe, list[float]]:
        job = replace(self.job, label=f"Training: {name}", rows=self.job.rows if rows is None else rows)
        return job.train(recipe, self.dataset.models.settings.towers.device, name)

    def _changes(self) -> dict[str, dict[str, Any]]:
        sides = self.dataset.segment.records, self.searches.records
        epochs = self.easy.epochs or 1
        return {
            "text": {"inputs": "text"},
            "location": {"without": self._names(sides, "numbers", "vectors") + list(sides[1].values)},
            "no vectors": {"without": self._names(sides, "vectors")},
            "characters": {"grams": "characters"},
            "words": {"grams": "words"},
            "shown": {"random_negatives": 0, "shown_negatives": True},
            "impressions": {"positives": "impressions"},
            "online 2": {"online_hard_negatives": 2},
            "online 8": {"online_hard_negatives": 8},
            # As many steps as the models with a phase of hard negatives take.
            "easy, longer": {"epochs": epochs + max(1, epochs // 2)},
            "hard": {"offline_rounds": 1, "easy_to_hard": 0},
            "blended": {"offline_rounds": 1, "easy_to_hard": 100},
            "transfer": {"transfer": "hard_to_easy"},
            "hard positives": {"positives": "hard"},
            "popular": {"popularity_power": 0.75},
            "softmax": {"loss": "softmax"},
        }

    @staticmethod
    def _names(sides: tuple[Any, ...], *kinds: str) -> list[str]:
        return [name for side in sides for kind in kinds for name in getattr(side, kind)]

    def why_not(self, system: str) -> str:
        documents, queries, labels = self.dataset.segment.records, self.searches.records, self.searches.labels
        if system == "location" and not (documents.locations and queries.locations):
            return "the labels and the catalogue do not both have a location"
        if system == "text" and not (
            self._names((documents, queries), "numbers", "locations", "vectors") or queries.values
        ):
            return "there is nothing but text"
        if system == "no vectors" and not (documents.vectors or queries.vectors):
            return "no vector is supplied"
        if system in ("shown", "cascade to shown") and labels.grades.all():
            return "no document is shown but unclicked, or judged not relevant"
        if system == "impressions" and labels.shape != "click log":
            return "the labels are not a click log"
        if system == "hard positives" and len(labels.hard_positives.values) < _FEWEST_HARD_POSITIVES:
            return "there are too few sessions in which a failed search was reworded"
        if system.endswith("quantised") and len(documents) < _FEWEST_TO_QUANTISE:
            return "the catalogue is too small to quantise"
        return ""

    def model(self, name: str) -> Towers:
        if name not in self._models:
            rows = self._equal_volume() if name == "impressions" else None
            self._models[name] = self._train(name, self.easy.but(**self._changes()[name]), rows)[0]
        return self._models[name]

    def _equal_volume(self) -> np.ndarray:
        """A random subset of the searches, with as many impressions as all searches have clicks."""
        rows = np.random.default_rng(self.job.seed).permutation(self.job.rows)
        clicks = self.searches.relevant.lengths[rows].sum()
        return np.sort(rows[: np.searchsorted(self.searches.labels.docs.lengths[rows].cumsum(), clicks) + 1])

    def recall(self, system: str) -> np.ndarray:
        if system not in self._recalls:
            judgments = self.searches.judgments(self.held_out)
            self._recalls[system] = per_search(*self._search(system), judgments, f"recall@{self.k}")
            for name in set(self._models) - {"easy", "hard", "shown", "worst margin"}:
                del self._models[name]
        return self._recalls[system]

    def _vectors(self, name: str) -> Iterator[np.ndarray]:
        yield self.model(name).encode(self.queries, "query")
        yield self.model(name).encode(self.dataset.segment.records, "document")

    def _search(self, system: str) -> tuple[Ragged, np.ndarray]:
        name, is_quantised = system.removesuffix(", quantised"), system.endswith(", quantised")
        index = IndexSettings(kind="opq" if is_quantised else "exact", nprobe=1 << 20)
        if name.startswith("cascade to "):
            queries, documents = self._vectors("easy")
            found, _ = VectorIndex(documents).nearest(queries, CASCADE_WIDTH * self.k)
            return found, cosines(*self._vectors(name.removeprefix("cascade to ")), *found)
        if name == "concatenated":
            weights = self.job.choose_weights([self.model("easy"), self.model("hard")], index)
            asked, held = zip(self._vectors("easy"), self._vectors("hard"), strict=True)
            queries, documents = concatenate(asked, weights, "query"), concatenate(held, weights, "document")
        else:
            queries, documents = self._vectors(name)
        # Rank by the quantised codes, probing every cluster. Exact re-scoring would hide their error.
        rows = build_vector_index(documents, queries, index, self.job.seed).shortlist(queries, self.k)
        found = Ragged.from_matrix(rows, rows >= 0)
        return found, -found.positions
