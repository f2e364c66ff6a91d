"""Expressions built from Python values, so that nobody has to splice a user's text into one."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any

from rankloom.query.syntax import quote


@dataclass(frozen=True)
class Where:
    """An expression for `Engine.search` and `Engine.match`. Join them with `&`, `|` and `~`.

    `str()` gives its text in the query language, with every value quoted.
    """

    _operator: str
    _parts: tuple[str, ...]

    @staticmethod
    def term(field: str, *values: Any) -> "Where":
        """The field holds any of `values`, which may also come as one list."""
        pairs = [f"{quote(field)}:{_literal(value)}" for value in _spread(values)]
        return (
            Where("term", tuple(pairs))
            if len(pairs) == 1
            else Where("or", tuple(f"(term {p})" for p in pairs))
        )

    @staticmethod
    def range(field: str, *, gt: Any = None, gte: Any = None, lt: Any = None, lte: Any = None) -> "Where":
        """Bounds are numbers, dates or datetimes."""
        return _with_options("range", field, gt=gt, gte=gte, lt=lt, lte=lte)

    @staticmethod
    def has(field: str) -> "Where":
        """The field has a value."""
        return _with_options("has", field)

    @staticmethod
    def near(field: str, *, lat: float, lon: float, km: float) -> "Where":
        return _with_options("near", field, lat=lat, lon=lon, km=km)

    @staticmethod
    def nn(
        embedding: str = "main",
        *,
        radius: float | None = None,
        k: int | None = None,
        nprobe: int | None = None,
    ) -> "Where":
        return _with_options("nn", embedding, radius=radius, k=k, nprobe=nprobe)

    def __and__(self, other: "Where") -> "Where":
        return self._joined("and", other) if isinstance(other, Where) else NotImplemented

    def __or__(self, other: "Where") -> "Where":
        return self._joined("or", other) if isinstance(other, Where) else NotImplemented

    def __invert__(self) -> "Where":
        return Where("not", (str(self),))

    def __bool__(self) -> bool:
        raise TypeError("Join expressions with &, | and ~. Python's `and`, `or` and `not` would drop one.")

    def __str__(self) -> str:
        return f"({' '.join([self._operator, *self._parts])})"

    def __repr__(self) -> str:
        return f"<Where {self}>"

    def _joined(self, operator: str, other: "Where") -> "Where":
        """Flat, so that a long chain does not nest."""
        first, second = (
            each._parts if each._operator == operator else (str(each),) for each in (self, other)
        )
        return Where(operator, first + second)


def _with_options(operator: str, subject: str, **options: Any) -> Where:
    given = (f":{name} {_literal(value)}" for name, value in options.items() if value is not None)
    return Where(operator, (quote(subject), *given))


def _spread(values: tuple[Any, ...]) -> list[Any]:
    def items(value: Any) -> Iterable[Any]:
        return value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]

    return [item for value in values for item in items(value)]


def _literal(value: Any) -> str:
    if isinstance(value, float):
        return quote(str(value).removesuffix(".0"))
    return quote(value.isoformat() if isinstance(value, date) else str(value))
