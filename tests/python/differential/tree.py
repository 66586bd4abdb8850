"""A typed, immutable syntax tree of a query."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum


class Type(Enum):
    """The value of an exact type is its name in a cast."""

    INT = "bigint"
    # Always with two places, since DuckDB drops places where wide decimals of different scales meet.
    DECIMAL = "decimal(20, 2)"
    # Always a multiple of 0.25, so that a sum does not depend on the order of its rows.
    FLOAT = "double"
    DATE = "date"
    TIMESTAMP = "timestamp"
    TEXT = "varchar"
    BOOL = "boolean"
    # The last two are never compared, grouped or sorted by a query.
    LIST = "a list of integers"
    INEXACT = "an average or a quotient"

    @property
    def is_exact(self) -> bool:
        return self not in (Type.LIST, Type.INEXACT)


@dataclass(frozen=True)
class Column:
    type: Type
    # Empty for an output in `order by`, and for the merged column of `using`.
    alias: str
    name: str


@dataclass(frozen=True)
class Literal:
    type: Type
    sql: str


@dataclass(frozen=True)
class Call:
    """An operator, function or subquery. A guard is part of the template, so shrinking keeps it."""

    type: Type
    template: str
    arguments: tuple[Expr | Query, ...]


@dataclass(frozen=True)
class InList:
    type: Type
    operand: Expr
    operator: str
    items: tuple[Expr, ...]


@dataclass(frozen=True)
class SortKey:
    expr: Expr
    direction: str = ""


@dataclass(frozen=True)
class Aggregate:
    type: Type
    # The place of the argument is `{0}`, and that of `order by`, if the order decides the result, is `{1}`.
    template: str
    argument: Expr | None
    distinct: bool = False
    filter: tuple[Expr, ...] = ()
    order: tuple[SortKey, ...] = ()


@dataclass(frozen=True)
class Window:
    type: Type
    function: Call
    # Whether rows that tie in `order` may get different values, as with `row_number` but not with `rank`.
    sees_ties: bool
    partition: tuple[Expr, ...] = ()
    order: tuple[SortKey, ...] = ()
    frame: str = ""


@dataclass(frozen=True)
class Output:
    name: str
    expr: Expr


@dataclass(frozen=True)
class Table:
    name: str
    alias: str


@dataclass(frozen=True)
class Values:
    alias: str
    names: tuple[str, ...]
    rows: tuple[tuple[Literal, ...], ...]


@dataclass(frozen=True)
class Derived:
    """A query in `from`. Equal queries that are both marked `cte` are written as one CTE that is read twice."""

    query: Query
    alias: str
    cte: bool = False
    lateral: bool = False


@dataclass(frozen=True)
class Join:
    left: Source
    right: Source
    kind: str = "join"
    on: tuple[Expr, ...] = ()
    using: tuple[str, ...] = ()


@dataclass(frozen=True)
class Select:
    outputs: tuple[Output, ...]
    source: Source | None = None
    where: tuple[Expr, ...] = ()
    group: tuple[Expr, ...] = ()
    # Such as `rollup ({all})`, where `{first}` and `{last}` are single keys.
    grouping_sets: str = ""
    having: tuple[Expr, ...] = ()
    qualify: tuple[Expr, ...] = ()
    distinct: bool = False
    distinct_on: tuple[Expr, ...] = ()
    order: tuple[SortKey, ...] = ()
    limit: int | None = None
    offset: int | None = None


@dataclass(frozen=True)
class SetOperation:
    left: Query
    right: Query
    operator: str = "union all"
    order: tuple[SortKey, ...] = ()
    limit: int | None = None
    offset: int | None = None


Expr = Column | Literal | Call | InList | Aggregate | Window
Source = Table | Values | Derived | Join
Query = Select | SetOperation
Node = Expr | Source | Query | SortKey | Output

UNNEST = "unnest({0})"


def outputs_of(query: Query) -> tuple[Output, ...]:
    return query.outputs if isinstance(query, Select) else outputs_of(query.left)


def types_of(query: Query) -> tuple[Type, ...]:
    return tuple(output.expr.type for output in outputs_of(query))


def columns_of(query: Query, alias: str = "") -> list[Column]:
    return [Column(output.expr.type, alias, output.name) for output in outputs_of(query)]


def walk(value: object, into_queries: bool = True) -> Iterator[Node]:
    """The nodes of a tree or of a tuple of trees, parents first."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, tuple):
            pending.extend(reversed(item))
        elif isinstance(item, Node) and (into_queries or not isinstance(item, Query)):
            yield item
            pending.extend(reversed(vars(item).values()))
