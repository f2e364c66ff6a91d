"""A candidate's numbers, dates and booleans, and how they compare with any number in the query.

Such a number is often a year, a size or a sequel, and then a near miss is no match.
"""

from collections.abc import Iterator

import numpy as np

from rankloom._arrays import AT_ONCE, fetch_rows, in_eights
from rankloom._jit import inner_kernel, kernel
from rankloom.search.features.feature import Feature, Inputs, part
from rankloom.search.models import Models
from rankloom.text.ngrams import whole_numbers

_MOST_NUMBERS = 80  # in a spelling


def features(models: Models) -> Iterator[Feature]:
    yield Feature("numbers_only_in_query", part(_unshared, 0))
    yield Feature("numbers_only_in_title", part(_unshared, 1))
    names = [*models.schema.names("number", "date"), *models.schema.names("boolean")]
    for first in range(0, len(names), AT_ONCE):
        some = tuple(names[first : first + AT_ONCE])
        kinds = [models.schema.by_name[name].kind for name in some]
        arguments = in_eights(some), in_eights([kind == "date" for kind in kinds]), len(some)
        for at, name in enumerate(some):
            yield Feature(f"value:{name}", part(_values_and_gaps, 2 * at, *arguments))
            if kinds[at] != "boolean":
                yield Feature(
                    f"gap_to_query:{name}", part(_values_and_gaps, 2 * at + 1, *arguments), probes=name
                )


def _unshared(inputs: Inputs) -> np.ndarray:
    return unshared_numbers(*inputs.queries.records.spelling, *inputs.documents.spelling, *inputs.rows)


def _values_and_gaps(
    inputs: Inputs, names: tuple[str, ...], are_dates: tuple[bool, ...], count: int
) -> np.ndarray:
    columns = tuple(map(inputs.documents.numbers.__getitem__, names))
    return values_and_gaps(*inputs.queries.records.spelling, columns, are_dates, count, *inputs.rows)


@kernel
def unshared_numbers(
    asked: np.ndarray,
    asked_offsets: np.ndarray,
    titles: np.ndarray,
    title_offsets: np.ndarray,
    rows: np.ndarray,
    row_offsets: np.ndarray,
) -> np.ndarray:
    """The spellings of queries and titles, and rows (n,), each with its offsets -> (2, n).

    These count the distinct numbers that only the query has, and that only the title has.
    """
    counts, numbers = np.zeros((2, len(rows)), np.float32), np.empty((2, _MOST_NUMBERS), np.int64)
    own, held = numbers[0], numbers[1]
    for query in range(len(row_offsets) - 1):
        wanted = whole_numbers(asked, asked_offsets[query], asked_offsets[query + 1], own)
        fetch_rows(titles, title_offsets, rows, row_offsets[query], row_offsets[query + 1])
        for at in range(row_offsets[query], row_offsets[query + 1]):
            count = whole_numbers(titles, title_offsets[rows[at]], title_offsets[rows[at] + 1], held)
            counts[0, at] = _only_in(own, wanted, held, count)
            counts[1, at] = _only_in(held, count, own, wanted)
    return counts


@inner_kernel
def _only_in(numbers: np.ndarray, count: int, others: np.ndarray, other_count: int) -> int:
    """How many distinct values of numbers[:count] are not in others[:other_count]."""
    total = 0
    for at in range(count):
        is_new = True
        for place in range(at):
            is_new &= numbers[place] != numbers[at]
        for place in range(other_count):
            is_new &= others[place] != numbers[at]
        total += is_new
    return total


@kernel
def values_and_gaps(
    asked: np.ndarray,
    asked_offsets: np.ndarray,
    columns: tuple[np.ndarray, ...],
    are_dates: tuple[bool, ...],
    count: int,
    rows: np.ndarray,
    row_offsets: np.ndarray,
) -> np.ndarray:
    """Queries' spellings, the first `count` columns (all,), rows (n,) with offsets -> (2 * count, n).

    Each column gives its values, and their gaps to the closest number in the query; NaN if either has none.
    A date counts days, since float32 would round its seconds. A query names its year.
    """
    result, numbers = np.full((2 * count, len(rows)), np.nan, np.float32), np.empty(_MOST_NUMBERS, np.int64)
    for query in range(len(row_offsets) - 1):
        wanted = whole_numbers(asked, asked_offsets[query], asked_offsets[query + 1], numbers)
        for field in range(count):
            column, is_date = columns[field], are_dates[field]
            for at in range(row_offsets[query], row_offsets[query + 1]):
                value, gap = column[rows[at]] / 86400 if is_date else column[rows[at]], np.nan
                for place in range(wanted):
                    gap = np.fmin(
                        gap, abs((1970 + np.floor(value / 365.2425) if is_date else value) - numbers[place])
                    )
                result[2 * field, at], result[2 * field + 1, at] = value, gap
    return result
