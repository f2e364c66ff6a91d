"""The `[index]` section. See docs/running/vector-index.md."""

import re
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, PositiveInt

from rankloom.settings.section import Section

_EXACT_UP_TO = 50_000


class IndexSettings(Section):
    """None means chosen from the data."""

    kind: Literal["auto", "exact", "opq", "pq", "hnsw", "lsh", "tree"] = "auto"
    factory: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    clusters: PositiveInt | None = None
    code_bytes: Annotated[int, Field(ge=1, le=1024)] | None = None
    nprobe: PositiveInt | None = None
    rescored: Annotated[int, Field(ge=1, le=1000)] | None = None
    recall: Annotated[float, Field(gt=0, le=1)] = 0.98
    radius: Annotated[float, Field(ge=0, le=2)] | None = None
    radius_coverage: Annotated[float, Field(gt=0, le=1)] = 0.9
    embed_where: str | None = None
    skip_refinding: bool = False
    skip_unfamiliar: Annotated[float, Field(gt=0, le=1)] | None = None
    skip_matching: re.Pattern[str] | None = None

    @pydantic.model_validator(mode="after")
    def _names_one_family(self) -> Self:
        if self.factory is not None and self.kind != "auto":
            raise ValueError("set either kind or factory, not both")
        return self

    @pydantic.field_serializer("skip_matching")
    def _pattern_as_text(self, pattern: re.Pattern[str] | None) -> str | None:
        return None if pattern is None else pattern.pattern

    def for_catalogue(self, documents: int) -> "IndexSettings":
        """These settings with "auto" decided."""
        if self.kind != "auto" or self.factory:
            return self
        return self.but(kind="exact" if documents <= _EXACT_UP_TO else "opq")
