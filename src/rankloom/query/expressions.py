"""A parsed expression: plain data, checked against an engine's fields, that any store can run."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal, TypeAlias

from rankloom._errors import InputError
from rankloom.index.syntax import MAX_CLAUSES, Atom, Form, error_at, read_form
from rankloom.records import value_hashes
from rankloom.tables import canonical
from rankloom.tables.schema import Kind, Schema
from rankloom.text import Analyzer, hash_text
from rankloom.text.ngrams import search_terms

MAX_K = 10_000
MAX_NN_CLAUSES = 32
_SECONDS_A_DAY = 86_400


@dataclass(frozen=True)
class Term:
    """Documents that hold any of these hashes: words of a field, its whole values, or their own keys."""

    field: str
    of: Literal["words", "values", "keys"]
    hashes: tuple[int, ...]


@dataclass(frozen=True)
class Range:
    field: str
    low: float  # inclusive, as is `high`; a date is seconds since 1970
    high: float


@dataclass(frozen=True)
class Near:
    field: str
    latitude: float
    longitude: float
    km: float


@dataclass(frozen=True)
class Nearest:
    embedding: str
    radius: float | None
    k: int | None
    nprobe: int | None


@dataclass(frozen=True)
class And:
    clauses: tuple["Expression", ...]


@dataclass(frozen=True)
class Or:
    clauses: tuple["Expression", ...]


@dataclass(frozen=True)
class Not:
    clause: "Expression"


Expression: TypeAlias = Term | Range | Near | Nearest | And | Or | Not


def nn_clauses(expression: Expression) -> Iterator[Nearest]:
    if isinstance(expression, Nearest):
        yield expression
    elif isinstance(expression, Not):
        yield from nn_clauses(expression.clause)
    elif isinstance(expression, And | Or):
        for clause in expression.clauses:
            yield from nn_clauses(clause)


def parse(source: str, schema: Schema, analyzer: Analyzer, radii: Mapping[str, float] | None) -> Expression:
    """`radii` holds the default radius of each embedding that `nn` may name, or is None to refuse `nn`."""
    kinds = {field.name: field.kind for field in schema.fields}
    return _Parser(source, kinds, analyzer, radii).clause(read_form(source))


@dataclass
class _Parser:
    source: str
    kinds: dict[str, Kind]
    analyzer: Analyzer
    radii: Mapping[str, float] | None
    nn_count: int = 0
    word_count: int = 0

    def clause(self, form: Atom | Form) -> Expression:
        if isinstance(form, Atom):
            raise self.error(form, "expected a clause in brackets, such as (term brand:acme).")
        operators = {
            "and": self.conjunction,
            "or": self.disjunction,
            "not": self.negation,
            "term": self.term,
            "range": self.range,
            "near": self.near,
            "nn": self.nearest,
        }
        head = form.items[0] if form.items else form
        if not isinstance(head, Atom) or head.text.lower() not in operators:
            raise self.error(head, f"a clause starts with one of {', '.join(operators)}.")
        return operators[head.text.lower()](form)

    def conjunction(self, form: Form) -> Expression:
        clauses = map(self.clause, form.items[1:])
        return And(
            tuple(inner for each in clauses for inner in (each.clauses if isinstance(each, And) else [each]))
        )

    def disjunction(self, form: Form) -> Expression:
        """Terms of one field become one clause, so that a long list of ids or brands costs one pass."""
        terms: dict[tuple[str, Literal["words", "values", "keys"]], list[int]] = {}
        others = []
        for clause in map(self.clause, form.items[1:]):
            for each in clause.clauses if isinstance(clause, Or) else [clause]:
                if isinstance(each, Term):
                    terms.setdefault((each.field, each.of), []).extend(each.hashes)
                else:
                    others.append(each)
        return Or((*(Term(*key, tuple(hashes)) for key, hashes in terms.items()), *others))

    def negation(self, form: Form) -> Expression:
        if len(form.items) != 2:
            raise self.error(form, "`not` takes one clause. Join several with (or …).")
        return Not(self.clause(form.items[1]))

    def term(self, form: Form) -> Expression:
        atom = form.items[-1]
        if len(form.items) != 2 or not isinstance(atom, Atom) or (pair := atom.pair()) is None:
            raise self.error(
                atom, 'write (term field:value), or (term field:"two words") with quotation marks.'
            )
        name, value = pair
        if canonical(name) == "id":
            return Term("id", "keys", (hash_text(value.strip()),))
        name = self.field(atom, name, "term", ("text", "category", "list", "number", "date"))
        if self.kinds[name] in ("number", "date"):
            return Range(name, *self.extent(atom, value, name))
        if self.kinds[name] != "text":
            return Term(name, "values", tuple(value_hashes([value]).tolist()))
        words = dict.fromkeys(search_terms(self.analyzer.analyze([value]).tokens).values.tolist())
        if len(words) <= 1:
            return Term(name, "words", tuple(words))
        self.word_count += len(words)  # Each becomes a clause.
        if self.word_count > MAX_CLAUSES:
            raise self.error(atom, f"the expression's phrases are past the limit of {MAX_CLAUSES:,} words.")
        return And(tuple(Term(name, "words", (word,)) for word in words))

    def range(self, form: Form) -> Expression:
        usage = "(range price :gte 10 :lt 20)"
        subject, options = self.options(form, usage, ("gt", "gte", "lt", "lte"))
        name = self.field(subject, subject.value, "range", ("number", "date"))
        if not options:
            raise self.error(form, f"`range` needs a bound, as in {usage}.")
        lows, highs = [-math.inf], [math.inf]
        for option, atom in options.items():
            first, last = self.extent(atom, atom.value, name)
            if option.startswith("g"):
                lows.append(first if option == "gte" else math.nextafter(last, math.inf))
            else:
                highs.append(last if option == "lte" else math.nextafter(first, -math.inf))
        return Range(name, max(lows), min(highs))

    def near(self, form: Form) -> Expression:
        usage = "(near location :lat 53.8 :lon -1.5 :km 10)"
        subject, options = self.options(form, usage, ("lat", "lon", "km"))
        name = self.field(subject, subject.value, "near", ("location",))
        if len(options) < 3:
            raise self.error(form, f"`near` needs :lat, :lon and :km, as in {usage}.")
        latitude, longitude = self.number(options["lat"], -90, 90), self.number(options["lon"], -180, 180)
        return Near(name, latitude, longitude, self.number(options["km"], 0, 1e9))

    def nearest(self, form: Form) -> Expression:
        if self.radii is None:
            raise self.error(form, "`nn` needs a query, and there is none here.")
        subject, options = self.options(form, "(nn main :radius 0.24)", ("radius", "k", "nprobe"))
        if (name := canonical(subject.value)) not in self.radii:
            known = (
                f"It has: {', '.join(self.radii)}"
                if self.radii
                else "Fit with labels or --pretrained for one"
            )
            raise self.error(subject, f"this engine has no embedding of that name. {known}.")
        self.nn_count += 1
        if self.nn_count > MAX_NN_CLAUSES:
            raise self.error(form, f"the expression is past the limit of {MAX_NN_CLAUSES} `nn` clauses.")
        k = self.whole(options["k"], MAX_K) if "k" in options else None
        nprobe = self.whole(options["nprobe"], 1_000_000) if "nprobe" in options else None
        default = None if k else self.radii[name]
        return Nearest(
            name, self.number(options["radius"], 0, 2) if "radius" in options else default, k, nprobe
        )

    def options(self, form: Form, usage: str, known: tuple[str, ...]) -> tuple[Atom, dict[str, Atom]]:
        """The subject of (operator subject :option value …), and each option's value."""
        atoms = [item for item in form.items[1:] if isinstance(item, Atom)]
        if not atoms or len(atoms) < len(form.items) - 1 or atoms[0].text.startswith(":"):
            raise self.error(form, f"write this clause like {usage}.")
        options: dict[str, Atom] = {}
        for at in range(1, len(atoms), 2):
            option = atoms[at].text.lower()
            if not option.startswith(":") or option[1:] not in known or option[1:] in options:
                raise self.error(
                    atoms[at], f"expected one of :{', :'.join(known)}, each once, as in {usage}."
                )
            if at + 1 == len(atoms):
                raise self.error(atoms[at], f"{option} needs a value.")
            options[option[1:]] = atoms[at + 1]
        return atoms[0], options

    def field(self, atom: Atom, name: str, operator: str, kinds: tuple[Kind, ...]) -> str:
        name = canonical(name)
        if self.kinds.get(name) in kinds:
            return name
        cause = f"`{name}` is a {self.kinds[name]} field" if name in self.kinds else "there is no such field"
        usable = ["id"] * (operator == "term") + [each for each, kind in self.kinds.items() if kind in kinds]
        raise self.error(
            atom, f"{cause}. The fields that `{operator}` takes: {', '.join(usable) or 'none here'}."
        )

    def extent(self, atom: Atom, value: str, name: str) -> tuple[float, float]:
        """The first and last number that `value` stands for: a date without a time is its whole day."""
        if self.kinds[name] == "number":
            with suppress(ValueError):
                if not math.isnan(number := float(value)):
                    return number, number
            raise self.error(atom, f"`{name}` is a number. Write one such as 12 or 4.5.")
        try:
            moment = datetime.fromisoformat(value)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except (ValueError, OverflowError):
            raise self.error(atom, f"`{name}` is a date. Write 2024-01-31 or 2024-01-31T09:30:00Z.") from None
        with suppress(ValueError):
            date.fromisoformat(value)
            return seconds, math.nextafter(seconds + _SECONDS_A_DAY, -math.inf)
        return seconds, seconds

    def number(self, atom: Atom, lowest: float, highest: float) -> float:
        with suppress(ValueError):
            if lowest <= (number := float(atom.value)) <= highest:
                return number
        raise self.error(atom, f"expected a number from {lowest:,.0f} to {highest:,.0f}.")

    def whole(self, atom: Atom, highest: int) -> int:
        if (number := self.number(atom, 1, highest)) % 1:
            raise self.error(atom, "expected a whole number.")
        return int(number)

    def error(self, at: Atom | Form, message: str) -> InputError:
        return error_at(self.source, at.position, message)
