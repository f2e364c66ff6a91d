"""A parsed expression: plain data, checked against an engine's fields, that any store can run."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal, TypeAlias

import numpy as np

from rankloom._errors import InputError
from rankloom.query.syntax import MAX_CLAUSES, MAX_K, Atom, Form, error_at, read_form
from rankloom.records import pooled_hashes, value_hashes
from rankloom.tables import canonical
from rankloom.tables.cells import EXACT_DIGITS, FLAGS, ITEM_NUMBER, split_list
from rankloom.tables.schema import POOL, VALUED, Field, Schema
from rankloom.tables.values import value_asked
from rankloom.text import Analyzer, hash_text
from rankloom.written_values import require_written

MAX_NN_CLAUSES = 32
_FIELDS_LISTED = 100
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
    is_keyed: bool = False  # The numbers are in `Records.keyed`, and any one of a document's may match.


@dataclass(frozen=True)
class Near:
    field: str
    latitude: float
    longitude: float
    km: float


@dataclass(frozen=True)
class Has:
    """Documents with a value in `Records.written`."""

    field: Field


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
class Standing(Or):
    """An `Or` without `nn` that many searches will ask, so that a store may remember its matches."""


@dataclass(frozen=True)
class Not:
    clause: "Expression"


Expression: TypeAlias = Term | Range | Near | Has | Nearest | And | Or | Not


def nn_clauses(expression: Expression) -> Iterator[Nearest]:
    if isinstance(expression, Nearest):
        yield expression
    elif isinstance(expression, Not):
        yield from nn_clauses(expression.clause)
    elif isinstance(expression, And | Or) and not isinstance(expression, Standing):
        for clause in expression.clauses:
            yield from nn_clauses(clause)


def parse(source: str, schema: Schema, analyzer: Analyzer, radii: Mapping[str, float] | None) -> Expression:
    """`radii` holds the default radius of each embedding that `nn` may name, or is None to refuse `nn`."""
    return _Parser(source, schema.by_name, analyzer, radii).clause(read_form(source))


def any_of(clauses: Iterable[Expression]) -> Or:
    """Terms of one field become one clause, so that a long list of ids or brands costs one pass."""
    terms: dict[tuple[str, Literal["words", "values", "keys"]], list[int]] = {}
    others = []
    for clause in clauses:
        for each in clause.clauses if isinstance(clause, Or) else [clause]:
            if isinstance(each, Term):
                terms.setdefault((each.field, each.of), []).extend(each.hashes)
            else:
                others.append(each)
    return Or((*(Term(*key, tuple(hashes)) for key, hashes in terms.items()), *others))


def listed_fields(names: Sequence[str]) -> str:
    more = f" and {len(names) - _FIELDS_LISTED:,} more" if len(names) > _FIELDS_LISTED else ""
    return (", ".join(names[:_FIELDS_LISTED]) or "none here") + more


def _term(field: Field, of: Literal["words", "values"], hashes: list[int]) -> Expression:
    if field.pooled:
        return Term(POOL, "values", tuple(pooled_hashes(field.name, np.array(hashes, np.uint64)).tolist()))
    return Term(field.name, "values" if field.private else of, tuple(hashes))


def _range(field: Field, low: float, high: float) -> Range:
    return Range(field.name, low, high, field.numeric or field.pooled)


@dataclass
class _Parser:
    source: str
    fields: dict[str, Field]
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
            "has": self.has,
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
        return any_of(map(self.clause, form.items[1:]))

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
        field = self.field(atom, name, "term", lambda each: each.kind in (*VALUED, "text", "number", "date"))
        if field.kind == "text":
            words = self.analyzer.required_terms(value_asked(value, field))
            return self.all_of(
                atom,
                [_term(field, "words", [word]) for word in dict.fromkeys(words.tolist())]
                or [_term(field, "words", [])],
            )
        flag = FLAGS.get(value.strip().lower())
        if flag is not None and (
            field.kind == "boolean" or (field.kind == "number" and value.lower() in ("true", "false"))
        ):
            return _range(field, flag, flag)
        if field.kind in ("number", "date"):
            return _range(field, *self.extent(atom, value, field))
        whole = self.value(field, value)
        # A cell as the catalogue wrote it, such as "Green, Blue", asks for all of its items.
        if field.separator != "|" and len(items := split_list(value, field.separator)) > 1:
            return Or((whole, self.all_of(atom, [self.value(field, item) for item in items])))
        return whole

    def value(self, field: Field, text: str) -> Expression:
        is_number = len(text) <= EXACT_DIGITS and re.match(ITEM_NUMBER, text.strip())
        if field.kind == "list" and field.numeric and is_number:
            number = float(text.replace(",", "."))
            return _range(field, number, number)
        return _term(field, "values", value_hashes([value_asked(text, field)]).tolist())

    def all_of(self, atom: Atom, clauses: list[Expression]) -> Expression:
        if len(clauses) == 1:
            return clauses[0]
        self.word_count += len(clauses)
        if self.word_count > MAX_CLAUSES:
            raise self.error(atom, f"the expression's phrases are past the limit of {MAX_CLAUSES:,} words.")
        return And(tuple(clauses))

    def range(self, form: Form) -> Expression:
        usage = "(range price :gte 10 :lt 20)"
        subject, options = self.options(form, usage, ("gt", "gte", "lt", "lte"))
        field = self.field(
            subject,
            subject.value,
            "range",
            lambda each: each.numeric or each.kind in ("number", "date", "boolean"),
        )
        if not options:
            raise self.error(form, f"`range` needs a bound, as in {usage}.")
        lows, highs = [-math.inf], [math.inf]
        for option, atom in options.items():
            first, last = self.extent(atom, atom.value, field)
            if option.startswith("g"):
                lows.append(first if option == "gte" else math.nextafter(last, math.inf))
            else:
                highs.append(last if option == "lte" else math.nextafter(first, -math.inf))
        return _range(field, max(lows), min(highs))

    def near(self, form: Form) -> Expression:
        usage = "(near location :lat 53.8 :lon -1.5 :km 10)"
        subject, options = self.options(form, usage, ("lat", "lon", "km"))
        name = self.field(subject, subject.value, "near", lambda each: each.kind == "location").name
        if len(options) < 3:
            raise self.error(form, f"`near` needs :lat, :lon and :km, as in {usage}.")
        latitude, longitude = self.number(options["lat"], -90, 90), self.number(options["lon"], -180, 180)
        return Near(name, latitude, longitude, self.number(options["km"], 0, 1e9))

    def has(self, form: Form) -> Expression:
        if len(form.items) != 2 or not isinstance(subject := form.items[1], Atom):
            raise self.error(form, "`has` takes one field, as in (has price).")
        if canonical(subject.value) == "id":
            return And(())
        field = self.field(subject, subject.value, "has", lambda each: True)
        if field.kind in ("number", "date", "boolean"):
            return _range(field, -math.inf, math.inf)
        if field.kind == "location":
            return Near(field.name, 0.0, 0.0, math.inf)
        require_written(self.analyzer, f"Asking whether a document has `{field.name}`")
        return Has(field)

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

    def field(self, atom: Atom, name: str, operator: str, suits: Callable[[Field], bool]) -> Field:
        field = self.fields.get(canonical(name))
        if field and suits(field):
            return field
        cause = f"`{field.name}` is a {field.kind} field" if field else "there is no such field"
        usable = ["id"] * (operator == "term") + [each.name for each in self.fields.values() if suits(each)]
        raise self.error(atom, f"{cause}. The fields that `{operator}` takes: {listed_fields(usable)}.")

    def extent(self, atom: Atom, value: str, field: Field) -> tuple[float, float]:
        """The first and last number that `value` stands for: a date without a time is its whole day."""
        name = field.name
        if field.kind != "date":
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
