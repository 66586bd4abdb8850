"""Runs one generated query everywhere, and says whether the results agree."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import reduce
from itertools import takewhile
from operator import and_
from pathlib import Path
from random import Random

from .compare import Row, normalise, same_rows
from .driver import Crashed, Driver, Mode
from .oracle import Oracle, Refused
from .patterns import generate
from .render import render
from .shrink import shrink
from .tree import Query, types_of

UNOPTIMISED = Mode(optimise=False)
WRONG_ROWS = "wrong rows"
MAX_SHOWN_ROWS = 12


@dataclass(frozen=True)
class Case:
    seed: int
    number: int
    query: Query
    mode: Mode
    # SQL leaves the result of such a query open and `elt` does not, so it is compared only with itself.
    has_ties: bool

    @property
    def sql(self) -> str:
        return render(self.query, break_ties=not self.has_ties)


class Verdict(Enum):
    COMPARED = "compared with DuckDB"
    COMPARED_WITH_ITSELF = "compared with itself only"
    REFUSED = "refused by check"
    REFUSED_BY_DUCKDB = "refused by DuckDB, and compared with itself"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    # The same for all queries that meet the same fault.
    message: str = ""
    # For a failure: the rows or the error of each engine and mode.
    results: dict[str, list[Row] | str] = field(default_factory=dict)


def normalise_message(message: str) -> str:
    """Leaves out the names, numbers and expressions that differ from query to query."""
    if panic := re.search(r"panicked at \S*?([^/\s]+:\d+)", message):
        return f"panicked at {panic[1]}"
    text = re.sub(r"\s+", " ", message.strip())
    text = re.sub(r"`[^`]*`|\"[^\"]*\"|'[^']*'|\b[tc]\d+\.\w+", "_", text)
    return re.sub(r"\d+", "N", re.split(r"[(\[{]|(?<=.{40})[:.] ", text)[0])[:120].strip()


class Tester:
    # Pytest would take the class for a test.
    __test__ = False

    def __init__(self, folder: Path, seed: int) -> None:
        """`folder` is a project in which `data.land` has built the tables of this seed."""
        self.seed = seed
        self.driver = Driver(folder)
        self.oracle = Oracle(seed)

    def close(self) -> None:
        self.driver.close()

    def case(self, number: int) -> Case:
        """The same seed and number always give the same case."""
        random = Random(f"{self.seed} {number}")
        mode = Mode(True, random.randint(1, 4), random.choice([2, 5, 8192]), sort_joins=random.random() < 0.25)
        has_ties = random.random() < 0.08
        while True:
            case = Case(self.seed, number, generate(random, has_ties), mode, has_ties)
            # Two in five queries have no rows, which hides most faults. A few are kept, to find surplus rows.
            try:
                if random.random() < 0.2 or self.oracle.rows(case.sql):
                    return case
            except Refused:
                return case

    def test(self, case: Case) -> Outcome:
        sql, types = case.sql, types_of(case.query)
        try:
            answers = self.driver.run(sql, [case.mode, UNOPTIMISED])
        except Refused as refusal:
            return Outcome(Verdict.REFUSED, normalise_message(str(refusal)))
        except Crashed as crash:
            return Outcome(Verdict.FAILED, f"crashed: {normalise_message(str(crash))}", {"elt": str(crash)})
        results: dict[str, list[Row] | str] = {
            name: answer["failed"] if "failed" in answer else normalise(answer["rows"], types)
            for name, answer in zip(["optimised", "unoptimised"], answers, strict=True)
        }
        for name, result in results.items():
            if isinstance(result, str):
                return Outcome(Verdict.FAILED, f"{name} failed: {normalise_message(result)}", results)
        optimised, unoptimised = (result for result in results.values() if isinstance(result, list))

        def same(left: list[Row], right: list[Row]) -> bool:
            return same_rows(left, right, types, ordered=bool(case.query.order) and not case.has_ties)

        modes_agree = same(optimised, unoptimised)
        modes_differ = Outcome(Verdict.FAILED, f"{WRONG_ROWS}: the modes differ", results)
        if case.has_ties:
            return Outcome(Verdict.COMPARED_WITH_ITSELF) if modes_agree else modes_differ
        try:
            expected = normalise(self.oracle.rows(sql), types)
        except Refused as refusal:
            return Outcome(Verdict.REFUSED_BY_DUCKDB, normalise_message(str(refusal))) if modes_agree else modes_differ
        if not same(optimised, expected) and not same(unoptimised, expected):
            # DuckDB's optimiser has faults too.
            with suppress(Refused):
                expected = normalise(self.oracle.rows(sql, optimise=False), types)
        wrong = [name for name, rows in zip(results, [optimised, unoptimised], strict=True) if not same(rows, expected)]
        if not wrong:
            return Outcome(Verdict.COMPARED)
        return Outcome(Verdict.FAILED, f"{WRONG_ROWS}: {' and '.join(wrong)}", {**results, "DuckDB": expected})

    def shrink(self, case: Case, outcome: Outcome, seconds: float) -> tuple[Case, Outcome]:
        """The smallest query found that fails with the same message."""
        smallest = (case, outcome)
        # DuckDB is the quicker at finding that an edit broke the query.
        ask_duckdb = self.duckdb_accepts(case)

        def fails(query: Query) -> bool:
            nonlocal smallest
            candidate = replace(case, query=query)
            if ask_duckdb and not self.duckdb_accepts(candidate):
                return False
            found = self.test(candidate)
            if (found.verdict, found.message) != (outcome.verdict, outcome.message):
                return False
            smallest = (candidate, found)
            return True

        shrink(case.query, fails, seconds)
        return smallest

    def duckdb_accepts(self, case: Case) -> bool:
        try:
            self.oracle.rows(case.sql)
        except Refused:
            return False
        return True


def describe(case: Case, outcome: Outcome) -> str:
    lines = [
        outcome.message,
        f"  again: scripts/differential --seed {case.seed} --first {case.number} --queries 1",
        f"  sql: {case.sql}",
        f"  mode: {case.mode}{', with ties' if case.has_ties else ''}",
    ]
    # Long results are cut, so what they all share is left out: their first rows, or any rows if order does not matter.
    results = [result for result in outcome.results.values() if isinstance(result, list)]
    is_long = len(results) > 1 and max(map(len, results)) > MAX_SHOWN_ROWS
    same_start = len(list(takewhile(lambda rows: len(set(rows)) == 1, zip(*results, strict=False))))
    shared = reduce(and_, map(Counter, results)) if is_long else Counter()
    for name, result in outcome.results.items():
        if isinstance(result, str):
            lines.append(f"  {name}: {result[:1000]}")
            continue
        if case.query.order and not case.has_ties:
            rows = result[same_start:] if is_long else result
        else:
            rows = sorted((Counter(result) - shared).elements(), key=repr)
        texts = [f"({', '.join(map(_show, row))})" for row in rows[:MAX_SHOWN_ROWS]]
        texts += ["..."] if len(rows) > MAX_SHOWN_ROWS else []
        left_out = f", without {len(result) - len(rows)} shared ones" if len(rows) < len(result) else ""
        lines.append(f"  {name}, {len(result)} rows{left_out}: {' '.join(texts)}")
    return "\n".join(lines)


def _show(value: object) -> str:
    return "null" if value is None else repr(value) if isinstance(value, str) else str(value)
