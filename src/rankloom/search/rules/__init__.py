"""Synonyms and rules: how a shop's staff correct a search. See docs/search/rules.md."""
