"""What a metric's name means: each document's worth, each rank's weight and each query's divisor."""

import re
from dataclasses import dataclass

import numpy as np

from rankloom._errors import InputError

# How worths and rank weights combine. Every metric has one of these three forms.
WEIGHTED_SUM, CASCADE, AVERAGE_PRECISION = 0, 1, 2

_FORMS = {
    "ndcg": WEIGHTED_SUM,
    "dcg": WEIGHTED_SUM,
    "precision": WEIGHTED_SUM,
    "recall": WEIGHTED_SUM,
    "err": CASCADE,
    "mrr": CASCADE,
    "map": AVERAGE_PRECISION,
}
_ALIASES = {"p": "precision", "rr": "mrr", "ap": "map"}
_LARGEST_EXPONENT = 960  # Leaves room to sum many gains below float64's 2^1024.
_USUAL_TOP_GRADE = 4.0


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")


@dataclass(frozen=True)
class Metric:
    kind: str
    cutoff: int | None
    gain: str = "exponential"
    max_grade: float | None = None

    @classmethod
    def parse(cls, name: str, gain: str = "exponential", max_grade: float | None = None) -> "Metric":
        check_choice("gain", gain, ("exponential", "linear"))
        match = re.fullmatch(r"([a-z]+)(?:@0*([1-9]\d{0,8}))?", str(name).strip().lower())
        kind = _ALIASES.get(match[1], match[1]) if match else None
        if match is None or kind not in _FORMS:
            raise InputError(
                f"metric={name!r} is not known. Choose from {', '.join(_FORMS)}, "
                "with an optional cut-off of 1 or more, as in 'ndcg@10'."
            )
        if max_grade is not None and not 0 < max_grade < np.inf:
            raise InputError(f"max_grade={max_grade!r} cannot be used. Give a number above 0.")
        return cls(kind, int(match[2]) if match[2] else None, gain, max_grade)

    def __str__(self) -> str:
        return self.kind if self.cutoff is None else f"{self.kind}@{self.cutoff}"

    @property
    def form(self) -> int:
        return _FORMS[self.kind]

    def worths(self, grades: np.ndarray) -> np.ndarray:
        """Each document's worth: its gain for DCG, its stop probability for ERR, or else 1 if relevant."""
        if self.kind in ("ndcg", "dcg"):
            return self._gains(grades)
        if self.kind != "err":
            return (grades > 0).astype(np.float64)
        highest = grades.max(initial=0.0)
        top = max(highest, _USUAL_TOP_GRADE) if self.max_grade is None else self.max_grade
        if highest > top:
            raise InputError(f"Grade {highest:g} is above max_grade={top:g}. Raise max_grade.")
        return self._gains(grades) / (self._gains(np.array([top]))[0] + 1)

    def _gains(self, grades: np.ndarray) -> np.ndarray:
        if self.gain == "linear":
            return grades
        if (highest := grades.max(initial=0.0)) > _LARGEST_EXPONENT:
            raise InputError(
                f"Grade {highest:g} is too large for the gain 2^grade - 1, which takes grades up to "
                f"{_LARGEST_EXPONENT}. Set gain='linear'."
            )
        return np.exp2(grades) - 1

    def rank_weights(self, longest: int) -> np.ndarray:
        """The weight of each rank that counts, in lists of at most `longest` documents."""
        ranks = np.arange(1.0, min(longest, self.cutoff or longest) + 1)
        if self.kind in ("ndcg", "dcg"):
            return 1 / np.log2(ranks + 1)
        return np.ones_like(ranks) if self.kind in ("precision", "recall") else 1 / ranks

    def divisors(self, grades: np.ndarray, query: np.ndarray, n_queries: int) -> np.ndarray:
        """Each query's ideal DCG or relevant count, or 1, given all judgments and their query numbers."""
        if self.kind not in ("ndcg", "map", "recall"):
            return np.ones(n_queries)
        grades, query = grades[grades > 0], query[grades > 0]
        counts = np.bincount(query, minlength=n_queries)
        if self.kind != "ndcg":
            return counts.astype(np.float64)
        order = np.lexsort((-grades, query))
        grades, query = grades[order], query[order]
        rank = np.arange(len(query)) - (np.cumsum(counts) - counts)[query]
        weights = self.rank_weights(int(counts.max(initial=0)))
        top = rank < len(weights)
        return np.bincount(query[top], self._gains(grades[top]) * weights[rank[top]], n_queries)
