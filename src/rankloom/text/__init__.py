"""Tokens and n-grams, for any script."""

from rankloom.text.analyzer import Analyzer
from rankloom.text.hashing import hash_text, hash_texts
from rankloom.text.language import guess_language
from rankloom.text.words import fold

__all__ = ["Analyzer", "fold", "guess_language", "hash_text", "hash_texts"]
