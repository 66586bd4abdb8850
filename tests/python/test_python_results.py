"""What a Python step may return. Each test runs many small rules at once."""

import json
from decimal import Decimal
from importlib.util import find_spec
from typing import Any

import pytest
from project import Project
from python_steps import IDENTITY, with_script

IMPORTS = "import pyarrow as pa\nfrom datetime import *\nfrom decimal import Decimal\n"

# What the function returns, its `returns`, and either the table's rows or a part of the error.
Case = tuple[str, str, list[tuple[Any, ...]] | str]


def check(project: Project, cases: list[Case], imports: str = "") -> None:
    rule = (
        "l2 gold.c{0} {{ sql {{ select id, shop from silver.s order by id }}\npython 'c{0}.py' returns {{ {1} }} }}\n"
    )
    rules = "".join(rule.format(number, returns) for number, (_, returns, _) in enumerate(cases))
    with_script(project, "from silver.s", IDENTITY, rules)
    for number, (result, _, _) in enumerate(cases):
        project.write(f"c{number}.py", f"{IMPORTS}{imports}\ndef transform(table):\n    return {result}\n")
    status = int(any(isinstance(expected, str) for _, _, expected in cases))
    reports = {
        node["name"]: node for node in json.loads(project.call("run", "--format=json", status=status)[0])["nodes"]
    }
    for number, (result, _, expected) in enumerate(cases):
        report = reports[f"gold.c{number}"]
        if isinstance(expected, str):
            assert report["state"] == "failed" and expected in report["reason"], (result, report["reason"])
        else:
            assert report["state"] == "succeeded", (result, report["reason"])
            assert project.rows(f"select * from gold.c{number}") == expected, result


def test_what_loses_nothing_is_converted(project: Project) -> None:
    columns = {
        "a: int8": ("pa.array([1], pa.uint64())", 1),
        "b: int64": ("[-0.0]", 0),
        "c: float32": ("[0.5]", Decimal("0.5")),
        "d: decimal(5, 2)": ("[Decimal('1.500')]", Decimal("1.5")),
        "e: string(1)": ("pa.array(['é'], pa.string_view())", "é"),
        "f: string": ("pa.array(['x'], pa.large_string()).dictionary_encode()", "x"),
        "g: date?": ("[None]", None),
        "h: date": ("[datetime(2025, 1, 2)]", "2025-01-02"),
        "i: timestamptz": ("pa.array([1000], pa.timestamp('ns', 'Asia/Tokyo'))", "1970-01-01T00:00:00.000001Z"),
        "j: time": ("pa.array([60], pa.time32('s'))", "00:01:00"),
        "k: list<int32>": ("pa.array([[1, 2]], pa.large_list(pa.int64()))", [1, 2]),
        "l: struct { x: int8, y: string? }": ("[{'y': None, 'x': 1}]", {"x": 1, "y": None}),
    }
    result = ", ".join(f"'{name[0]}': {values}" for name, (values, _) in reversed(columns.items()))
    check(
        project,
        [
            (f"{{{result}}}", ", ".join(columns), [tuple(value for _, value in columns.values())]),
            ("[{'a': 1}, {'a': 2, 'b': 'x'}]", "a: int64, b: string?", [(1, None), (2, "x")]),
            ("({'a': [own]} for own in (None, 1, 2.0))", "a: int64?", [(None,), (1,), (2,)]),
            ("{'a': pa.array([None, [1]], pa.list_(pa.int64(), 1))}", "a: list<int64>?", [(None,), ([1],)]),
            ("{'a': [None, {'x': 1}]}", "a: struct { x: int64 }?", [(None,), ({"x": 1},)]),
            ("table.slice(0, 0)", "id: int64, shop: string", []),
            ("[]", "a: int64", []),
        ],
    )


def test_all_else_is_refused_by_name(project: Project) -> None:
    check(
        project,
        [
            ("table", "id: int64", "returned the column `shop`, which `returns` does not declare"),
            ("table.slice(0, 0)", "id: int64, name: string", "no column `name`"),
            ("table.select([0, 0])", "id: int64", "`id` twice"),
            ("{'a': ['1']}", "a: int64", "`a` as string, and `returns` declares int64"),
            ("{'a': [1.5]}", "a: int64", "`a` as float64, with a value that int64 cannot hold exactly"),
            ("{'a': [2.0**53]}", "a: int64", "may have lost digits"),
            ("{'a': [2**53 + 1]}", "a: float64", "float64 cannot hold exactly"),
            ("{'a': [128]}", "a: int8", "int8 cannot hold exactly"),
            ("{'a': [Decimal('1.005')]}", "a: decimal(5, 2)", "decimal(5, 2) cannot hold exactly"),
            ("{'a': pa.array([1], pa.timestamp('ns'))}", "a: timestamp", "in nanoseconds"),
            ("{'a': [datetime(2025, 1, 1)]}", "a: timestamptz", "`a` as timestamp, and"),
            ("{'a': ['abc']}", "a: string(2)", "longer than string(2)"),
            ("{'a': [[1, None]]}", "a: list<int64>", "a null in `a[]`"),
            ("{'a': [{'x': 1, 'y': 2}]}", "a: struct { x: int64 }", "its fields are `x`, `y`"),
            ("{'a': [1, 'x']}", "a: int64", "`a` with values that Arrow cannot take"),
            ("{'a': [1], 'b': []}", "a: int64, b: int64", "different lengths"),
            ("{'a': {0: 5, 1: 6}}", "a: int64", "returned `dict[str, dict]`"),
            ("None", "a: int64", "returned `None`"),
            ("__import__('os')._exit(0)", "a: int64", "ended before its result was complete"),
            ("__import__('os')._exit(3)", "a: int64", "exit code 3"),
        ],
    )


def test_a_new_worker_process_finds_the_functions_of_the_script(project: Project) -> None:
    script = """
import concurrent.futures, multiprocessing
def double(number):
    return 2 * number
def in_worker(numbers):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context('spawn')) as pool:
        return list(pool.map(double, numbers))
"""
    check(project, [("{'a': in_worker([4])}", "a: int64", [(8,)])], script)


def test_polars_and_duckdb(project: Project) -> None:
    frame = "pl.from_arrow(table).with_columns(pl.col('shop').cast(pl.Categorical))"
    nested = "pa.table(pl.DataFrame({'a': [['x', 'y']], 'b': [{'c': 'z'}]}))"
    check(
        project,
        [
            (frame + ".lazy().head(1)", "id: int64, shop: string", [(1, "a")]),
            (f"pa.table({frame}.head(1))", "id: int64, shop: string", [(1, "a")]),
            (nested, "a: list<string>, b: struct { c: string }", [(["x", "y"], {"c": "z"})]),
            ("duckdb.from_arrow(table).aggregate('sum(id) as n')", "n: int64", [(6,)]),
        ],
        "import duckdb, polars as pl",
    )


@pytest.mark.skipif(not find_spec("pandas"), reason="pandas is not installed")
def test_pandas(project: Project) -> None:
    check(
        project,
        [
            ("table.to_pandas().groupby('shop').sum()", "shop: string, id: int64", [("a", 3), ("b", 3)]),
            ("table.to_pandas().iloc[[2, 0, 1]].head(1)", "id: int64, shop: string", [(3, "b")]),
            ("pa.table(table.to_pandas().iloc[[2, 0, 1]].head(1))", "id: int64, shop: string", [(3, "b")]),
            ("pd.DataFrame({'a': [1, None]})", "a: int64?", [(1,), (None,)]),
            ("pd.DataFrame({'a': [1, None]})", "a: float64", "a null in `a`"),
            ("pd.DataFrame()", "a: int64", []),
        ],
        "import pandas as pd",
    )
