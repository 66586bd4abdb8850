"""With no `lookback`, a row that appears below the watermark still lands, and lands once."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from project import Project
from servers import Database
from standins import serve

IDS = "select id from app.t order by id"

KINDS = {
    "timestamp": ("timestamp", ["'2025-01-01 08:00:00'", "'2025-01-05 08:00:00'", "'2025-01-09 08:00:00'"]),
    "date": ("date", ["'2025-01-01'", "'2025-01-05'", "'2025-01-09'"]),
    "int64": ("bigint", ["-7", "5", "9000000000"]),
}


def stream(project: Project, database: Database, kind: str, more: str = "", options: str = "") -> None:
    project.connect(database.kind, database.url)
    project.declare(f"""
stream app.t -> bronze {{
  table = 't'
  load watermark mark {options}
  {more}
  columns {{ id: int64, mark: {kind} }}
}}
""")


@contextmanager
def open_transaction(database: Database, statement: str) -> Iterator[None]:
    """It commits at the end."""
    client = database.client + (["--unbuffered"] if database.kind == "mysql" else [])
    with subprocess.Popen(client, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        assert session.stdout
        print(f"begin; {statement}; select 1;", file=session.stdin, flush=True)
        session.stdout.readline()
        yield
        session.communicate("commit;")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("database", ["postgres", "mysql", "real_mysql", "sqlite", "odbc", "pgbouncer"], indirect=True)
def test_a_late_insert_lands_even_where_a_delete_hides_it(project: Project, database: Database, kind: str) -> None:
    sql_type, (early, middle, late) = KINDS[kind]
    database.sql(f"create table t (id int primary key, mark {sql_type})")
    database.sql(f"insert into t values (1, {early}), (3, {late})")
    stream(project, database, kind)
    project.run()
    assert project.run()["app.t"]["state"] == "fresh"
    database.sql(f"delete from t where id = 1; insert into t values (2, {middle})")
    assert project.run("--dry-run")["app.t"]["state"] == "stale"
    assert [project.run()["app.t"]["batches"] for _ in range(2)] == [1, 0]
    assert project.column(IDS) == [1, 2, 3]


def test_an_update_that_commits_late(project: Project, postgres: Database) -> None:
    postgres.sql("create table t (id int, mark timestamptz); insert into t values (1, now()), (2, now())")
    stream(project, postgres, "timestamptz", "key id")
    project.run()
    with open_transaction(postgres, "update t set mark = now() where id = 1"):
        postgres.sql("update t set mark = now() where id = 2")
        assert [project.run()["app.t"]["batches"] for _ in range(2)] == [1, 0]
    project.run()
    assert project.column(IDS) == [1, 1, 2, 2]


@pytest.mark.parametrize(("key", "states"), [("", ["a"]), ("key id", ["a", "b"])])
@pytest.mark.parametrize(("kind", "late"), [("date", "2025-01-02"), ("timestamp", "2025-01-09")])
def test_a_second_update_with_the_same_value(
    project: Project, sqlite: Database, kind: str, late: str, key: str, states: list[str]
) -> None:
    sqlite.sql(f"create table t (id, mark, state); insert into t values (1, '2025-01-01', 'a'), (2, '{late}', 'a')")
    stream(project, sqlite, f"{kind}, state: string", key)
    project.run()
    sqlite.sql("update t set state = 'b' where id = 1")
    project.run()
    assert project.column("select state from app.t where id = 1 order by _batch") == states


@pytest.mark.parametrize("runs_between", [False, True])
@pytest.mark.parametrize("name", ["id", "code"])
@pytest.mark.parametrize("kind", ["timestamp", "date"])
def test_a_late_row_with_the_value_that_another_left(
    project: Project, sqlite: Database, kind: str, name: str, runs_between: bool
) -> None:
    early, middle, late = KINDS[kind][1]
    sqlite.sql(f"create table t (shop, {name}, mark); insert into t values (7, 1, {early}), (7, 3, {middle})")
    stream(project, sqlite, kind)
    project.edit("id: int64", f"shop: int64, {name}: int64")
    project.run()
    sqlite.sql(f"update t set mark = {late} where {name} = 1")
    if runs_between:
        project.run()
    sqlite.sql(f"insert into t values (7, 2, {early})")
    assert [project.run()["app.t"]["batches"] > 0 for _ in range(2)] == [True, False]
    assert project.column(f"select {name} from app.t order by 1") == [1, 1, 2, 3]


def test_a_count_that_has_grown_proves_an_insert(project: Project, sqlite: Database) -> None:
    sqlite.sql("create table t (id, mark, state); insert into t values (1, '2025-01-01', 'a'), (2, '2025-01-09', 'a')")
    stream(project, sqlite, "date, state: string")
    for change in ("select 1", "delete from t where id = 1", "insert into t values (1, '2025-01-01', 'b')"):
        sqlite.sql(change)
        project.run()
    assert project.column(IDS) == [1, 1, 2]


def test_a_change_in_place_beside_a_delete_and_a_late_row(project: Project, sqlite: Database) -> None:
    sqlite.sql("create table t (id, mark, state); insert into t values (9, '2025-01-09', 'a')")
    sqlite.sql("insert into t values (1, '2025-01-01', 'a'), (2, '2025-01-01', 'a'), (3, '2025-01-01', 'a')")
    stream(project, sqlite, "timestamp, state: string")
    project.run()
    sqlite.sql("update t set state = 'b' where id = 1; delete from t where id in (2, 3)")
    sqlite.sql("insert into t values (4, '2025-01-01', 'a')")
    project.run()
    assert project.column(IDS) == [1, 2, 3, 4, 9]


def test_a_row_that_was_changed_in_place_is_not_doubled(project: Project, sqlite: Database) -> None:
    sqlite.sql("create table t (id, mark, state); insert into t values (1, 1, 'a'), (3, 3, 'a')")
    stream(project, sqlite, "int64")
    project.run()
    sqlite.sql("update t set state = 'b' where id = 1; insert into t values (2, 2, 'a')")
    project.run()
    assert project.column(IDS) == [1, 2, 3]


def test_only_the_ranges_that_differ_are_read(project: Project, postgres: Database) -> None:
    postgres.sql("create table t as select n as id, n * 2 as mark from generate_series(1, 30000) n")
    stream(project, postgres, "int64")
    project.run("--now=2025-01-01T00:00:00Z")
    postgres.sql("insert into t values (0, 1001), (0, 40001)")
    rows = project.run("--now=2025-01-01T01:00:00Z")["app.t"]["rows"]
    assert rows["inserted"] == 2 and rows["read"] < 300
    # Old ranges that shrink are read once a day.
    postgres.sql("delete from t where id in (10, 11); insert into t values (0, 21)")
    batches = [project.run(f"--now=2025-01-0{day}T02:00:00Z")["app.t"]["batches"] for day in (1, 1, 2, 3)]
    assert batches == [0, 0, 1, 0]


def test_values_far_apart_keep_the_checkpoint_small(project: Project, postgres: Database) -> None:
    postgres.sql("create table t as select n as id, n * 1000 as mark from generate_series(-5000, 15000) n")
    stream(project, postgres, "int64")
    project.run()
    postgres.sql("insert into t values (0, -1), (0, 7000001)")
    rows = project.run()["app.t"]["rows"]
    assert rows["inserted"] == 2 and rows["read"] < 100
    assert (project.folder / "lake/raw/app/t/_elt/checkpoint.json").stat().st_size < 500_000


@pytest.mark.parametrize("damage", ["lost", "cut", "changed"])
def test_the_checkpoint_needs_no_backup(project: Project, sqlite: Database, damage: str) -> None:
    sqlite.sql("create table t (id, mark); insert into t values (1, 1), (3, 3)")
    stream(project, sqlite, "int64")
    project.run()
    path = project.folder / "lake/raw/app/t/_elt/checkpoint.json"
    text = path.read_text()
    path.unlink()
    if damage != "lost":
        path.write_text(
            text[:40] if damage == "cut" else text.replace('"rows":2,"checksum":4', '"rows":3,"checksum":6')
        )
    sqlite.sql("insert into t values (2, 2)")
    project.run()
    assert project.column(IDS) == [1, 2, 3]


@pytest.mark.parametrize("options", ["", "{ lookback = 1m }"])
@pytest.mark.parametrize("ahead", [timedelta(hours=2), timedelta(days=9000)])
def test_a_future_value_on_a_clock_behind_utc(
    project: Project, postgres: Database, options: str, ahead: timedelta
) -> None:
    local = datetime.now(UTC).replace(tzinfo=None) - timedelta(hours=8)
    postgres.sql(
        f"create table t (id int, mark timestamp); insert into t values (1, '{local}'), (9, '{local + ahead}')"
    )
    stream(project, postgres, "timestamp", options=options)
    project.run()
    for number in (2, 3):
        postgres.sql(f"insert into t values ({number}, '{local + timedelta(seconds=number)}')")
        project.run()
    assert project.column(IDS) == [1, 2, 3, 9]


@pytest.mark.parametrize(
    ("kind", "options", "marks"),
    [
        ("timestamptz", "", ["2025-01-01T00:00:00Z", "2025-01-01T09:00:00Z", "2025-01-01T20:00:00Z"]),
        ("timestamp", "{ lookback = 1m }", ["2025-01-01T16:00:00", "2025-01-01T16:00:05", "2999-01-01T00:00:00"]),
        ("date", "", ["2024-12-30", "2024-12-30", "2024-12-31"]),
        ("int64", "", [100, 101, 102]),
    ],
)
def test_a_late_record_of_an_api(project: Project, kind: str, options: str, marks: list[object]) -> None:
    first, late, last = ({"id": number, "mark": mark, "state": "a"} for number, mark in enumerate(marks, 1))
    records = [first, last]
    with serve(lambda request: [one for one in records if str(one["mark"]) >= request.query["since"]]) as server:
        project.declare(f"""
source app: rest {{ url = '{server.url}' }}
stream app.t -> bronze {{
  path = '/t', params = {{ since = '${{from}}' }}, format json
  load watermark mark {options}
  columns {{ id: int64, mark: {kind}, state: string }}
}}""")
        project.run("--now=2025-01-02T00:00:00Z")
        records.append(late)
        first["state"] = "b"
        assert [project.run("--now=2025-01-02T00:01:00Z")["app.t"]["batches"] for _ in range(2)] == [1, 0]
    assert project.column(IDS) == [1, 2, 3]
