"""The journals pair a record's values with the saved names by position."""

from rankloom.stores.journal import SAVED_RATING_FIELDS, SAVED_SEARCH_FIELDS, LoggedSearch, Rating


def test_each_value_is_saved_under_its_own_name():
    assert list(LoggedSearch._fields) == SAVED_SEARCH_FIELDS
    assert list(Rating._fields) == SAVED_RATING_FIELDS == ["query", "context", "doc_id", "grade", "time"]
