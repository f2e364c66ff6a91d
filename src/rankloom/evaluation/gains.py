"""One ranking beside another on the same searches: the paired gain, in figures and in words."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rankloom.metrics import Comparison, compare

FEWEST_SEARCHES = 10  # With fewer, a t-test's interval means little, and none is given.
_EXAMPLES = 10


@dataclass(frozen=True)
class Gain:
    """Of our ranking over theirs, in a metric that runs from 0 to 1."""

    ours: float
    theirs: float
    searches: int
    paired: Comparison

    @classmethod
    def of(cls, ours: np.ndarray, theirs: np.ndarray) -> "Gain":
        paired = compare(ours, theirs)
        low, high = paired.interval
        paired = replace(paired, interval=(max(low, -1.0), min(high, 1.0)))
        return cls(float(ours.mean()), float(theirs.mean()), len(ours), paired)

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.paired.interval if self.searches >= FEWEST_SEARCHES else None

    @property
    def is_ahead(self) -> bool:
        return self.interval is not None and self.interval[0] > 0

    @property
    def is_behind(self) -> bool:
        return self.interval is not None and self.interval[1] < 0

    @property
    def cells(self) -> list[str]:
        """Under `GAIN_HEADINGS`."""
        paired = self.paired
        p_value = "<0.001" if paired.p_value < 0.001 else f"{paired.p_value:.3f}"
        tested = [self._span, p_value] if self.interval else ["too few", ""]
        return [f"{paired.difference:+.3f}", *tested, f"{paired.wins}/{paired.ties}/{paired.losses}"]

    @property
    def _span(self) -> str:
        return "{:+.3f} to {:+.3f}".format(*self.paired.interval)

    def verdict(self, us: str, them: str) -> str:
        figures = f"nDCG@10 is {self.ours:.3f} against {self.theirs:.3f} on {self.searches:,} search"
        figures += "" if self.searches == 1 else "es"
        if self.interval is None:
            return f"{us} cannot be told from {them} on so few: {figures}."
        relation = "is not clearly better or worse than"
        relation = "beats" if self.is_ahead else "is worse than" if self.is_behind else relation
        return f"{us} {relation} {them}: {figures} (95% interval of the gain: {self._span})."

    def to_dict(self) -> dict[str, Any]:
        paired = self.paired
        return {
            "difference": paired.difference,
            "interval": self.interval,
            "p_value": self.interval and paired.p_value,
            **{"wins": paired.wins, "ties": paired.ties, "losses": paired.losses},
        }


GAIN_HEADINGS = "Gain", "95% interval", "p", "Win/tie/loss"


class Change(NamedTuple):
    query: str
    against: float
    ranked: float


def largest_changes(
    queries: pl.Series, ours: np.ndarray, theirs: np.ndarray
) -> tuple[list[Change], list[Change]]:
    """The searches most helped, and those most hurt."""

    def largest(gains: np.ndarray) -> list[Change]:
        order = [at for at in np.argsort(-gains, kind="stable")[:_EXAMPLES].tolist() if gains[at] > 1e-9]
        return [Change(queries[at], float(theirs[at]), float(ours[at])) for at in order]

    return largest(ours - theirs), largest(theirs - ours)
