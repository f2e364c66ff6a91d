"""What the words of a query may mean, given the words of the live catalogue."""

from collections.abc import Container, Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from rankloom.index.lexicon import Lexicon
from rankloom.search.rewriting import guesses
from rankloom.search.rewriting.forms import AS_TYPED, SAME_WORD, TWO_EDITS, Form, QueryWord
from rankloom.search.rewriting.pinyin import read_pinyin
from rankloom.search.rewriting.synonyms import Synonyms
from rankloom.stores.protocol import Snapshot
from rankloom.text import Analyzer
from rankloom.text.analyzer import LONGEST_WORD, STEM_MARK
from rankloom.text.names import cut_and_whole_title
from rankloom.text.tokens import UNSPACED, term_for, token_for
from rankloom.text.words import ITEM_BREAK, TEXT_BREAK, can_join, is_spelt

MOST_REWRITTEN = 32  # words of a query; the rest are taken as typed
_MOST_GUESSED = 12  # unknown words of a query
_RARE = 3  # A word in no more documents than this may itself be a slip.
_RARE_IDF = np.log(1000)  # In a small catalogue, every word is in only a few titles.


def rewrite(
    text: str,
    snapshot: Snapshot,
    analyzer: Analyzer,
    title: str,
    learned: Lexicon | None,
    synonyms: Synonyms | None,
    prefix: bool,
) -> list[QueryWord]:
    """`learned` has the words that past searchers used, and that no document has."""
    written = analyzer.split(text.replace(ITEM_BREAK, " ").replace(TEXT_BREAK, " "))
    typed = [Form(analyzer.spellings[each], (analyzer.tokens[each],), AS_TYPED) for each in written]
    words: list[QueryWord] = []
    if typed and (lexicon := snapshot.lexicon) is not None:
        words = _Rewriter(snapshot, lexicon, analyzer, title, learned, synonyms).words(written, typed, prefix)
        del typed[:MOST_REWRITTEN]
    for form in typed:
        words.append(QueryWord(form.spelling, [form]))
    return words


class _Rewriter(NamedTuple):
    snapshot: Snapshot
    lexicon: Lexicon
    analyzer: Analyzer
    title: str
    learned: Lexicon | None
    synonyms: Synonyms | None

    def words(self, written: list[str], typed: list[Form], prefix: bool) -> list[QueryWord]:
        last, written, typed = len(typed) - 1, written[:MOST_REWRITTEN], typed[:MOST_REWRITTEN]
        spellings = [form.spelling for form in typed]
        joins = [one + other if can_join(one, other) else "" for one, other in pairwise(spellings)]
        held, counts, spelt = self._held([*written, *filter(None, joins)])
        words: list[QueryWord] = []
        at, guessed, tokens = 0, 0, [form.tokens[0] for form in typed]
        while at < len(typed):
            own, forms, taken = typed[at], held[written[at]], 1
            join = joins[at] if at < len(joins) else ""
            joined = [form._replace(cost=SAME_WORD) for form in held[join]] if held.get(join) else []
            size, synonyms = self._synonyms(tokens, at)
            if synonyms and (size > 1 or not forms or own.tokens[0] & UNSPACED):  # It needs no guess.
                phrase = ("" if own.tokens[0] & UNSPACED else " ").join(spellings[at : at + (taken := size)])
                words.append(
                    QueryWord(phrase, [Form(phrase, tuple(tokens[at : at + size]), AS_TYPED), *synonyms])
                )
            elif own.tokens[0] & UNSPACED or len(own.spelling) > LONGEST_WORD:
                words.append(QueryWord(own.spelling, [own]))
            elif joined and not synonyms and not (forms and held[written[at + 1]]):
                words.append(QueryWord(" ".join(spellings[at : at + (taken := 2)]), joined))
            elif forms:
                is_cut = at == last and (
                    prefix or self._may_be_cut_short(own, own.spelling in spelt, spellings)
                )
                if extra := self._beside_known(own, counts[written[at]], is_cut):
                    synonyms = [*synonyms, *_new(extra, words)]
                words.append(QueryWord(own.spelling, forms + synonyms, joined, None, True))
            elif (guessed := guessed + 1) > _MOST_GUESSED:
                words.append(QueryWord(own.spelling, [own]))
            elif chinese := read_pinyin(spellings[at:], self.snapshot, self.lexicon, at == last or prefix):
                taken, read = chinese
                if at == last and len(read[0].forms[0].tokens) == 1:  # `pian` may be piano, too.
                    completed = guesses.completions(own.spelling, self.lexicon)
                    read = [QueryWord(own.spelling, [*completed, *read[0].forms])]
                words += read
            else:
                forms = guesses.for_unknown(own.spelling, self.snapshot, self.lexicon, at == last, prefix)
                forms = _new(forms, words) or forms[:1]
                is_learned = False
                if not forms and self.learned is not None:
                    is_learned = bool(forms := guesses.among_learned(own.spelling, self.learned, at == last))
                if forms and (of_guess := self._synonyms(forms[0].tokens, 0))[0] == len(forms[0].tokens):
                    forms += [each._replace(cost=min(forms[0].cost + 1, TWO_EDITS)) for each in of_guess[1]]
                words.append(QueryWord(own.spelling, forms or [own], unknown=own, is_learned=is_learned))
            at += taken
        return words

    def _synonyms(self, tokens: Sequence[int], at: int) -> tuple[int, list[Form]]:
        return self.synonyms.at(tokens, at, self.snapshot) if self.synonyms else (0, [])

    def _held(self, written: list[str]) -> tuple[dict[str, list[Form]], dict[str, int], Container[str]]:
        """The catalogue's forms of each word, with no guessing; in how many documents; and its spellings."""
        analyzer, words = self.analyzer, list(dict.fromkeys(written))
        offered = [(word, analyzer.tokens[word], AS_TYPED) for word in words]
        keys = [(word, analyzer.spellings[word]) for word in words]
        for word in words if analyzer.language != "english" else ():  # Its stemmer knows no accents.
            if is_spelt(analyzer.spellings[word]):
                stems = analyzer.stems(word)
                offered += [(word, token_for(each, each), SAME_WORD) for each in stems[1:]]
                keys += [(word, STEM_MARK + each) for each in stems]
        terms = [term_for(token) for _, token, _ in offered]
        counts = self.snapshot.frequencies(np.array(terms, np.uint64)).tolist()
        spelt = self.lexicon.spelt([key for _, key in keys])
        held: dict[str, list[Form]] = {word: [] for word in words}
        for word, token, cost in compress(offered, counts):
            held[word].append(Form(analyzer.spellings[word], (token,), cost))
        for word, key in keys:
            for _, tokens, _, _ in spelt.get(key, ()):
                is_other = tokens[1:] or term_for(tokens[0]) != term_for(analyzer.tokens[word])
                if is_other and not tokens[0] & UNSPACED:
                    held[word].append(Form(analyzer.spellings[word], tokens, SAME_WORD))
        return held, dict(zip(words, counts, strict=False)), spelt

    def _beside_known(self, word: Form, documents: int, is_cut: bool) -> list[Form]:
        """Looser forms of a word that the catalogue has."""
        forms = guesses.completions(word.spelling, self.lexicon) if is_cut else []
        if 0 < documents <= _RARE:
            forms += guesses.far_commoner(word.spelling, documents, self.lexicon)
        return forms

    def _may_be_cut_short(self, word: Form, is_so_spelt: bool, spellings: list[str]) -> bool:
        """The start of a word is often another's stem, or a word somewhere, but seldom one in many titles.

        Even that is cut short where the whole query is the start of a title, as `true roman` is.
        """
        if len(word.spelling) < guesses.FEWEST_LETTERS or not is_spelt(word.spelling):
            return False
        term = np.array([term_for(word.tokens[0])], np.uint64)
        titles = self.snapshot.frequencies(term, self.title)[0] if is_so_spelt else 0
        if not titles or (titles <= _RARE and self.snapshot.idf(term, [self.title])[1, 0] > _RARE_IDF):
            return True
        names = cut_and_whole_title(spellings)
        starts, equals = self.snapshot.frequencies(np.array(names, np.uint64)).tolist() if names else (0, 0)
        return bool(starts and not equals)


def _new(guessed: list[Form], earlier: list[QueryWord]) -> list[Form]:
    """In `red r`, the second word is not `red`."""
    taken = {tuple(map(term_for, word.forms[0].tokens)) for word in earlier} if guessed else ()
    return [form for form in guessed if tuple(map(term_for, form.tokens)) not in taken]
