"""The ranker's features in plain words. docs/learning/ranking.md defines them exactly."""

_VERSUS_BEST = {"/best": "as a share of the best candidate's", "-best": "as its gap to the best candidate's"}
# Each {} is a part of the name that follows a colon.
_MEANINGS = {
    "bm25": "Keyword score",
    "bm25:{}": "Keyword score in “{}”",
    "1/rank:{}": "How high the source “{}” placed it",
    "exact_match": "The query is its title, code or id",
    "query_length": "Words in the query",
    "coverage": "Share of the query that is matched",
    "coverage:{}": "Share of the query that is matched in “{}”",
    "title_coverage": "Share of the query that is matched in the title",
    "needed": "Share of the query's essential words that is matched",
    "needed:{}": "Share of the query's essential words that is matched in “{}”",
    "title_needed": "Share of the query's essential words that is matched in the title",
    "phrase": "Neighbouring words of the query that stand together",
    "phrase:{}": "Neighbouring words of the query that stand together in “{}”",
    "title_phrase": "Neighbouring words of the query that stand together in the title",
    "as_typed": "Share of the query that is matched just as it was typed",
    "as_typed:{}": "Share of the query that is matched in “{}” just as it was typed",
    "closeness": "How closely the matched words are spelt like the query's",
    "closeness:{}": "How closely the matched words of “{}” are spelt like the query's",
    "respelt": "How far the query had to be respelt",
    "filled:{}": "Share of the words of “{}” that are in the query",
    "title_length": "Words in the title",
    "title_first_match": "How far into the title the first match is",
    "title_run/query": "Longest phrase shared with the title, as a share of the query",
    "title_run/title": "Longest phrase shared with the query, as a share of the title",
    "title_like_leaders": "Likeness of its title to those of the best candidates",
    "title_salience_asked": "Often-searched words of the title that are in the query",
    "title_salience_unasked": "Often-searched words of the title that are not in the query",
    "trigrams": "Likeness in spelling of query and title",
    "trigrams_of_query": "Share of the query's spelling that is in the title",
    "trigrams_of_title": "Share of the title's spelling that is in the query",
    "cosine:{}": "Likeness in meaning to the query, by the embedding “{}”",
    "like_leaders:{}": "Likeness in meaning to the best candidates, by the embedding “{}”",
    "hadamard:{}:{}": "Agreement with the query in the embedding “{}”, on axis {}",
    "query_vector:{}:{}": "The query in the embedding “{}”, on axis {}",
    "document_vector:{}:{}": "The document in the embedding “{}”, on axis {}",
    "numbers_only_in_query": "Numbers of the query that the title lacks",
    "numbers_only_in_title": "Numbers of the title that the query lacks",
    "value:{}": "The document's “{}”",
    "gap_to_query:{}": "How far “{}” is from a number in the query",
    "distance_km:{}:{}": "Distance from the searcher's “{}” to the document's “{}”",
    "searcher:{}": "The searcher's “{}”",
    "difference:{}": "How far the searcher's “{}” is from the document's",
    "same:{}": "The searcher and the document share their “{}”",
    "alike:{}:{}": "Likeness of the searcher's “{}” to the document's “{}”",
    "popularity": "How often it was relevant to past searches",
    "votes:words": "Relevance to past queries with similar words",
    "votes:results": "Relevance to past queries with similar results",
    "votes:{}": "Relevance to past queries of similar meaning, by the embedding “{}”",
    "votes_close:words": "Relevance to past queries with nearly the same words",
    "votes_close:results": "Relevance to past queries with nearly the same results",
    "votes_close:{}": "Relevance to past queries of nearly the same meaning, by the embedding “{}”",
}


def meaning_of(name: str) -> str | None:
    for suffix, comparison in _VERSUS_BEST.items():
        if name.endswith(suffix) and (meaning := meaning_of(name.removesuffix(suffix))):
            return f"{meaning}, {comparison}"
    if name in _MEANINGS and "{" not in name:
        return _MEANINGS[name]
    for most_colons in 2, 1:  # A field's own name may hold one.
        kind, *parts = name.split(":", most_colons)
        if template := _MEANINGS.get(kind + ":{}" * len(parts)):
            return template.format(*parts)
    return None
