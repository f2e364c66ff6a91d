"""Suggestions for a text: popular past queries, and then titles."""

import threading
from contextlib import suppress
from itertools import chain
from numbers import Integral
from time import monotonic

from rankloom._errors import InputError
from rankloom.search.access import public_reader
from rankloom.search.models import Models
from rankloom.search.request import check_text
from rankloom.search.rules.compiled import rules_of
from rankloom.stores.journal import Journal
from rankloom.stores.protocol import Reader, Snapshot, Store
from rankloom.suggestions.popularity import Popularity
from rankloom.suggestions.titles import MOST_CHARACTERS, find_titles, title_texts
from rankloom.suggestions.vetting import Verdicts, vetted
from rankloom.text.words import split_words

MOST_SUGGESTIONS = 50
_FRESH_SECONDS, _OLDEST_SECONDS = 1, 300
_REST = 20  # times as long as it took to read the log
_UNNOTICED_SECONDS = 0.03


def suggestions(
    reader: Reader[Models], view: Snapshot, popularity: Popularity, verdicts: Verdicts, text: str, k: int
) -> list[str]:
    """Only what finds a document in `view`, which is the reader's snapshot or a part of it.

    Each view of each commit needs `verdicts` of its own.
    """
    models, words = reader.commit.models, split_words(text)
    if len(text) > MOST_CHARACTERS or (text.strip() and not words):
        return []
    chosen: dict[str, str] = {}

    def is_full_with(suggestion: str) -> bool:
        chosen.setdefault("".join(split_words(suggestion)), suggestion)
        return len(chosen) == k

    if not any(map(is_full_with, vetted(popularity.completing(words), view, models, verdicts, k))):
        titles = find_titles(view, models, popularity, text, k)
        guesses = iter(()) if chosen or titles.is_literal else popularity.nearly_completing(words)
        rest = chain(vetted(guesses, view, models, verdicts, k), title_texts(reader, view, titles.docs, k))
        any(map(is_full_with, rest))
    return list(chosen.values())


class Suggester:
    """Keeps what suggesting needs between two keystrokes. Threads may share it."""

    def __init__(self, store: Store[Models]) -> None:
        self._store, self._popularity = store, _FreshPopularity()
        self._verdicts: dict[bool, tuple[str, Verdicts]] = {}  # by `is_public`, with their commit's token

    def suggest(self, text: str, k: int, is_public: bool = False) -> list[str]:
        check_text(text)
        if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= MOST_SUGGESTIONS:
            raise InputError(f"k is {k!r}. It must be a whole number from 1 to {MOST_SUGGESTIONS}.")
        with self._store.reading() as reader:
            commit = reader.commit
            if commit.models.analyzer.is_format_1:
                raise InputError(
                    "Suggestions need a newer format than this engine has. Run `rankloom refit` on it."
                )
            token, verdicts = self._verdicts.get(is_public, ("", {}))
            if token != commit.token:
                self._verdicts[is_public] = commit.token, (verdicts := {})
            popularity = self._popularity.of(commit.models, self._store.journal)
            seen = public_reader(reader) if is_public else reader
            view = rules_of(commit).visible(seen.commit.snapshot)
            return suggestions(seen, view, popularity, verdicts, text, int(k))

    def close(self) -> None:
        self._popularity.close()


class _FreshPopularity:
    """The log is read anew rather than followed, so that late clicks count and erased searches don't."""

    def __init__(self) -> None:
        self._latest: Popularity | None = None
        self._started = self._seconds = 0.0  # of the last reading
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def of(self, models: Models, journal: Journal) -> Popularity:
        """A long log is read in the background, unless the last reading is too old to serve meanwhile."""
        with self._lock:
            latest, age = self._latest, monotonic() - self._started
            if latest is None or latest.models is not models or age > _OLDEST_SECONDS:
                self.close()
                return self._read(models, journal)
            if age > max(_FRESH_SECONDS, _REST * self._seconds) and not (
                self._thread and self._thread.is_alive()
            ):
                if self._seconds < _UNNOTICED_SECONDS:
                    return self._read(models, journal)
                self._thread = threading.Thread(target=self._try_reading, args=(models, journal))
                self._thread.start()
            return latest

    def close(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def _read(self, models: Models, journal: Journal) -> Popularity:
        started = monotonic()
        self._latest = popularity = Popularity(models, journal)
        self._started, self._seconds = started, monotonic() - started
        return popularity

    def _try_reading(self, models: Models, journal: Journal) -> None:
        with suppress(OSError, InputError):  # A caller hears of it once the last reading is too old.
            self._read(models, journal)
