"""A tree as SQL that both `elt` and DuckDB read."""

from collections.abc import Iterable

from .ties import tie_breakers
from .tree import (
    Aggregate,
    Call,
    Column,
    Derived,
    Expr,
    InList,
    Join,
    Literal,
    Output,
    Query,
    Select,
    SetOperation,
    SortKey,
    Source,
    Table,
    Values,
    Window,
    columns_of,
)


def render(query: Query, break_ties: bool = True) -> str:
    """With `break_ties`, every order that decides the result is made total, and so is the outermost `order by`."""
    renderer = _Renderer(break_ties)
    body = renderer.query(query, outermost=True)
    ctes = ", ".join(f"{name} as ({sql})" for sql, name in renderer.ctes.items())
    return f"with {ctes} {body}" if ctes else body


def _clause(keyword: str, parts: Iterable[str], separator: str = ", ") -> str:
    text = separator.join(parts)
    return f" {keyword} {text}" if text else ""


class _Renderer:
    def __init__(self, break_ties: bool) -> None:
        self.break_ties = break_ties
        self.ctes: dict[str, str] = {}
        self.selects: list[Select] = []

    def query(self, query: Query, outermost: bool = False) -> str:
        is_cut = query.limit is not None or query.offset is not None
        breakers: Iterable[Expr] = columns_of(query) if is_cut or (outermost and query.order) else ()
        if isinstance(query, SetOperation):
            sql = f"{self.branch(query.left)} {query.operator} {self.branch(query.right)}"
            sql += self.order(query.order, breakers)
        else:
            self.selects.append(query)
            sql = self.select(query)
            if query.distinct_on:
                sql += self.order((*map(SortKey, query.distinct_on), *query.order), tie_breakers(query))
            else:
                sql += self.order(query.order, breakers)
            self.selects.pop()
        sql += "" if query.limit is None else f" limit {query.limit}"
        return sql + ("" if query.offset is None else f" offset {query.offset}")

    def branch(self, query: Query) -> str:
        is_plain = isinstance(query, Select) and not (query.order or query.distinct_on)
        sql = self.query(query)
        return sql if is_plain and query.limit is None and query.offset is None else f"({sql})"

    def select(self, select: Select) -> str:
        sql = "select distinct " if select.distinct else "select "
        if select.distinct_on:
            sql += f"distinct on ({', '.join(map(self.key, select.distinct_on))}) "
        sql += ", ".join(map(self.output, select.outputs))
        if select.source:
            sql += f" from {self.source(select.source)}"
        keys = [self.key(key) for key in select.group]
        if keys and select.grouping_sets:
            keys = [select.grouping_sets.format(all=", ".join(keys), first=keys[0], last=keys[-1])]
        return (
            sql
            + self.conditions("where", select.where)
            + _clause("group by", keys)
            + self.conditions("having", select.having)
            + self.conditions("qualify", select.qualify)
        )

    def output(self, output: Output) -> str:
        sql = self.expr(output.expr)
        return sql if isinstance(output.expr, Column) and output.expr.name == output.name else f"{sql} as {output.name}"

    def conditions(self, keyword: str, conditions: tuple[Expr, ...]) -> str:
        return _clause(keyword, map(self.expr, conditions), " and ")

    def key(self, expr: Expr) -> str:
        # A bare number would be the position of an output.
        return f"cast({expr.sql} as {expr.type.value})" if isinstance(expr, Literal) else self.expr(expr)

    def order(self, keys: tuple[SortKey, ...], breakers: Iterable[Expr]) -> str:
        directions: dict[str, str] = {}
        for key in (*keys, *map(SortKey, breakers if self.break_ties else ())):
            directions.setdefault(self.key(key.expr), key.direction)
        return _clause("order by", (f"{sql} {direction}".rstrip() for sql, direction in directions.items()))

    def source(self, source: Source) -> str:
        match source:
            case Table(name, alias):
                return f"silver.{name} as {alias}"
            case Values(alias, names, rows):
                listed = ", ".join(f"({', '.join(value.sql for value in row)})" for row in rows)
                return f"(values {listed}) as {alias} ({', '.join(names)})"
            case Derived(query, alias, cte, lateral):
                sql = self.query(query)
                if cte:
                    return f"{self.ctes.setdefault(sql, f'c{len(self.ctes) + 1}')} as {alias}"
                return f"{'lateral ' if lateral else ''}({sql}) as {alias}"
            case Join(left, right, kind, on, using):
                sql = f"{self.source(left)} {kind} "
                sql += f"({self.source(right)})" if isinstance(right, Join) else self.source(right)
                if kind == "cross join":
                    return sql
                return sql + (f" using ({', '.join(using)})" if using else self.conditions("on", on) or " on true")

    def expr(self, expr: Expr | Query) -> str:
        match expr:
            case Column(_, alias, name):
                return f"{alias}.{name}" if alias else name
            case Literal(_, sql):
                return sql
            case Call(_, template, arguments):
                return template.format(*map(self.expr, arguments))
            case InList(_, operand, operator, items):
                return f"({self.expr(operand)} {operator} ({', '.join(map(self.expr, items))}))"
            case Aggregate():
                return self.aggregate(expr)
            case Window():
                return self.window(expr)
            case _:
                return f"({self.query(expr)})"

    def aggregate(self, call: Aggregate) -> str:
        argument, order = "*", ""
        if call.argument:
            argument = ("distinct " if call.distinct else "") + self.expr(call.argument)
            order = self.order(call.order, [call.argument]) if "{1}" in call.template else ""
        sql = call.template.format(argument, order)
        return f"{sql} filter ({self.conditions('where', call.filter).lstrip()})" if call.filter else sql

    def window(self, window: Window) -> str:
        over = _clause("partition by", map(self.expr, window.partition))
        over += self.order(window.order, tie_breakers(self.selects[-1]) if window.sees_ties else ())
        return f"{self.expr(window.function)} over ({f'{over} {window.frame}'.strip()})"
