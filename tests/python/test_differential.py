"""A short run of the differential test. `scripts/differential` is the long one."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice

import pytest
from differential.compare import normalise, same_rows
from differential.data import TABLES, land
from differential.oracle import Refused
from differential.render import render
from differential.shrink import shrink
from differential.tester import Case, Tester, Verdict, describe
from differential.tree import Query, Table, Type, types_of, walk
from project import Project

SEED = 1
QUERIES = 250
RULES = 30


@pytest.fixture(scope="module")
def landed(tmp_path_factory: pytest.TempPathFactory) -> Project:
    project = Project(tmp_path_factory.mktemp("differential"))
    land(project, SEED)
    return project


@pytest.fixture
def tester(landed: Project) -> Iterator[Tester]:
    with closing(Tester(landed.folder, SEED)) as tester:
        yield tester


def test_tables_are_stored_in_several_files(landed: Project) -> None:
    for name, schema in TABLES.items():
        if schema.rows:
            assert len(list((landed.folder / "lake/trusted" / name).glob("*.parquet"))) == schema.files


def test_generated_queries_give_the_right_rows(tester: Tester) -> None:
    outcomes = [(case, tester.test(case)) for case in map(tester.case, range(QUERIES))]
    failures = [(case, outcome) for case, outcome in outcomes if outcome.verdict is Verdict.FAILED]
    assert not failures, "\n\n".join(describe(*tester.shrink(*failure, seconds=20)) for failure in failures[:3])

    # A query that is refused tests nothing.
    refusals = Counter((outcome.verdict.value, outcome.message) for _, outcome in outcomes if outcome.message)
    assert refusals.total() <= QUERIES * 0.05, refusals


def test_generated_rules_store_the_right_rows(project: Project, tester: Tester) -> None:
    cases = map(tester.case, count(QUERIES))
    comparable = (case for case in cases if not case.has_ties and tester.duckdb_accepts(case))
    chosen = [case for case in islice(comparable, RULES) if tester.test(case).verdict is not Verdict.REFUSED]
    assert len(chosen) >= RULES * 0.8
    land(project, SEED)
    project.declare("".join(map(rule, chosen)))
    project.succeed("check")
    project.succeed("run")
    for case in chosen:
        types = types_of(case.query)
        stored = normalise(project.rows(f"select * from gold.q{case.number}"), types)
        expected = (normalise(tester.oracle.rows(case.sql, optimise), types) for optimise in (True, False))
        assert any(same_rows(stored, rows, types, ordered=False) for rows in expected), case.sql


def rule(case: Case) -> str:
    tables = sorted({node.name for node in walk(case.query) if isinstance(node, Table)})
    allowed = "".join(f"  allow fanout silver.{name}\n" for name in tables)
    return f"l2 gold.q{case.number} {{\n  sql {{ {case.sql} }}\n{allowed}}}\n"


def test_shrinking_keeps_only_what_fails(tester: Tester) -> None:
    def fails(query: Query) -> bool:
        sql = render(query)
        try:
            return "full join" in sql and tester.oracle.rows(sql) is not None
        except Refused:
            return False

    large = next(case.query for case in map(tester.case, count()) if len(case.sql) > 800 and fails(case.query))
    small = shrink(large, fails)
    assert fails(small) and len(render(small)) < 200, render(small)


def test_only_inexact_values_may_differ() -> None:
    types = [Type.INT, Type.INEXACT]
    rows = [(1, 1 / 3), (1, None), (2, 0.5)]
    assert same_rows(rows, [(2, 0.5), (1, None), (1, 0.333333)], types, ordered=False)
    assert not same_rows(rows, [(2, 0.5), (1, None), (1, 0.334)], types, ordered=False)
    assert not same_rows(rows, [(2, 0.5), (1, 1 / 3), (1, 1 / 3)], types, ordered=False)
    assert not same_rows([(1,), (1,), (2,)], [(1,), (2,), (2,)], [Type.INT], ordered=False)
    assert not same_rows([(1,), (2,)], [(2,), (1,)], [Type.INT], ordered=True)
