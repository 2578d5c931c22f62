from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from onhand import InvalidInput, LimitExceeded
from onhand.toolkit import check_name, decode_json, encode_json, prefix_end, seconds, to_timestamp

seeded = settings(derandomize=True, deadline=None, database=None)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


class Reading(BaseModel):
    value: float = Field(0, alias="Value")
    token: SecretStr | None = None


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


@seeded
@given(JSON)
def test_json_comes_back_the_same(value):
    assert repr(decode_json(encode_json(value))) == repr(value)


@pytest.mark.parametrize(
    "value", [nested(64), 2**13_999, Reading(Value=1.5)], ids=lambda value: type(value).__name__
)
def test_values_at_the_limits_come_back(value):
    assert decode_json(encode_json(value), Reading if isinstance(value, Reading) else None) == value


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (Reading(Value=float("nan")), InvalidInput, "NaN"),
        (Reading(token="hunter2"), InvalidInput, "holds a secret"),
        (datetime.now(), InvalidInput, "holds a datetime"),
        ("\ud800", InvalidInput, "can't be stored"),
        (nested(65), LimitExceeded, "64 levels"),
        (2**14_000, LimitExceeded, "14,000 bits"),
        ([0] * 1_000_001, LimitExceeded, "1,000,000 values"),
        (["é" * 1_000_000] * 9, LimitExceeded, "16,777,216 bytes"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_value_that_would_not_come_back_is_refused(value, error, words):
    with pytest.raises(error, match=words):
        encode_json(value)


@pytest.mark.parametrize("name", ["", "a\0", "\ud800", "é" * 129, 7, None], ids=ascii)
def test_name_that_a_store_could_not_keep_is_refused(name):
    with pytest.raises(InvalidInput, match="the name"):
        check_name(name, "the name")


@seeded
@given(*[st.text("a\ud7ff\ue000\U0010ffff", max_size=3)] * 2)
def test_prefix_range_holds_exactly_the_keys_with_the_prefix(prefix, key):
    end = prefix_end(prefix)
    in_range = key >= prefix and (end is None or key.encode() < end.encode())
    assert in_range == key.startswith(prefix)


@pytest.mark.parametrize("duration", [0, -1, float("nan"), float("inf"), "5", True, timedelta.max])
def test_wrong_duration_is_refused(duration):
    with pytest.raises(InvalidInput, match="ttl"):
        seconds(duration, "ttl")


def test_time_without_a_zone_is_refused():
    with pytest.raises(InvalidInput, match="time zone"):
        to_timestamp(datetime.now(), "due")
