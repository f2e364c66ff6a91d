"""When a call is tried again, and what the last try gives."""

import pytest

from rankloom._retry import pauses_within, retry


def tried(outcomes, pauses):
    """Each try takes the next outcome. None and `TimeoutError` ask for another."""

    def call():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    return retry(call, pauses, lambda result: result is None, lambda error: isinstance(error, TimeoutError))


def test_it_stops_at_the_first_good_result():
    assert tried([None, TimeoutError(), "first", "second"], [0] * 5) == "first"


def test_the_last_try_stands():
    assert tried([None, None, "too late"], [0]) is None
    with pytest.raises(TimeoutError):
        tried([TimeoutError(), "too late"], pauses_within(0, 0))


def test_another_error_is_raised_at_once():
    with pytest.raises(KeyError):
        tried([KeyError(), "never"], [0] * 5)
