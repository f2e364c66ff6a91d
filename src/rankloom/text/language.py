"""Choose a catalogue's stemmer from its commonest words."""

from collections import Counter
from collections.abc import Iterable

from rankloom.text.words import split_words

# Folded function words that are frequent in one language and rare in the others.
_TELLING_WORDS = {
    "english": "the and of with for is that from",
    "french": "les et des pour avec est une dans du",
    "german": "und der mit fur ist das ein nicht von",
    "spanish": "los las y para con una por del el",
    "portuguese": "com nao uma os dos para em do ao",
    "italian": "di il che per della con gli una sono",
    "dutch": "het een van voor met niet zijn",
    "swedish": "och att som med av ar till",
    "danish": "og til af med er ikke som",
    "finnish": "ja ei etta ovat kanssa tai seka",
    "turkish": "ve bir icin ile bu olarak",
    "indonesian": "dan yang dengan untuk dari ini",
    "russian": "и в на с для не что из",
    "greek": "και το με για του την",
    "arabic": "في من على مع عن",
    "hindi": "के है में और की से",
}
# Of Lorem ipsum, whose `et` and `est` would otherwise vote for French.
_PLACEHOLDER_WORDS = frozenset(
    "lorem ipsum dolor amet consectetur adipiscing elit eiusmod incididunt labore dolore aliqua enim veniam "  # noqa: SIM905
    "quis nostrud ullamco nisi consequat duis velit nulla pellentesque morbi senectus netus malesuada turpis "
    "egestas vestibulum tortor quam feugiat ultricies eget donec aenean mauris placerat eleifend aliquam "
    "etiam nunc praesent quia voluptas voluptatem omnis autem rerum quod quae sunt sed ut aut eos".split()
)
_ENOUGH_SHARE = 0.02


def guess_language(texts: Iterable[str]) -> str:
    """English, unless another language clearly shows. Its stemmer leaves other scripts alone."""
    worded = (split_words(text[:2000]) for text in texts)
    real = (words for words in worded if len(_PLACEHOLDER_WORDS.intersection(words)) < 2)
    counts = Counter(word for words in real for word in words)
    votes = {name: sum(counts[word] for word in words.split()) for name, words in _TELLING_WORDS.items()}
    best = max(votes, key=votes.__getitem__)
    clear = votes[best] >= max(3, _ENOUGH_SHARE * counts.total(), 2 * votes["english"])
    return best if clear else "english"
