"""The text as it was understood, where a word was respelt."""

import numpy as np

from rankloom.search.collectors.page import Page
from rankloom.search.rewriting.forms import held_forms
from rankloom.text.analyzer import IS_UNSPACED
from rankloom.text.tokens import UNSPACED


def correction(page: Page) -> None:
    """Of a word's several guesses, the one in the best hit is the likeliest, given the other words."""
    tier = next((each for each in page.tiers if len(each.places.values)), page.tiers[0])
    words = tier.batch.queries.words[0]
    if not len(tier.places.values) or not any(word.is_respelt for word in words):
        return
    records, (row,) = tier.batch.snapshot.records(tier.candidates.docs.values[tier.places.values[:1]])
    title = records.tokens[tier.batch.models.schema.title].row(row)
    everything = np.concatenate([tokens.row(row) for tokens in records.tokens.values()])
    # A token is a hash, so the characters that pinyin stands for are taken from the hit's title.
    tokens = tier.batch.models.analyzer.tokens
    characters = {
        tokens[each]: each
        for each in IS_UNSPACED.findall(records.spelling.row(row).tobytes().decode("utf-32-le"))
    }
    text, was_unspaced = "", False
    for word, *held in zip(words, held_forms(words, title), held_forms(words, everything), strict=True):
        form = word.forms[0] if word.is_as_typed else next(filter(None, held), word.forms[0])
        is_unspaced = bool(form.tokens[0] & UNSPACED)
        is_shown = form.is_pinyin and all(token in characters for token in form.tokens)
        spelling = "".join(characters[token] for token in form.tokens) if is_shown else form.spelling
        text += " " * (not (was_unspaced and is_unspaced)) + spelling
        was_unspaced = is_unspaced
    page.of_page["corrected"] = text.strip()
