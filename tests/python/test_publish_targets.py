"""A publish into a target that others have made, use or point at: it rounds nothing, and harms nothing."""

import json
from decimal import Decimal

import pytest
from project import Project
from servers import Database
from test_publish import ALL, NODE, declare, load

SERVERS = ["postgres", "mysql", "real_mysql"]
every_database = pytest.mark.parametrize("database", [*SERVERS, "sqlite", "odbc"], indirect=True)

MADE_FIRST = """create type mood as enum ('calm'); create domain cents as numeric(9, 2); create domain cash as money;"""

# The target's type, ours, a value that it keeps, and one that it would change.
POSTGRES = [
    ("money", "decimal(9, 4)", "0.12", "0.1234"),
    ("cash", "float64", "0.12", "0.125"),
    ("cents", "decimal(9, 4)", "1.5", "1.234"),
    ("numeric(50, 2)", "decimal(9, 4)", "1.5", "1.234"),
    ("numeric(5, -2)", "int32", "100", "149"),
    ("numeric(20, 17)", "float64", "0.30000000000000004", "1e-18"),
    ("real", "int64", "16777216", "16777217"),
    ("time(0)", "string", "08:00", "08:00:00.5"),
    ("time", "string", "08:00:00.25", "08:00:00+02"),
    ("interval day", "string", "1 day", "1 day 02:00:00"),
    ("char(3)", "string", "abc", "ab"),
    ("name", "string", "a", "a" * 64),
    ("mood", "string", "calm", "hidden"),
    ("uuid", "string", "0000000A-0000-0000-0000-000000000000", "hidden"),
    ("boolean", "string", "true", "hidden"),
    ("numeric(10, 2)", "string", "1.5", "1.555"),
    ("numeric(10, 2)", "string", "100", "00501"),
    ("integer", "string", "501", "00501"),
    ("timetz", "string", "08:00+02", "08:00"),
    ("int4range", "string", "[1,2]", "hidden"),
    ("jsonb", "string", '{"b":1.0,"a":[]}', '{"a":1,"a":2}'),
]
MYSQL = [
    ("float(7, 2)", "decimal(9, 4)", "1.25", "1.234"),
    ("decimal(50, 2)", "decimal(9, 4)", "1.5", "1.234"),
    ("time", "string", "08:00", "08:00:00.5"),
    ("decimal(10, 2)", "string", "1.5", "00501"),
    ("int", "string", "501", "hidden"),
    ("year", "int32", "2005", "5"),
    ("char(3)", "string", "ab", "ab "),
    ("binary(3)", "string", "abc", "ab"),
    ("enum('a', 'b')", "string", "a", "A"),
    ("enum('a', 'b')", "int32?", "NULL", "1"),
    ("set('a', 'b')", "string", "a,b", "a,a"),
    ("varchar(9) character set latin1", "string", "é", "hidden😀"),
    ("varchar(30)", "timestamp?", "2025-01-01 10:00:00.5", None),
    ("datetime", "date", "2025-01-01", None),
    ("double", "float32", "0.1", None),
    ("int not null auto_increment unique", "int32?", "0", "NULL"),
]
SQLITE = [
    ("integer", "string", "501", "00501"),
    ("numeric", "string", "n/a", "1.50"),
    ("numeric", "decimal(30, 2)", "1.50", "1234567890123456789012.34"),
    ("double", "int64", "1", "9007199254740993"),
    ("varchar(9)", "decimal(9, 2)", "1.50", None),
]


@pytest.mark.parametrize(
    ("database", "columns"),
    [("postgres", POSTGRES), ("mysql", MYSQL), ("real_mysql", MYSQL), ("sqlite", SQLITE), ("odbc", POSTGRES[:7])],
    indirect=["database"],
)
def test_only_what_reads_back_is_stored(
    project: Project, database: Database, columns: list[tuple[str, str, str, str | None]]
) -> None:
    if database.kind in ("postgres", "odbc"):
        database.sql(MADE_FIRST)
    theirs = ", ".join(f"c{index} {column[0]}" for index, column in enumerate(columns))
    database.sql(f"create table stock (sku int primary key, {theirs})")
    ours = ", ".join(f"c{index}: {column[1]} from {index + 2}" for index, column in enumerate(columns))
    declare(project, database, columns=f"sku: int32, {ours}")

    def write(values: list[str]) -> None:
        quoted = [value if value == "NULL" else '"' + value.replace('"', '""') + '"' for value in values]
        project.write(
            "in/t.csv", f"sku,{','.join(f'c{index}' for index in range(len(values)))}\n1,{','.join(quoted)}\n"
        )

    kept = [column[2] for column in columns]
    write(kept)
    project.run()
    stored = database.sql("select * from stock")
    for index, (*_, changed) in enumerate(columns):
        if changed is not None:
            write([*kept[:index], changed, *kept[index + 1 :]])
            output = project.fail("run")
            assert f"a value of `c{index}`" in output and "hidden" not in output
    assert database.sql("select * from stock") == stored


def test_another_failure_is_not_blamed_on_a_value(project: Project, postgres: Database) -> None:
    postgres.sql("""create function fails() returns boolean language plpgsql
          as $$ begin raise disk_full using message = 'the disk is full'; end $$;
        create domain amount as bigint check (fails()); create table stock (sku text, qty amount)""")
    declare(project, postgres)
    project.write("in/t.csv", "sku,qty\na,1\n")
    assert "cannot try the values of `qty`: the disk is full" in project.fail("run")


def test_json_in_mysql_keeps_its_digits(project: Project, real_mysql: Database) -> None:
    declare(project, real_mysql, "derive amounts = make_array(qty)", "sku: string, qty: decimal(38, 18)")
    load(project, "a,1234.123456789012345678")
    amounts = real_mysql.column("select amounts from stock")[0]
    assert json.loads(amounts, parse_float=Decimal) == [Decimal("1234.123456789012345678")]
    real_mysql.sql("alter table stock modify amounts json")
    load(project, "a,1.5")
    project.write("in/t.csv", "sku,qty\na,1234.123456789012345678\n")
    assert "a value of `amounts` does not fit the target's column, which is `json`" in project.fail("run")


def make_target(database: Database, unique: str) -> None:
    """It has an identity, a column of its own, and a table that refers to it."""
    identities = {"mysql": "int auto_increment", "sqlite": "integer"}
    identity = identities.get(database.kind, "int generated always as identity")
    database.sql(f"""
        create table stock (id {identity} primary key, sku varchar(9) {unique}, qty int, remark text);
        create table notes (id int primary key, foreign key (id) references stock (id) on delete cascade)""")


@every_database
@pytest.mark.parametrize(("key", "unique"), [("key sku", ""), ("", "unique")], ids=["the rule's", "the target's"])
def test_a_resend_updates_by_a_key(project: Project, database: Database, key: str, unique: str) -> None:
    make_target(database, unique)
    declare(project, database, f"derive old = 1\n{key}")
    load(project, "a,1\nb,2\nc,3")
    database.sql("insert into notes select id from stock; update stock set remark = 'kept'")
    before = database.column("select id from stock order by sku")
    project.edit("derive old = 1", "derive added = 7")
    load(project, "a,1\nb,20\nd,4")
    assert database.sql("select sku, qty, remark, stock.old, added from stock order by sku") == [
        ("a", "1", "kept", "NULL", "7"),
        ("b", "20", "kept", "NULL", "7"),
        ("d", "4", "NULL", "NULL", "7"),
    ]
    assert database.column("select id from stock order by sku")[:2] == before[:2]
    # The note of the row that is really gone went with it, and is no orphan.
    assert sorted(database.column("select id from notes")) == sorted(before[:2])


@every_database
def test_a_resend_without_a_key_leaves_equal_rows(project: Project, database: Database) -> None:
    make_target(database, "")
    declare(project, database, "", "sku: string?, qty: int32")
    load(project, "a,1\na,1\nNULL,2\nb,3\nb,3")
    database.sql("insert into notes select id from stock where qty < 3")
    referred = "select stock.id, sku, qty from stock join notes on notes.id = stock.id order by 1"
    before = database.sql(referred)
    project.edit("from drop.t", "from drop.t\n derive added = qty * 2")
    load(project, "a,1\na,1\na,1\nNULL,2\nb,3\nB,3")
    assert database.sql(referred) == before and len(before) == 3
    rows = [("B", "3", "6"), ("NULL", "2", "4"), *[("a", "1", "2")] * 3, ("b", "3", "6")]
    assert sorted(database.sql("select sku, qty, added from stock")) == rows
    project.write("in/t.csv", "sku,qty\na,5\n")
    assert "notes` refer to rows that would be replaced" in project.fail("run")
    assert database.sql(referred) == before


@every_database
def test_a_resend_with_a_null_in_the_key(project: Project, database: Database) -> None:
    make_target(database, "")
    declare(project, database, columns="sku: string?, qty: int32")
    project.edit("l1 silver.t", "l2 gold.t")
    project.edit("from drop.t\n  key sku", "sql { select sku, sum(qty) as qty from drop.t group by sku }")
    project.write("in/t.csv", "sku,qty\na,1\nNULL,2\n")
    project.run()
    before = database.sql("select * from stock order by id")
    database.sql("insert into notes select id from stock; update stock set qty = 0")
    project.run("--rebuild")
    assert database.sql("select * from stock order by id") == before
    assert database.column("select count(*) from notes") == ["2"]


@every_database
@pytest.mark.parametrize("unique", ["", "unique"])
def test_a_slice_that_is_sent_again_keeps_its_rows(project: Project, database: Database, unique: str) -> None:
    make_target(database, unique)
    declare(project, database, "", "sku: string, qty: int32, day: date")
    project.edit("  publish to out 'stock'\n", "")
    project.edit("load full", "load files")
    daily = "sql { select * from silver.t }\n slice by day on silver.t.day"
    project.write("more.elt", f"l2 gold.daily {{ {daily}\n publish to out 'stock' }}")
    project.write("in/1.csv", "sku,qty,day\na,1,2025-01-01\nb,2,2025-01-02\n")
    project.run()
    database.sql("insert into notes select id from stock")
    project.write("in/2.csv", "sku,qty,day\nc,3,2025-01-01\n")
    assert project.run()["gold.daily->out"]["rows"]["read"] == 2
    assert sorted(database.sql(ALL)) == [("a", "1"), ("b", "2"), ("c", "3")]
    assert database.column("select count(*) from notes") == ["2"]


def test_a_constraint_that_drops_rows_is_noticed(project: Project, sqlite: Database) -> None:
    sqlite.sql("create table stock (sku text, qty integer unique on conflict ignore)")
    declare(project, sqlite)
    project.write("in/t.csv", "sku,qty\na,1\nb,1\n")
    assert "the target would have 1 row, and the table has 2 rows" in project.fail("run")


@pytest.mark.parametrize("key", ["key sku", ""])
def test_mysql_that_requires_primary_keys(project: Project, real_mysql: Database, key: str) -> None:
    declare(project, real_mysql, key)
    load(project, "a,1\nb,2")
    load(project, "a,1\nb,3\nc,4")
    project.run("--rebuild")
    assert sorted(real_mysql.sql("select * from stock")) == [("a", "1"), ("b", "3"), ("c", "4")]
    assert project.run()[NODE]["state"] == "fresh"


@pytest.mark.parametrize("database", [*SERVERS, "odbc"], indirect=True)
def test_a_new_column_lets_readers_pass_while_it_waits(project: Project, database: Database) -> None:
    declare(project, database)
    load(project, "a,1")
    project.edit("key sku", "key sku\n derive added = 7")
    with database.transaction(ALL):
        run = project.start("run")
        assert run.stderr
        assert any("adding the column `added` waits for an open transaction" in line for line in run.stderr)
        for _ in range(3):
            assert database.sql("select * from stock") == [("a", "1")]
    run.communicate()
    assert run.returncode == 0 and database.sql("select * from stock") == [("a", "1", "7")]
