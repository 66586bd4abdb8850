"""Makes a failing query smaller, one edit of its tree at a time."""

import time
from collections.abc import Callable, Iterator
from dataclasses import MISSING, fields, replace
from itertools import islice
from typing import Any

from .data import DOMAINS
from .expressions import literal
from .render import render
from .ties import UnbreakableTies
from .tree import (
    Column,
    Derived,
    Expr,
    Join,
    Literal,
    Node,
    Query,
    Select,
    SetOperation,
    Table,
    Window,
    outputs_of,
    walk,
)

# The items of these fields are known by their positions, and so cannot be left out.
POSITIONAL = {"arguments", "names"}


def shrink(query: Query, fails: Callable[[Query], bool], seconds: float = 30) -> Query:
    """An edit may leave a column undefined, so `fails` must be false for a query that is not valid."""
    deadline = time.monotonic() + seconds
    sql = render(query)
    tried = {sql}
    # After an edit that works, the search goes on from there, since the edits before it will mostly not work again.
    position, has_shrunk = 0, False
    while time.monotonic() < deadline:
        for candidate in islice(_edits(query), position, None):
            if time.monotonic() >= deadline:
                break
            try:
                shorter = render(candidate)
            except UnbreakableTies:
                shorter = sql
            if len(shorter) < len(sql) and shorter not in tried:
                tried.add(shorter)
                if fails(candidate):
                    query, sql, has_shrunk = candidate, shorter, True
                    break
            position += 1
        else:
            if not has_shrunk:
                break
            position, has_shrunk = 0, False
    return query


def _edits(node: Node) -> Iterator[Any]:
    """Each tree that differs from this one in one place, the larger cuts first."""
    yield from _replacements(node)
    for field in fields(node):
        value = getattr(node, field.name)
        changes: list[Any] = []
        if field.default is not MISSING and value != field.default and field.name != "source":
            changes.append(field.default)
        if isinstance(value, tuple) and field.name not in POSITIONAL and len(value) > 1:
            changes += [value[:index] + value[index + 1 :] for index in range(len(value))]
        for change in changes:
            yield _with(node, field.name, change)
    for name, value in vars(node).items():
        if isinstance(node, Window) and name == "function":
            # A window's function has to stay, though its arguments may shrink.
            yield from (replace(node, function=edit) for edit in _item_edits(value, "arguments"))
        elif isinstance(value, Node):
            yield from (_with(node, name, edit) for edit in _edits(value))
        elif isinstance(value, tuple):
            yield from _item_edits(node, name)


def _item_edits(node: Node, name: str) -> Iterator[Any]:
    items = getattr(node, name)
    for index, item in enumerate(items):
        if isinstance(item, Node):
            for edit in _edits(item):
                yield _with(node, name, (*items[:index], edit, *items[index + 1 :]))


def _with(node: Node, name: str, value: Any) -> Node:  # noqa: ANN401
    return replace(node, **{name: value})


def _replacements(node: Node) -> Iterator[Node]:
    if isinstance(node, Query):
        yield from (inner for inner in islice(walk(node), 1, None) if isinstance(inner, Query))
    if isinstance(node, SetOperation) and len(outputs_of(node)) > 1:
        yield from (_without_output(node, index) for index in range(len(outputs_of(node))))
    if isinstance(node, Join):
        yield from (node.left, node.right)
    if isinstance(node, Derived):
        yield from (Table(inner.name, node.alias) for inner in walk(node) if isinstance(inner, Table))
    if isinstance(node, Expr) and not isinstance(node, Literal | Column):
        parts = islice(walk(node, into_queries=False), 1, None)
        function = node.function if isinstance(node, Window) else None
        yield from (part for part in parts if isinstance(part, Expr) and part.type is node.type and part != function)
    # A constant in the place of a column frees whatever defines that column.
    if isinstance(node, Expr) and not isinstance(node, Literal) and node.type.is_exact:
        yield literal(node.type, DOMAINS[node.type][:3][-1])


def _without_output(query: Query, index: int) -> Query:
    if isinstance(query, Select):
        return replace(query, outputs=query.outputs[:index] + query.outputs[index + 1 :])
    return replace(query, left=_without_output(query.left, index), right=_without_output(query.right, index))
