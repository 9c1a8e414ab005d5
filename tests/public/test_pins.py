"""The pins let additions through, and nothing else."""

import pytest

from tests.public.pins import ANY_KEY, json_breaches, member_breaches, signature_breaches


@pytest.mark.parametrize(
    ("value", "holds"),
    [
        ({"rows": {"x": [{"a": 1}, {"b": "c"}]}}, True),
        ({"rows": {"y": [{"b": "c", "new": 1}, {"a": 2}]}, "new": 1}, True),
        ({"rows": {"x": [{"a": 1}]}}, False),
        ({"rows": {"x": [{"a": 1}, {"b": "c"}, {"renamed": 1}]}}, False),
        ({"rows": {"x": [{"a": "1"}, {"b": "c"}]}}, False),
        ({"rows": {"x": [{"a": 1}, {"b": "d"}]}}, False),
        ({"rows": {"x": []}}, False),
        ({"rows": {}}, False),
        ({"rows": None}, False),
        ({"renamed": {"x": [{"a": 1}, {"b": "c"}]}}, False),
    ],
)
def test_json(value, holds):
    assert (json_breaches(value, {"rows": {ANY_KEY: [{"a": int}, {"b": "c"}]}}) == []) == holds


@pytest.mark.parametrize(
    ("function", "holds"),
    [
        (lambda a, b=1, *, c=2: None, True),
        (lambda a, b=1, new=0, *, newer=0, c=2, **rest: None, True),
        (lambda a, new=0, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, new: None, False),
        (lambda a, b=1, *, c=3: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
        (lambda a, b=1: None, False),
    ],
)
def test_signatures(function, holds):
    assert (signature_breaches(function, lambda a, b=1, *, c=2: None) == []) == holds


def test_members():
    assert member_breaches(1j, {"real": float}) == []
    assert len(member_breaches(1j, {"real": str, "missing": float})) == 2
