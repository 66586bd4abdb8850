"""Databases as sources: values arrive exactly or become rejects, and faults land nothing."""

import json
import time
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from project import Project
from servers import PASSWORD, QUOTED_PASSWORD, Database, free_port

SPOILT = "select column_name from elt.rejects order by line"


def stream(project: Project, database: Database, columns: str, more: str = "table = 't'") -> None:
    project.connect(database.kind, database.url)
    project.declare(f"""
stream app.t -> bronze {{
  {more}
  load full
  rejects {{ limit = 100 }}
  columns {{ {columns} }}
}}
l1 silver.t {{ from app.t }}
""")


def raw(project: Project, column: str) -> list[object]:
    files = sorted((project.folder / "lake/raw").rglob("*.parquet"))
    return [value for file in files for value in pq.read_table(file)[column].to_pylist()]


@pytest.mark.parametrize("database", ["postgres", "odbc"], indirect=True)
def test_postgres_values(project: Project, database: Database) -> None:
    project.variables["TZ"] = "America/St_Johns"
    database.sql("""
        create type mood as enum ('calm', 'cross');
        create table t (id int, any_size numeric, cost numeric(38, 10), day date, wall timestamp, instant timestamptz,
          ratio float8, flag bool, bytes bytea, u uuid, doc jsonb, mood mood, note text);
        insert into t values
          (1, 0.12345678901234567891, -9999999999999999999999999999.9999999999, '0001-01-01', '0001-01-01',
            '0001-01-01 00:00Z', 0.1::float8 + 0.2, true, 'hi', '00000000-0000-0000-0000-00000000002a', '{"a": 1}',
            'calm', repeat('é😀', 50000)),
          (2, 1, 0.0001, '9999-12-31', '9999-12-31 23:59:59.999999', '2025-06-01 12:00:00.000001+02', 'NaN', false, '',
            null, null, null, ''),
          (3, 1e30, 0, null, null, null, null, null, null, null, null, null, null),
          (4, 1, 'NaN', null, null, null, null, null, null, null, null, null, null),
          (5, 1, 1, 'infinity', null, null, null, null, null, null, null, null, null),
          (6, 1, 1, null, '-infinity', null, null, null, null, null, null, null, null),
          (7, 1, 1, null, null, 'infinity', null, null, null, null, null, null, null),
          (8, 1, 1, '0044-03-15 BC', null, null, null, null, null, null, null, null, null),
          (9, 1, 1, null, '10000-01-01', null, null, null, null, null, null, null, null)""")
    columns = """id: int32, any_size: decimal(38, 20), cost: decimal(38, 10), day: date?, wall: timestamp?,
        instant: timestamptz?, ratio: float64?, flag: bool?, bytes: binary?, u: string?, doc: string?, mood: string?,
        note: string?"""
    stream(project, database, columns)
    project.run()
    assert project.rows("select any_size, cost, day, wall, instant, ratio, flag, bytes from silver.t order by id") == [
        (
            Decimal("0.12345678901234567891"),
            Decimal("-9999999999999999999999999999.9999999999"),
            "0001-01-01",
            "0001-01-01T00:00:00",
            "0001-01-01T00:00:00Z",
            Decimal("0.30000000000000004"),
            True,
            "6869",
        ),
        (
            1,
            Decimal("0.0001"),
            "9999-12-31",
            "9999-12-31T23:59:59.999999",
            "2025-06-01T10:00:00.000001Z",
            "NaN",
            False,
            "",
        ),
    ]
    assert project.rows("select lower(right(u, 3)), doc, mood, note from silver.t order by id") == [
        ("02a", '{"a": 1}', "calm", "é😀" * 50000),
        (None, None, None, ""),
    ]
    assert project.column(SPOILT) == ["any_size", "cost", "day", "wall", "instant", "day", "wall"]
    assert "1" + "0" * 30 in raw(project, "any_size") and "infinity" in raw(project, "day")


def test_postgres_arrays(project: Project, postgres: Database) -> None:
    postgres.sql("""create table t (tags text[], days date[], ids uuid[], grid int[][], costs numeric(5, 2)[]);
        insert into t values ('{a,"b,c",NULL}', '{2025-01-31}', '{00000000-0000-0000-0000-000000000001}',
          '{{1,2},{3,4}}', '{-1.5}'), ('{}', null, null, null, null), (null, '{infinity}', null, null, null)""")
    columns = "tags: list<string?>?, days: list<date>?, ids: list<string>?, grid: list<list<int32>>?"
    stream(project, postgres, columns + ", costs: list<decimal(5, 2)>?")
    project.run()
    one = "00000000-0000-0000-0000-000000000001"
    assert project.rows("select * from silver.t") == [
        (["a", "b,c", None], ["2025-01-31"], [one], [[1, 2], [3, 4]], [Decimal("-1.5")]),
        ([], None, None, None, None),
    ]
    assert project.column(SPOILT) == ["days"]


def test_mysql_values(project: Project, mysql: Database) -> None:
    mysql.sql("""create table t (small tinyint(1), big bigint unsigned, wide decimal(65, 30), single float, day date,
          wall datetime(6), instant timestamp(6) null, span time(3), bits bit(9), kind enum('a', 'b'),
          old varchar(5) character set latin1, bytes varbinary(4));
        insert into t values
          (2, 18446744073709551615, 1.5, 1.2345678, '0001-01-01', '9999-12-31 23:59:59.999999', '2025-01-01 09:30:00',
            '-838:00:01.5', 257, 'b', 'é', 0xff00),
          (1, 1, 1, 1, '0000-00-00', null, null, null, null, null, null, null),
          (1, 1, 1, 1, null, '2025-02-00 00:00:00', null, null, null, null, null, null),
          (1, 1, 0.000000000000000000000000000001, 1, null, null, null, null, null, null, null, null)""")
    columns = """small: int8, big: decimal(20, 0), wide: decimal(38, 20), single: float32, day: date?, wall: timestamp?,
        instant: timestamptz?, span: string?, bits: int16?, kind: string?, old: string?, bytes: binary?"""
    stream(project, mysql, columns)
    project.run()
    times = ("0001-01-01", "9999-12-31T23:59:59.999999", "2025-01-01T00:00:00Z", "-838:00:01.500000")
    assert project.rows("select * from silver.t") == [
        (2, 2**64 - 1, Decimal("1.5"), Decimal("1.2345678"), *times, 257, "b", "é", "ff00")
    ]
    assert project.column(SPOILT) == ["day", "wall", "wide"]
    assert "0000-00-00" in raw(project, "day")
    project.edit("small: int8", "small: bool")
    project.run("-s", "silver.t")
    assert project.rows("select * from silver.t") == []


def test_sqlite_columns_hold_any_type(project: Project, sqlite: Database) -> None:
    sqlite.sql("""create table t (id integer, cost numeric, anything);
        with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000)
          insert into t select i, 2, i from n;
        insert into t values (20001, 0.1, 'text'), (20002, 'n/a', 1), (9007199254740993, 1, x'ff')""")
    stream(project, sqlite, "id: int64, cost: decimal(9, 2), anything: string")
    project.run()
    assert project.rows("select count(*), sum(cost), max(anything) from silver.t") == [
        (20001, Decimal("40000.1"), "text")
    ]
    assert project.column(SPOILT) == ["cost", "anything"]
    assert raw(project, "id")[-1] == 9007199254740993 and raw(project, "anything")[-1] == b"\xff"


def test_a_full_load_lands_only_other_content(project: Project, database: Database) -> None:
    database.sql("create table t (id int, name varchar(9)); insert into t values (1, 'a'), (2, 'b'), (2, 'b')")
    stream(project, database, "ID: int32, name: string")
    assert project.run("--dry-run")["app.t"]["state"] == "stale" and not (project.folder / "lake").exists()
    project.run()
    database.sql("delete from t where id = 1; insert into t values (1, 'a')")
    assert {node["state"] for node in project.run().values()} == {"fresh"}
    database.sql("update t set id = 3 - id, name = case name when 'a' then 'b' else 'a' end")
    assert [node["state"] for node in project.run("--dry-run").values()] == ["stale", "stale"]
    project.run()
    assert project.column('select "ID" from silver.t order by 1') == [1, 1, 2]
    database.sql("delete from t")
    project.run()
    assert project.rows("select * from silver.t") == []
    assert project.column("select rows_read from elt.instances where node = 'app.t'") == [3, 3, 0]
    assert len(list((project.folder / "lake/raw").rglob("*.parquet"))) == 3


def test_a_query_and_an_external(project: Project, database: Database) -> None:
    database.sql("create table t (id int, name varchar(9)); insert into t values (1, 'a'), (2, 'it''s')")
    query = """query = 'select id * 10 as tens from t -- a remark
        where name = ''it''''s''; '"""
    stream(project, database, "tens: int32", query)
    project.write("live.elt", "external app.live { table = 't', columns { id: int32 } }")
    project.write("all.elt", "l2 gold.all { sql { select sum(id) as ids from app.live } }")
    project.run()
    assert project.column("select * from silver.t") == [20]
    database.sql("insert into t values (4, 'b')")
    assert project.column("select count(*) from app.live") == [3]
    assert "at each run" in project.run("--dry-run")["gold.all"]["reason"]
    project.run()
    assert project.column("select * from gold.all") == [7]
    assert not (project.folder / "lake/raw/app/live").exists()


def test_what_is_not_there_is_named(project: Project, database: Database) -> None:
    database.sql("create table t (amount int)")
    stream(project, database, "amuont: int32")
    assert "no field `amuont`; the nearest is 'amount'" in project.fail("run")
    project.edit("table = 't'", "table = 't; drop table t'")
    assert "cannot read `t; drop table t` of `app`" in project.fail("run")
    assert database.sql("select * from t") == []


@pytest.mark.parametrize("database", ["postgres", "mysql", "sqlite"], indirect=True)
def test_a_source_is_only_read(project: Project, database: Database) -> None:
    database.sql("create table t (id int); insert into t values (1)")
    stream(project, database, "id: int32", "query = 'delete from t returning id'")
    project.fail("run")
    assert database.column("select id from t") == ["1"]


@pytest.mark.parametrize("database", ["postgres", "mysql", "odbc"], indirect=True)
def test_a_wrong_password_is_tried_once_and_never_shown(project: Project, database: Database) -> None:
    stream(project, database, "id: int32")
    project.variables["APP_URL"] = database.url.replace(QUOTED_PASSWORD, "hunter2x").replace(PASSWORD, "hunter2x")
    output = project.fail("run")
    assert "cannot connect to `app`" in output and "hunter2x" not in output and not project.holds("hunter2x")
    assert project.column("select status from elt.instances") == ["failed"]


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_server_that_is_down_is_tried_again(project: Project, kind: str) -> None:
    database = Database(kind, f"{kind}://app:hunter2x@127.0.0.1:{free_port()}/d", [])
    stream(project, database, "id: int32", "table = 't', retry 2 every 10ms")
    assert "hunter2x" not in project.fail("run")
    assert project.column("select attempt from elt.instances") == [1, 2, 3]


@pytest.mark.parametrize("database", ["postgres", "mysql", "odbc"], indirect=True)
def test_a_connection_that_dies_lands_nothing(project: Project, database: Database) -> None:
    if database.kind == "mysql":
        query = "select seq as id, repeat(''x'', 50) as pad, sleep(600 * (seq = 30000)) as nap from seq_1_to_30000"
        asleep, kill = "select id from information_schema.processlist where state = 'User sleep'", "kill {}"
    else:
        query = "select id, pg_sleep(600 * (id = 30000)::int)::text from generate_series(1, 30000) id"
        asleep = "reset role; select pid from pg_stat_activity where wait_event = 'PgSleep'"
        kill = "select pg_terminate_backend({})"
    stream(project, database, "id: int32", f"query = '{query}', retry 0")
    with project.start("run") as run:
        while not (sleepers := database.column(asleep)):
            assert run.poll() is None
            time.sleep(0.05)
        database.sql(kill.format(sleepers[0]))
        assert "cannot read the query of `app`" in run.communicate()[1] and run.returncode == 1
    assert [path for path in (project.folder / "lake").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_tls(project: Project, database: Database) -> None:
    query = {
        "postgres": "select ssl from pg_stat_ssl where pid = pg_backend_pid()",
        "mysql": "select variable_value <> '''' as `ssl` from information_schema.session_status"
        " where variable_name = ''ssl_cipher''",
    }
    project.connect(database.kind, "")
    project.declare(f"external app.t {{ query = '{query[database.kind]}', columns {{ ssl: bool }} }}")
    ours, other = (f"&sslrootcert={database.folder}/{name}.pem" for name in ("authority", "stranger"))
    for host, mode, outcome in [
        ("127.0.0.1", "disable", False),
        ("127.0.0.1", "prefer", True),
        ("127.0.0.1", "require", True),
        ("127.0.0.1", "verify-ca" + ours, True),
        ("localhost", "verify-full" + ours, True),
        ("127.0.0.1", "verify-full" + ours, "not valid for name"),
        ("localhost", "verify-full", "UnknownIssuer"),
        ("localhost", "require" + other, "UnknownIssuer"),
        ("localhost", "strict", "`sslmode` is none of"),
    ]:
        project.variables["APP_URL"] = f"{database.url.replace('127.0.0.1', host)}?sslmode={mode}"
        if isinstance(outcome, bool):
            assert project.column("select * from app.t") == [outcome]
        else:
            assert str(outcome) in project.fail("query", "select * from app.t")


def test_infer_writes_streams_that_load(project: Project, database: Database) -> None:
    odd = "`Unit Price`" if database.kind == "mysql" else '"Unit Price"'
    database.sql(f"""create table order_lines (line int, order_id bigint, {odd} decimal(9, 2) not null, code varchar(8),
          shipped date, primary key (order_id, line));
        create table orders (id int primary key, _batch int); create table other (id int);
        insert into order_lines values (1, 7, 1.25, '007', '2025-01-31'); insert into orders values (7, 1)""")
    project.connect(database.kind, database.url)
    text = project.succeed("infer", "app", "ORDER*")
    assert "key order_id, line\n" in text and "app.other" not in text
    assert '"Unit Price": decimal(9, 2)\n' in text and "shipped: date?\n" in text
    project.declare(text)
    project.run()
    assert project.rows("select * from app.order_lines") == [(1, 7, Decimal("1.25"), "007", "2025-01-31")]
    assert project.rows("select * from app.orders") == [(7, 1)]
    assert "no table of `app` matches `nothing.*`" in project.fail("infer", "app", "nothing.*")


def test_a_team_shares_a_ledger_in_postgres(project: Project, postgres: Database) -> None:
    project.variables["LEDGER"] = postgres.url
    project.edit("project cases", "project cases { ledger = secret('LEDGER') }", "project.elt")
    project.declare("""
stream drop.t -> bronze { path = '*.csv', format csv, load files, columns { id: int32 } }
l1 silver.t { from drop.t }""")
    assert project.rows("select * from elt.instances") == []
    project.write("in/it's ?{a}\\.csv", "id\n1\n")
    project.race(4)
    done = "select node from elt.instances where status = 'succeeded' order by id"
    assert project.column(done) == ["drop.t", "silver.t"]
    assert json.loads(project.column("select inputs from elt.instances where batch = 1")[0]) == ["it's ?{a}\\.csv"]
    postgres.sql("update elt_instances set status = 'running', process_start = 1 where batch = 1")
    project.write("in/bad.csv", "id\nx\n")
    project.fail("run")
    assert project.column("select status from elt.instances where inputs like '%{a}%' and batch = 1") == ["abandoned"]
    assert "its last run ended with" in project.succeed("status")
    assert not (project.folder / ".elt").exists()
    postgres.sql("update elt_ledger set format_version = 2")
    assert "upgrade elt" in project.fail("run")
