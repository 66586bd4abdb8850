"""Faults that were reported against DataFusion must not show through `elt`.

The cases are in `engine_reports/*.sql`, with a blank line between them. Each is a comment that names the report and the
fault, and a query, whose rows must be DuckDB's. A last `order by` must leave no ties, since the order is then compared
too. More lines of comment change what is expected:

    -- duckdb: SQL      DuckDB runs this in the query's place.
    -- rows: JSON       These are the rows.
    -- refused          The query does not compile.
    -- may be refused   Either it does not compile, or its rows are right.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest
from project import Project

FILES = 3

# Each table's columns, and its rows in DuckDB's SQL. Rising ranges of `id` go to separate files.
TABLES = {
    "t": (
        """id: int64, k: int64?, v: int64?, s: string?, d: decimal(8, 3), f: float64?, b: bool?, day: date
        seen: timestamp, xs: list<int64?>?""",
        """select id, k, v, s, d, f::double f, b, day::date as day, seen::timestamp seen, xs from (values
        (1, 1, 30, 'ash', 1.254, '1', true, '2024-01-05', '2024-01-05 22:00:00.25', [1, 2]),
        (2, 1, 10, 'elm', 2.5, 'nan', false, '2024-01-06', '2024-01-06 03:00:00', [3]),
        (3, 2, null, null, 9.999, '1', null, '2024-01-07', '2024-01-07 23:30:00', null),
        (4, 2, 50, 'ash', 0.125, '0', true, '2024-02-01', '2024-02-01 01:00:00', []),
        (5, 3, 20, 'oak', -4.75, '-0.0', false, '2024-02-02', '2024-02-02 12:00:00', [4, null]),
        (6, null, 20, 'fir', 7, null, null, '2024-02-03', '2024-02-03 06:00:00', [5, 5]),
        (7, 4, null, 'elm', 1.246, '2.5', true, '2025-03-01', '2025-03-01 18:00:00', [2]),
        (8, null, null, 'yew', 3.3, '8', false, '2025-03-02', '2025-03-02 09:00:00', null),
        (9, 7, 300, 'oak', 12, '4', true, '2025-03-03', '2025-03-03 00:15:00', [9, 8, 7])
        ) rows(id, k, v, s, d, f, b, day, seen, xs)""",
    ),
    "u": (
        "id: int64, k: int64?, w: int64?",
        """from (values (1, 1, 10), (2, 1, 40), (3, 2, null), (4, 3, 20), (5, null, 5), (6, 9, 10)) rows(id, k, w)""",
    ),
    # It has several batches to a file, and `filler` makes it large enough for two threads.
    "big": (
        "id: int64, k: int64, late: int64?, early: int64?, filler: string",
        """select id, id % 7 k, if(id > 40000, id, null) late, if(id <= 20000, id, null) early,
        sha256(id::text) || md5(id::text) filler from range(1, 60001) rows(id)""",
    ),
}


@dataclass
class Case:
    name: str
    sql: str
    notes: dict[str, str]

    def is_ordered(self) -> bool:
        outer, removed = self.sql, 1
        while removed:
            outer, removed = re.subn(r"\([^()]*\)", "", outer)
        return "order by" in outer

    def spread(self) -> str:
        """The same query, run in several partitions: their number follows the size of the tables that are named."""
        ballast = "ballast as (select id from silver.big)"
        start = re.match(r"with (recursive )?", self.sql)
        return f"{start[0]}{ballast}, {self.sql[start.end() :]}" if start else f"with {ballast} {self.sql}"


def cases() -> Iterator[Case]:
    for file in sorted(Path(__file__).with_name("engine_reports").glob("*.sql")):
        for text in file.read_text().strip().split("\n\n"):
            title, *lines = text.splitlines()
            report = re.fullmatch(r"-- (?:apache/datafusion#(\d+)|Fixed in DataFusion 56): .+\.", title)
            notes = [line[3:].partition(": ") for line in lines if line.startswith("-- ")]
            assert report and {name for name, _, _ in notes} <= {"duckdb", "rows", "refused", "may be refused"}, text
            sql = "\n".join(line for line in lines if not line.startswith("-- ")).removesuffix(";")
            words = re.findall(r"\w+", title.partition(": ")[2].lower())[:6]
            yield Case("-".join([file.stem, report[1] or "56", *words]), sql, {name: rest for name, _, rest in notes})


def declarations() -> str:
    return "\n".join(
        f"""stream drop.{name} -> bronze {{
          path = '{name}/*.parquet'
          format parquet
          load files
          columns {{ {columns} }}
        }}
        l1 silver.{name} {{ from drop.{name} }}"""
        for name, (columns, _) in TABLES.items()
    )


@pytest.fixture(scope="module")
def peer() -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("create schema silver")
        for name, (_, rows) in TABLES.items():
            connection.execute(f"create table silver.{name} as {rows}")
        yield connection


@pytest.fixture(scope="module")
def lake(tmp_path_factory: pytest.TempPathFactory, peer: duckdb.DuckDBPyConnection) -> Project:
    project = Project(tmp_path_factory.mktemp("reports"))
    project.declare(declarations())
    for part in range(1, FILES + 1):
        for name in TABLES:
            folder = project.folder / "in" / name
            folder.mkdir(parents=True, exist_ok=True)
            rows = peer.sql(f"from silver.{name} qualify ntile({FILES}) over (order by id) = {part} order by id")
            rows.write_parquet(str(folder / f"{part}.parquet"))
        project.run()
    return project


def plain(value: object) -> object:
    """A form in which both engines' values compare, with numbers to nine places."""
    match value:
        case bool():
            return value
        case int() | float() | Decimal():
            return round(float(value), 9) + 0.0
        case date():
            return value.isoformat()
        case list() | tuple():
            return [plain(item) for item in value]
        case _:
            return value


def succeeds(project: Project, *arguments: str) -> bool:
    with project.start(*arguments) as process:
        try:
            printed = "".join(process.communicate(timeout=120))
        finally:
            process.kill()
    assert process.returncode in (0, 1) and "panicked" not in printed, printed
    return process.returncode == 0


def compiles(project: Project, sql: str) -> bool:
    """`elt query` exits alike for a refusal and for a failure while it runs, so this asks `elt check`."""
    project.declare(f"{declarations()}\nl2 gold.answer {{ sql {{ {sql} }} }}")
    return succeeds(project, "check")


def test_a_sound_query_is_not_taken_as_refused(project: Project) -> None:
    assert compiles(project, "select id from silver.t")


def test_the_tables_are_in_several_files_and_one_is_large(lake: Project) -> None:
    files = {name: list((lake.folder / "lake/trusted" / name).glob("*.parquet")) for name in TABLES}
    assert all(len(found) >= FILES for found in files.values())
    assert sum(file.stat().st_size for file in files["big"]) > 2 << 20


@pytest.mark.parametrize("case", list(cases()), ids=lambda case: case.name)
def test_report(case: Case, lake: Project, peer: duckdb.DuckDBPyConnection, project: Project) -> None:
    if "refused" in case.notes or ("may be refused" in case.notes and not succeeds(lake, "query", case.sql)):
        assert not compiles(project, case.sql)
        return
    stated = case.notes.get("rows")
    rows = json.loads(stated) if stated else peer.sql(case.notes.get("duckdb", case.sql)).fetchall()
    expected = [plain(row) for row in rows]
    for sql in (case.sql, case.spread()):
        found = [plain(row) for row in lake.rows(sql)]
        if case.is_ordered():
            assert found == expected, sql
        else:
            assert sorted(found, key=repr) == sorted(expected, key=repr), sql
