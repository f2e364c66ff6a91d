"""Fuzzy and prefix matching against RapidFuzz, on the words of whatever documents are live."""

import random
import string

import pytest
from rapidfuzz.distance import OSA

import rankloom
from rankloom.search.models import Models
from rankloom.stores.folder import merging
from rankloom.stores.opening import open_store

ENDINGS = "", "", "", "s", "ing"  # Spellings of one stem must come and go one by one.


def made_up(chance):
    return "".join(chance.choices("abcdя", k=chance.randint(1, 6))) + chance.choice(ENDINGS)


def slow_near(words, typed, edits, same_start, as_prefix):
    def distance(word):
        starts = [word[:end] for end in range(len(word) + 1)] if as_prefix else [word]
        return min(OSA.distance(typed, each) for each in starts)

    eligible = (word for word in words if word[0] == typed[0] or not same_start)
    return {word: distance(word) for word in eligible if distance(word) <= edits}


def check_lexicon(lexicon, words, chance):
    asked = [*sorted(words), *(made_up(chance) for _ in range(5))]
    found = lexicon.spelt(asked * 2)
    assert {spelling: [word.spelling for word in each] for spelling, each in found.items()} == {
        word: [word] for word in words
    }
    for typed in (made_up(chance) for _ in range(12)):
        assert bool(lexicon.spelt([typed])) == (typed in words)
        assert {each.spelling for each in lexicon.starting(typed[:2])} == {
            word for word in words if word.startswith(typed[:2])
        }
        for options in (1, True, False), (2, True, False), (1, False, False), (1, True, True):
            found = lexicon.near(typed, *options)
            assert {each.spelling: each.edits for each in found} == slow_near(words, typed, *options)
            assert [each.edits for each in found] == sorted(each.edits for each in found)


def random_writes(engine, live, chance, steps):
    """Yields the live documents' words after each add, replacement or delete."""
    for _ in range(steps):
        ids = [chance.choice(string.ascii_uppercase) for _ in range(chance.randint(1, 6))]
        if chance.random() < 0.6:
            added = {each: [made_up(chance) for _ in range(4)] for each in ids}
            engine.add(
                [
                    {"id": each, "title": words[0], "about": " ".join(words[1:])}
                    for each, words in added.items()
                ]
            )
            live |= added
        else:
            engine.delete(ids)
            live = {each: words for each, words in live.items() if each not in ids}
        yield {word for words in live.values() for word in words}


FIRST = {"id": "first", "title": "abc", "about": "bad cab dab"}


@pytest.mark.parametrize("seed", range(3))
def test_the_lexicon_equals_a_scan_through_adds_deletes_and_merges(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(merging, "_SMALL", 2)
    chance, counts = random.Random(seed), set()
    with rankloom.fit([FIRST], None, tmp_path, config={"fields": {"about": "text"}}) as engine:
        store = open_store(tmp_path, Models.load)
        for words in random_writes(engine, {"first": ["abc", "bad", "cab", "dab"]}, chance, 25):
            lexicon = store.latest().snapshot.lexicon
            check_lexicon(lexicon, words, chance)
            counts.add(len(lexicon.vocabularies))
        store.close()
    assert len(counts) > 1
