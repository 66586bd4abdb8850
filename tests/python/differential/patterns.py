"""Chooses a query: either any nesting of operators, or a sequence that tests one assumption of an optimiser.

Random nesting alone rarely gives the three or four particular steps that a false key or a false constant needs.
"""

from collections.abc import Callable
from dataclasses import replace
from random import Random

from .expressions import condition
from .queries import GROUPING_SETS, OUTER_JOINS, Goal, Input, Operator, Queries, Result
from .render import render
from .tree import Aggregate, Column, Expr, Join, Query, Select, SetOperation, Type, types_of

OUTERMOST = Goal(outermost=True)


def generate(random: Random, with_ties: bool) -> Query:
    """`with_ties` asks for a query in which an order that is not total decides the result."""
    while True:
        query = Patterns(random).any()
        unordered = replace(query, order=())
        if not with_ties or render(unordered) != render(unordered, break_ties=False):
            return query


class Patterns(Queries):
    def any(self) -> Query:
        weights: dict[Callable[[], Result], int] = {
            self.small: 34,
            self.large: 14,
            self.subquery: 12,
            self.false_key: 15,
            self.false_constant: 10,
            self.stacked_limits: 4,
            self.filtered_window: 4,
            self.statistics: 3,
            self.simplified: 4,
        }
        return self.random.choices(list(weights), list(weights.values()))[0]().query

    def small(self) -> Result:
        return self.query(replace(OUTERMOST, size=self.random.randint(2, 3)))

    def large(self) -> Result:
        return self.query(replace(OUTERMOST, size=self.random.randint(4, 8)))

    def subquery(self) -> Result:
        goal = replace(OUTERMOST, size=self.random.choice([1, 1, 2, 2, 3]))
        return (self.project if self.chance(0.8) else self.group)(self.small_input(), goal)

    def small_input(self) -> Input:
        return self.input(1 if self.chance(0.2) else 0)

    def false_key(self) -> Result:
        """Makes some columns unique, repeats their rows, and then does what a key would make needless."""
        input = self.keyed()
        for _ in range(self.random.choice([1, 1, 1, 2])):
            input = self.repeated(input)
            if self.chance(0.6):
                keys = [*input.columns[:1], *self.some(input.columns, 0, 2)]
                input = self.derive(self.group(input, Goal(), keys))
            elif self.chance(0.5):
                input = self.derive(Result(Select(self.name(self.some(input.columns, 1, 3)), input.source), input.rows))
        operators: list[Operator] = [self.distinct, self.distinct, self.group, self.group, self.joined, self.sorted]
        return self.random.choice([*operators, self.joined, self.windows, self.distinct_on])(input, OUTERMOST)

    def keyed(self) -> Input:
        """An input whose first column is a key, or a part of one."""
        input = self.small_input()
        if self.chance(0.15):
            return input.favouring(input.columns[:1])
        keys = self.some([column for column in input.columns if column.type is Type.INT] or input.columns, 1, 1)
        keys += [column for column in self.some(input.columns, 0, 1) if column not in keys and self.chance(0.3)]
        kind = self.random.choices(["group", "sets", "distinct", "distinct on", "number"], [10, 2, 2, 1, 1])[0]
        if kind == "distinct":
            select = Select(self.name(keys), input.source, distinct=True)
        elif kind == "distinct on":
            select = Select(self.name([*keys, self.any_operand(input.columns)]), input.source, distinct_on=tuple(keys))
        elif kind == "number":
            select = Select(self.name([self.window(Type.INT, input.columns, may_see_ties=True), *keys]), input.source)
        else:
            call = self.aggregate(Type.LIST if self.chance(0.15) else Type.INT, input.columns)
            sets = self.random.choice(GROUPING_SETS) if kind == "sets" else ""
            select = Select(self.name([*keys, call]), input.source, group=tuple(keys), grouping_sets=sets)
        keyed = self.derive(Result(select, min(input.rows, 20)))
        return keyed.favouring(keyed.columns[:1])

    def repeated(self, input: Input) -> Input:
        if self.chance(0.25):
            return self.derive(self.unnest(input, Goal()))
        if self.chance(0.12):
            select = Select(self.name(self.some(input.columns, 2, 3)), input.source)
            branch = select if self.chance(0.5) else self.query(Goal(1, types=types_of(select))).query
            return self.derive(Result(SetOperation(select, branch), input.rows * 2))
        other = self.keyed() if self.chance(0.25) else self.input(0)
        return self.join(input, other) if self.chance(0.7) else self.join(other, input)

    def joined(self, input: Input, goal: Goal) -> Result:
        """A join of which only one side is used, so that it may be dropped or become a semi join."""
        other = self.input(0)
        join = self.join(other, input) if self.chance(0.7) else self.join(input, other)
        used = replace(join, columns=[column for column in join.columns if column in other.columns] or join.columns)
        operators: list[Operator] = [self.project, self.distinct, self.group, self.total]
        return self.random.choice(operators)(used, goal)

    def sorted(self, input: Input, goal: Goal) -> Result:
        result = self.project(input, goal)
        return self.limit(result) if self.chance(0.5) else self.sort(result)

    def false_constant(self) -> Result:
        """Makes a column constant in only some rows, and then sorts, ranks or groups by it."""
        input = self.padded_constant() if self.chance(0.7) else self.united_constants()
        operators: list[Operator] = [self.sorted, self.sorted, self.windows, self.windows, self.group, self.distinct_on]
        return self.random.choice([*operators, self.any_operator])(input, OUTERMOST)

    def with_constant(self, type: Type, other: Type) -> Result:
        """A query whose first column is constant, as a literal or by a filter."""
        input = self.small_input()
        first = self.value(type, input.columns, 0) if self.chance(0.5) else self.constant(type)
        where = (self.equals_constant(first),) if isinstance(first, Column) else ()
        result = Result(Select(self.name([first, self.operand(other, input.columns)]), input.source, where), input.rows)
        return self.limit(result) if self.chance(0.15) else result

    def padded_constant(self) -> Input:
        kept, kind = self.input(0), self.random.choice(OUTER_JOINS)
        is_in_condition = self.chance(0.5)
        padded = self.table() if is_in_condition else self.derive(self.with_constant(Type.INT, Type.INT))
        constant = self.random.choice(padded.columns[:3]) if is_in_condition else padded.columns[0]
        on = self.links(kept.columns, padded.columns, is_equi=True)
        on += [self.equals_constant(constant)] if is_in_condition else []
        left, right = (padded, kept) if kind == "right join" else (kept, padded)
        rows = kept.rows + padded.rows + kept.rows * padded.rows / 5
        join = Input(Join(left.source, right.source, kind, tuple(on)), left.columns + right.columns, rows)
        return join.favouring([constant])

    def united_constants(self) -> Input:
        type = self.random.choice([Type.INT, Type.INT, Type.TEXT])
        first, *others = (self.with_constant(type, Type.INT) for _ in range(self.random.randint(2, 3)))
        for other in others:
            operator = "union all" if self.chance(0.85) else "union"
            first = Result(SetOperation(first.query, other.query, operator), first.rows + other.rows)
        return self.derive(first)

    def stacked_limits(self) -> Result:
        input = self.small_input()
        for _ in range(self.random.randint(1, 2)):
            input = self.derive(self.limit(self.any_operator(input, Goal())))
            if self.chance(0.2):
                input = self.join(input, self.input(0))
        return (self.sorted if self.chance(0.7) else self.any_operator)(input, OUTERMOST)

    def filtered_window(self) -> Result:
        """A filter above a window may move below it only if it is on the partition's columns."""
        input = self.small_input()
        window = self.window(Type.INT, input.columns, may_see_ties=True)
        shown = [*window.partition, *self.some(input.columns, 1, 2)]
        input = self.derive(Result(Select(self.name([window, *shown]), input.source), input.rows))
        where = [self.rank_filter(input.columns[0])] if self.chance(0.7) else []
        where += [self.filter(input.columns)] if not where or self.chance(0.3) else []
        result = Result(Select(self.name(self.some(input.columns, 1, 4)), input.source, tuple(where)), input.rows)
        return self.any_operator(self.derive(result), OUTERMOST) if self.chance(0.4) else result

    def statistics(self) -> Result:
        """Aggregates that the statistics of files can answer, or can skip files for."""
        input = self.table()
        calls: list[Expr] = [Aggregate(Type.INT, "count({0})", None)] if self.chance(0.3) else []
        for _ in range(self.random.randint(1, 3)):
            argument = self.value(self.type_in(input.columns), input.columns, self.random.randint(0, 1))
            name = self.random.choice(["min", "max", "min", "max", "count"])
            calls.append(Aggregate(Type.INT if name == "count" else argument.type, name + "({0})", argument))
        return Result(Select(self.name(calls), input.source, self.where(input, Goal())), 1)

    def simplified(self) -> Result:
        """A predicate in `where`, where null acts as false, or as an output, where it does not."""
        input = self.table()
        scope = self.some(input.columns, 1, 3)
        predicate = self.in_lists(scope) if self.chance(0.3) else self.value(Type.BOOL, scope, 3)
        if self.chance(0.5):
            return Result(Select(self.name([*scope, predicate]), input.source), input.rows)
        where = condition("(not {0})", predicate) if self.chance(0.3) else predicate
        return Result(Select(self.name(scope), input.source, (where,)), input.rows)
