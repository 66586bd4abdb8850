"""Finds the further sort keys that leave a query only one right result.

They are worked out when a query is rendered and are no part of its tree, so they stay right while it is shrunk.
"""

from .data import TABLES, TYPES
from .tree import (
    UNNEST,
    Call,
    Column,
    Derived,
    Expr,
    Join,
    Select,
    Source,
    Table,
    Values,
    Window,
    columns_of,
    walk,
)


class UnbreakableTies(Exception):
    """Two windows may each number identical rows in their own way."""


def source_columns(source: Source | None) -> list[Column]:
    match source:
        case Table(name, alias):
            return [Column(TYPES[column], alias, column) for column in TABLES[name].names]
        case Values(alias, names, _):
            return [Column(TYPES[name], alias, name) for name in names]
        case Derived(query, alias):
            return columns_of(query, alias)
        case Join(left, right):
            return source_columns(left) + source_columns(right)
    return []


def unique_key(select: Select) -> tuple[Expr, ...]:
    """What tells apart the rows that the windows of `select` see. It is empty if that is not known."""
    if select.grouping_sets:
        return ()
    return select.group or _source_key(select.source)


def _source_key(source: Source | None) -> tuple[Expr, ...]:
    match source:
        case Table(name, alias):
            return tuple(Column(TYPES[column], alias, column) for column in TABLES[name].key)
        case Derived(Select() as select, alias):
            columns = columns_of(select, alias)
            if select.distinct:
                return tuple(columns)
            exprs, key = [output.expr for output in select.outputs], unique_key(select)
            unnests = any(isinstance(expr, Call) and expr.template == UNNEST for expr in exprs)
            if not unnests and all(part in exprs for part in key):
                return tuple(columns[exprs.index(part)] for part in key)
        # A full join can pad a null key on either side, which gives two equal rows.
        case Join(left, right, kind) if kind != "full join":
            left_key, right_key = _source_key(left), _source_key(right)
            if left_key and right_key:
                return left_key + right_key
    return ()


def tie_breakers(select: Select) -> tuple[Expr, ...]:
    """For windows and `distinct on`: a key, or else every column that the result can show."""
    if key := unique_key(select):
        return key
    visible = (select.outputs, select.qualify, select.order)
    if len({node for node in walk(visible, into_queries=False) if isinstance(node, Window) and node.sees_ties}) > 1:
        raise UnbreakableTies
    used = {node for node in walk(visible) if isinstance(node, Column)}
    return tuple(column for column in source_columns(select.source) if column in used)
