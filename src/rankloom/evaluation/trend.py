"""The figures of each fit and refit of one engine."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

import pydantic

from rankloom.evaluation.gains import Gain

MOST_KEPT = 1000


class Figures(pydantic.BaseModel, frozen=True):
    """The field names are part of the stored format. A fit without labels has only a time."""

    time: float  # when training ended, in seconds since 1970: the models know nothing later
    searches: int = 0
    bm25: float | None = None  # nDCG@10
    ranked: float | None = None

    @classmethod
    def now(cls, gain: Gain | None) -> "Figures":
        if gain is None:
            return cls(time=time.time())
        return cls(time=time.time(), searches=gain.searches, bm25=gain.theirs, ranked=gain.ours)

    @property
    def when(self) -> str:
        return f"{datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M}"


_TREND = pydantic.TypeAdapter(list[Figures])


def encode_trend(trend: Sequence[Figures]) -> bytes:
    return _TREND.dump_json(list(trend[-MOST_KEPT:]))


def decode_trend(content: bytes | None) -> list[Figures]:
    """Oldest first."""
    return _TREND.validate_json(content) if content else []
