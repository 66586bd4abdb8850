"""Compares the rows of two results."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Any

from .tree import Type

Row = tuple[Any, ...]

# The average of a decimal has six places, and a rounded quotient has four, of which the last may differ.
TOLERANCE = 1.5e-4


def normalise(rows: Iterable[Sequence[Any]], types: Sequence[Type]) -> list[Row]:
    """Gives the values of `elt`'s JSON and those of DuckDB the same Python types."""
    return [tuple(_value(value, type) for value, type in zip(row, types, strict=True)) for row in rows]


def _value(value: object, type: Type) -> object:
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, str) and type is Type.TIMESTAMP:
        return datetime.fromisoformat(value).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    if value is not None and type in (Type.FLOAT, Type.INEXACT):
        return float(str(value))
    return value


def same_rows(left: list[Row], right: list[Row], types: Sequence[Type], ordered: bool) -> bool:
    if left == right:
        return True
    # No query that has an inexact column is ordered.
    if ordered or len(left) != len(right):
        return False
    if Type.INEXACT not in types:
        return Counter(left) == Counter(right)

    def split(row: Row) -> tuple[Row, Row]:
        exact = tuple(value for value, type in zip(row, types, strict=True) if type is not Type.INEXACT)
        return exact, tuple(value for value, type in zip(row, types, strict=True) if type is Type.INEXACT)

    unmatched = defaultdict(list)
    for exact, inexact in map(split, right):
        unmatched[exact].append(inexact)
    for exact, inexact in map(split, left):
        # The nearest, since a row that is only close enough may be the partner of another.
        nearest = min(unmatched[exact], key=lambda other: _distance(inexact, other), default=None)
        if nearest is None or _distance(inexact, nearest) > TOLERANCE:
            return False
        unmatched[exact].remove(nearest)
    return True


def _distance(left: Row, right: Row) -> float:
    def between(a: float | None, b: float | None) -> float:
        if a is None or b is None or not math.isfinite(a - b):
            return 0 if a == b else math.inf
        return abs(a - b)

    return max(map(between, left, right))
