"""A watermark stream whose settings or columns change loses no row, and doubles none."""

from typing import Any
from urllib.parse import unquote, urlsplit

import pytest
from project import Project
from servers import Database
from standins import Request, serve

IDS = "select id from silver.t order by id"
NOTES = "select id, note from silver.t order by id, note"


def stream(project: Project, database: Database, body: str) -> None:
    project.connect(database.kind, database.url)
    project.declare(f"stream app.t -> bronze {{\n{body}\ncolumns {{ id: int64 }}\n}}\nl1 silver.t {{ from app.t }}")


def resource(project: Project, url: str, body: str, columns: str = "id: int64") -> None:
    project.declare(f"""
source app: rest {{ url = '{url}' }}
stream app.t -> bronze {{
  {body}
  format json
  load watermark id {{ lookback = 1 }}
  columns {{ {columns} }}
}}
l1 silver.t {{ from app.t }}
""")


@pytest.mark.parametrize(
    ("old", "new"), [("where id > 50", ""), ("query = 'select * from t where id > 50'", "table = 't'")]
)
def test_a_wider_selection_brings_its_older_rows(project: Project, sqlite: Database, old: str, new: str) -> None:
    sqlite.sql("create table t (id); insert into t values (1), (90)")
    stream(project, sqlite, "query = 'select * from t where id > 50'\nload watermark id { lookback = 1 }")
    project.run()
    project.edit(old, new)
    assert [project.run()["app.t"]["batches"] for _ in range(2)] == [1, 0]
    assert project.column(IDS) == [1, 90]


def test_an_earlier_start_brings_its_rows(project: Project, sqlite: Database) -> None:
    sqlite.sql("create table t (id); insert into t values (1), (90)")
    stream(project, sqlite, "table = 't'\nload watermark id { start = 50, lookback = 1 }")
    project.run()
    project.edit("start = 50", "start = 0")
    project.run()
    assert project.column(IDS) == [1, 90]


def test_another_database_has_a_watermark_of_its_own(project: Project, sqlite: Database) -> None:
    other = Database("sqlite", sqlite.url + "2", [])
    sqlite.sql("create table t (id); insert into t values (1), (90)")
    other.sql("create table t (id); insert into t values (1)")
    stream(project, sqlite, "table = 't'\nload watermark id { lookback = 1 }")
    project.run()
    project.connect("sqlite", other.url)
    assert project.run()["app.t"]["state"] == "fresh"
    other.sql("insert into t values (5)")
    project.run()
    assert project.column(IDS) == [1, 5, 90]


@pytest.mark.parametrize(
    ("change", "edit", "ids"),
    [
        ("update t set cost = 9 where id = 2", ("select", "select "), [2, 3, 4]),
        ("select 1", ("id > 1", "id > 0"), [1, 2, 3, 4]),
        ("select 1", ("id, cost", "id, cost * 1.0 as cost"), [2, 3, 4]),
        ("create table u as select id, 9 as cost from t", ("from t ", "from u "), [2, 2, 3, 3, 4, 4]),
    ],
    ids=["changed in place", "wider", "another type", "other data"],
)
def test_an_edited_query_doubles_no_row(
    project: Project, sqlite: Database, change: str, edit: tuple[str, str], ids: list[int]
) -> None:
    sqlite.sql("create table t (id, cost); insert into t values (1, 1), (2, 2), (3, 3), (4, 4)")
    stream(project, sqlite, "query = 'select id, cost, random() as noise from t where id > 1'\nload watermark id")
    project.edit("id: int64", "id: int64, cost: float64")
    project.run()
    sqlite.sql(change)
    project.edit(*edit)
    project.run()
    assert project.column(IDS) == ids


def test_an_edited_request_doubles_no_record(project: Project) -> None:
    records = [{"id": 1, "views": 1}, {"id": 9, "views": 1}]
    with serve(lambda request: [one for one in records if one["id"] >= int(request.query["since"])]) as server:
        body = "path = '/t', params = { since = '${from}', limit = '100' }"
        resource(project, server.url, body, "id: int64, views: int64")
        project.run()
        records[0]["views"] = 2
        project.edit("'100'", "'200'")
        project.run()
    assert project.column(IDS) == [1, 9]


def test_a_new_password_is_no_change(project: Project, postgres: Database) -> None:
    postgres.sql("create table t as select 90 as id")
    stream(project, postgres, "table = 't'\nload watermark id { lookback = 1 }")
    project.run()
    postgres.sql("insert into t values (1)")
    # Other tests share the account, so its password is only spelled in another way.
    written = urlsplit(postgres.url).password or ""
    respelled = "".join(f"%{byte:02x}" for byte in unquote(written).encode())
    project.variables["APP_URL"] = postgres.url.replace(f":{written}@", f":{respelled}@")
    assert project.variables["APP_URL"] != postgres.url and project.run()["app.t"]["state"] == "fresh"


def test_a_changed_request_starts_again_and_a_new_key_does_not(project: Project) -> None:
    def answer(request: Request) -> object:
        ids = [1, 90] if "all" in request.body else [90]
        return [{"id": one} for one in ids if one >= int(request.query["since"])]

    with serve(answer) as server:
        body = "path = '/t', params = { since = '${from}', key = secret('KEY') }, body = { kind = 'open' }"
        resource(project, server.url, body)
        for key in ("f1rst-key", "s3cond-key"):
            project.variables["KEY"] = key
            project.run()
        project.edit("'open'", "'all'")
        project.run()
        project.run()
    assert [request.query["since"] for request in server.requests] == ["0", "89", "0", "89"]
    assert project.column(IDS) == [1, 90]


def test_a_new_value_of_for_each_is_read_from_the_start_once(project: Project) -> None:
    ids: dict[str, list[int]] = {"/a": [50], "/b": [2, 99], "/empty": []}

    def answer(request: Request) -> object:
        return [{"id": one} for one in ids[request.path] if one >= int(request.query["since"])]

    with serve(answer) as server:
        resource(project, server.url, "path = '/${each}', for_each = drop.codes.code, params = { since = '${from}' }")
        codes = "path = '*.csv', format csv, load files, columns { code: string }"
        project.write("codes.elt", f"stream drop.codes -> bronze {{ {codes} }}")
        project.write("in/1.csv", "code\na\n")
        project.run()
        ids["/a"].append(60)
        project.write("in/2.csv", "code\nb\nempty\n")
        project.run()
        server.requests.clear()
        project.run()
    assert project.column(IDS) == [2, 50, 60, 99]
    assert [request.query["since"] for request in server.requests] == ["59"] * 3


@pytest.mark.parametrize("key", ["", "key id"])
def test_reload_gives_old_rows_a_new_column(project: Project, database: Database, key: str) -> None:
    database.sql("create table t (id int); insert into t values (1), (2), (2), (3)")
    stream(project, database, f"table = 't'\nload watermark id {{ window = 2 }}\n{key}")
    project.run()
    database.sql("alter table t add note varchar(9); insert into t values (4, null)")
    project.run()
    database.sql("update t set note = 'old' where id <> 3")
    project.edit("id: int64", "id: int64, note: string?")
    assert "`elt reload app.t` fetches it" in project.fail("query", "select * from app.t")
    for _ in range(2):
        project.succeed("reload", "app.t")
        report = project.run()
        assert project.rows(NOTES) == [(1, "old"), (2, "old"), (2, "old"), (3, None), (4, "old")]
    assert {node["state"] for node in report.values()} == {"fresh"}


@pytest.mark.parametrize("key", ["", "key id"])
def test_reload_replaces_rows_that_were_changed_or_filled_since(project: Project, sqlite: Database, key: str) -> None:
    sqlite.sql("create table t (state, id); insert into t values ('new', 1), ('new', 2)")
    stream(project, sqlite, f"table = 't'\nload watermark id\n{key}")
    project.edit("id: int64", "state: string, id: int64")
    project.run()
    sqlite.sql("alter table t add note; insert into t values ('new', 3, 'c'), ('new', 4, null), ('new', 5, 'e')")
    project.run()
    sqlite.sql("update t set state = 'paid' where id = 1; update t set note = 'old' where note is null")
    project.edit("id: int64", "id: int64, note: string?")
    for _ in range(2):
        project.succeed("reload", "app.t")
        project.run()
        assert project.rows(NOTES) == [(1, "old"), (2, "old"), (3, "c"), (4, "old"), (5, "e")]
    assert project.column("select state from silver.t where id = 1") == ["paid"]


def test_reload_keeps_rows_that_the_source_has_lost(project: Project, sqlite: Database) -> None:
    sqlite.sql("create table t (id); insert into t values (1), (2), (3)")
    stream(project, sqlite, "table = 't'\nload watermark id")
    project.edit("id: int64", "id: int64, note: string? optional")
    project.run()
    sqlite.sql("delete from t where id = 2; alter table t add note default 'old'")
    project.succeed("reload", "app.t")
    project.run()
    assert project.rows(NOTES) == [(1, "old"), (2, None), (3, "old")]
    project.edit(" optional", "")
    assert "no longer has those rows, so declare the column `optional`" in project.fail("query", "select * from app.t")
    project.edit("string?", "string? optional")
    project.succeed("discard", "app.t", "2")
    project.succeed("reload", "app.t")
    project.run()
    assert project.rows(NOTES) == [(1, None), (2, None), (3, None)]


@pytest.mark.parametrize("key", ["", "key id"])
@pytest.mark.parametrize("column", ["note: string", "note: string? optional"])
def test_reload_gives_old_records_a_new_field(project: Project, key: str, column: str) -> None:
    records: list[dict[str, Any]] = [{"id": 1}, {"id": 5}]
    with serve(lambda request: [one for one in records if one["id"] >= int(request.query["since"])]) as server:
        resource(project, server.url, f"path = '/t', params = {{ since = '${{from}}' }}\n{key}")
        project.run()
        records = [{"id": 1, "note": "a"}, {"id": 5, "note": "b"}]
        project.edit("id: int64", f"id: int64, {column}")
        assert project.run("-s", "app.t")["app.t"]["state"] == "fresh"
        project.succeed("reload", "app.t")
        assert project.run()["app.t"]["state"] == "fresh"
    assert project.rows(NOTES) == [(1, "a"), (5, "b")]


@pytest.mark.parametrize("load", ["full", "watermark id"])
def test_reload_repairs_a_lost_file_and_leaves_discarded_rows_out(
    project: Project, sqlite: Database, load: str
) -> None:
    sqlite.sql("create table t (id); insert into t values (1), (2)")
    stream(project, sqlite, f"table = 't'\nload {load}")
    project.run()
    project.succeed("discard", "app.t", "1")
    project.succeed("reload", "app.t")
    assert project.column("select id from app.t") == []
    next(project.folder.glob("lake/raw/app/t/2*/*/*/*")).unlink()
    project.succeed("reload", "app.t")
    assert project.run()["app.t"]["state"] == "fresh"
    assert project.column(IDS) == [1, 2]
