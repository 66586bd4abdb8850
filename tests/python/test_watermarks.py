"""`load watermark`: no row is lost, and none lands twice."""

import json
import random
from collections import Counter

import pytest
from project import Project
from servers import Database

IDS = "select id from silver.t order by id"
RANGES = "select range_from, range_to, rows_inserted from elt.instances where node = 'app.t' and status = 'succeeded'"


def stream(project: Project, database: Database, load: str, columns: str = "id: int64, seen: timestamp?") -> None:
    project.connect(database.kind, database.url)
    project.declare(f"""
stream app.t -> bronze {{
  table = 't'
  load watermark {load}
  rejects {{ limit = 9 }}
  columns {{ {columns} }}
}}
l1 silver.t {{ from app.t }}
""")


def table(database: Database, rows: str = "", more: str = "") -> None:
    time = "datetime(6)" if database.kind == "mysql" else "timestamp"
    database.sql(f"create table t (id bigint, seen {time}{more})")
    if rows:
        database.sql(f"insert into t values {rows}")


def test_ties_late_commits_and_nulls(project: Project, database: Database) -> None:
    table(database)
    stream(project, database, "seen { lookback = 5m }")
    assert project.run()["app.t"]["state"] == "fresh"
    tie = "'2025-01-01 08:00:00.000001'"
    for rows in (f"(1, {tie}), (2, null)", f"(1, {tie}), (2, null), (3, '2025-01-01 07:55:00.000001'), (4, {tie})"):
        database.sql(f"insert into t values {rows}")
        project.run()
    database.sql("insert into t values (5, '2025-01-01 07:55:00')")
    assert {node["state"] for node in project.run().values()} == {"fresh"}
    assert project.column(IDS) == [1, 1, 2, 2, 3, 4]
    project.succeed("reload", "app.t", "--from", "2025-01-01", "--to", "2025-01-02")
    project.run()
    assert project.column(IDS) == [1, 1, 2, 2, 3, 4, 5]
    assert project.rows(RANGES) == [
        (None, None, 2),
        ("2025-01-01T07:55:00.000001", None, 4),
        ("2025-01-01T00:00:00", "2025-01-02T00:00:00", 1),
    ]


def test_windows_pass_over_gaps(project: Project, database: Database) -> None:
    table(database, "(1, '2023-12-31 23:59:59'), (2, '2024-01-01'), (3, '2024-01-02'), (4, '2024-06-01 12:00:00')")
    database.sql("insert into t values (5, null), (6, '9999-12-31')")
    stream(project, database, "seen { start = '2024-01-01', window = 1d }")
    project.run("--now", "2025-01-01T00:00:00Z")
    assert project.column(IDS) == [2, 3, 4, 5, 6]
    ends = [(start[:10], end and end[:10]) for start, end, _ in project.rows(RANGES)]
    assert ends == [
        ("2024-01-01", "2024-01-02"),
        ("2024-01-02", "2024-01-03"),
        ("2024-01-03", "2024-06-02"),
        ("2024-06-02", None),
    ]
    database.sql("insert into t values (7, '2025-01-01 00:00:01')")
    project.run("--now", "2025-01-05T00:00:00Z")
    assert project.column(IDS) == [2, 3, 4, 5, 6, 7]


def test_integers_far_apart(project: Project, database: Database) -> None:
    table(database, "(-5, null), (4, null), (5, null), (9223372036854775807, null)")
    stream(project, database, "id { window = 10, lookback = 1 }")
    assert project.run()["app.t"]["batches"] == 3
    database.sql("insert into t values (9223372036854775806, null)")
    project.run()
    assert project.column(IDS) == [-5, 4, 5, 2**63 - 2, 2**63 - 1]


def test_dates_and_epochs(project: Project, database: Database) -> None:
    database.sql(
        "create table t (id int, day date, seconds bigint); insert into t values (1, '2025-01-01', 1735689600)"
    )
    stream(project, database, "day { lookback = 1h }", "id: int64, day: date")
    load = "load watermark at { window = 1d }, columns { id: int64, at: timestamptz from 'seconds' format 'epoch_s' }"
    project.write("more.elt", f"stream app.u -> bronze {{ table = 't', {load} }}")
    project.run()
    database.sql("insert into t values (2, '2024-12-31', 1735689600), (3, '2024-12-30', 1735689599)")
    project.run()
    assert project.column(IDS) == [1, 2] and project.column("select id from app.u order by id") == [1, 2, 3]


def test_with_a_key_only_changed_rows_land(project: Project, database: Database) -> None:
    table(database, "(1, '2025-01-01', 'a'), (2, '2025-01-01', 'a')", ", state varchar(9)")
    stream(project, database, "seen\n  key id", "id: int64, seen: timestamp, state: string")
    project.edit("from app.t", "from app.t\n  merge by id latest seen")
    for state in "abab":
        database.sql(f"update t set state = '{state}' where id = 1")
        project.run()
        assert project.column("select state from silver.t order by id") == [state, "a"]
    assert project.column("select count(*) from app.t") == [5]
    database.sql("insert into t values (1, '2025-01-01', 'twin')")
    assert [project.run()["app.t"]["batches"] for _ in range(2)] == [1, 0]


def test_a_new_column_repeats_nothing(project: Project, database: Database) -> None:
    table(database, "(1, '2025-01-01')")
    stream(project, database, "seen")
    project.run()
    database.sql("alter table t add note varchar(9) default 'old'; insert into t values (2, '2025-01-01', 'a')")
    assert "`note`" in project.run()["app.t"]["notes"][0]
    database.sql("update t set note = 'b'")
    project.run()
    assert project.column(IDS) == [1, 2, 2]


def test_all_digits_count(project: Project, sqlite: Database) -> None:
    table(sqlite, "(1, '2025-01-01T10:00:00.000000002+02:00')")
    stream(project, sqlite, "seen", "id: int64, seen: timestamptz")
    project.run()
    sqlite.sql("insert into t values (2, '2025-01-01 08:00:00.000000001'), (3, '1 Jan 2025 08:00:00.000000002')")
    project.run()
    assert project.column(IDS) == [1, 2, 3]
    assert project.rows(RANGES)[2][0] == "2025-01-01T08:00:00.000000002Z"


@pytest.mark.parametrize(
    ("kind", "odd"), [("postgres", "infinity"), ("postgres", "-infinity"), ("mysql", "0000-00-00")]
)
def test_a_value_that_is_no_time_lands_once(
    project: Project, request: pytest.FixtureRequest, kind: str, odd: str
) -> None:
    database: Database = request.getfixturevalue(kind)
    table(database, f"(1, '{odd}'), (2, '2025-01-01'), (3, '2025-03-01')")
    stream(project, database, "seen { window = 7d }")
    project.run()
    database.sql("insert into t values (4, '2025-03-01')")
    project.run()
    project.succeed("reload", "app.t")
    assert project.column(IDS) == [2, 3, 4] and sum(count for _, _, count in project.rows(RANGES)) == 4


def test_a_column_that_landed_as_text_repeats_nothing(project: Project, postgres: Database) -> None:
    rows = "(1, '2025-01-01', 'NaN', '{NaN}'), (2, '2025-01-02', 1.5, '{1.5}')"
    table(postgres, rows, ", cost numeric(5, 2), costs numeric(5, 2)[]")
    stream(project, postgres, "seen")
    project.run()
    assert project.run()["app.t"]["state"] == "fresh"


def test_a_mended_format_repeats_nothing(project: Project, sqlite: Database) -> None:
    table(sqlite, "(1, '12/01/2025'), (2, '01/02/2025')")
    stream(project, sqlite, "seen", "id: int64, seen: date format '%m/%d/%Y'")
    project.run()
    project.edit("%m/%d", "%d/%m")
    sqlite.sql("insert into t values (3, '02/02/2025')")
    project.run()
    assert project.column(IDS) == [1, 2, 3]


def test_a_discarded_range_stays_out_until_it_is_reloaded(project: Project, sqlite: Database) -> None:
    table(sqlite, "(1, null), (20, null), (999, null)")
    stream(project, sqlite, "id { start = 0, window = 10 }")
    project.run()
    project.succeed("discard", "app.t", "3")
    sqlite.sql("insert into t values (21, null)")
    project.run()
    assert project.column(IDS) == [1, 20, 21]
    assert "batch 3 is discarded: from 30 on" in project.succeed("status")
    assert json.loads(project.succeed("status", "--format=json"))["nodes"][0]["discarded"][0]["range_from"] == "30"
    project.succeed("reload", "app.t")
    assert project.column("select id from app.t order by id") == [1, 20, 21]
    project.succeed("reload", "app.t", "--from", "30", "--discarded")
    project.run()
    assert project.column(IDS) == [1, 20, 21, 999]


def test_a_reload_ahead_of_the_watermark_leaves_no_gap(project: Project, sqlite: Database) -> None:
    table(sqlite, "(1, null), (2, null), (3, null)")
    stream(project, sqlite, "id")
    project.succeed("reload", "app.t", "--from", "3")
    project.run()
    assert project.column(IDS) == [1, 2, 3]
    assert "not a whole number" in project.call("reload", "app.t", "--from", "2025-01-01", status=2)[1]


@pytest.mark.parametrize(
    "edit", [("watermark seen", "watermark id"), ("watermark seen", "full"), ("timestamp?", "timestamp? from 'other'")]
)
def test_another_load_is_refused(project: Project, sqlite: Database, edit: tuple[str, str]) -> None:
    table(sqlite, "(1, '2025-01-01', '2025-01-01')", ", other timestamp")
    stream(project, sqlite, "seen")
    project.run()
    project.edit(*edit)
    assert "declare a new stream" in project.fail("run")


def test_half_a_million_ties(project: Project, postgres: Database) -> None:
    table(postgres)
    postgres.sql("insert into t select id, '2025-01-01' from generate_series(1, 500000) id")
    stream(project, postgres, "seen")
    project.run("-s", "app.t")
    postgres.sql("insert into t values (7, '2025-01-01')")
    assert project.run("-s", "app.t")["app.t"]["rows"]["inserted"] == 1
    assert sum(path.stat().st_size for path in (project.folder / "lake/raw").rglob("*.json")) < 2000


def test_racing_runs_land_each_row_once(project: Project, postgres: Database) -> None:
    table(postgres)
    postgres.sql("insert into t select id from generate_series(1, 200) id")
    stream(project, postgres, "id { window = 20 }")
    project.race(3)
    assert project.column(IDS) == list(range(1, 201))


@pytest.mark.parametrize("seed", range(4))
def test_any_arrivals_within_the_lookback_land_once(project: Project, sqlite: Database, seed: int) -> None:
    chance = random.Random(seed)
    sqlite.sql("create table t (id int, mark int)")
    stream(project, sqlite, f"mark {{ lookback = 3, window = {chance.randint(1, 9)} }}", "id: int64, mark: int64?")
    expected: Counter[tuple[int, int | None]] = Counter()
    greatest = 0
    for _ in range(6):
        marks = [
            chance.choice([None, greatest, greatest + chance.randint(-3, 12)]) for _ in range(chance.randint(0, 6))
        ]
        for mark in marks:
            row = (chance.randint(1, 2), mark)
            sqlite.sql(f"insert into t values ({row[0]}, {'null' if mark is None else mark})")
            expected[row] += 1
        greatest = max([greatest, *(mark for mark in marks if mark is not None)])
        project.run("-s", "app.t")
    assert Counter(project.rows("select * from app.t")) == expected
