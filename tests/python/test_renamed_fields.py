"""`from 'old' or 'new'`, and the errors that offer it."""

import json
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import Any

import pyarrow as pa
import pytest
from project import Project
from standins import serve
from test_formats import declare, orc, parquet, workbook

Rows = list[dict[str, Any]]


def csv(rows: Rows) -> str:
    lines = [list(rows[0]), *([str(value or "") for value in row.values()] for row in rows)]
    return "".join(",".join(line) + "\n" for line in lines)


def xml(rows: Rows) -> str:
    records = ("".join(f"<{name}>{value or ''}</{name}>" for name, value in row.items()) for row in rows)
    return "<a>" + "".join(f"<b>{record}</b>" for record in records) + "</a>"


WRITERS: dict[str, Callable[[Rows], str | bytes]] = {
    "csv": csv,
    "json": json.dumps,
    "jsonl": lambda rows: "\n".join(map(json.dumps, rows)),
    "xml { records = 'a/b' }": xml,
    "xlsx": lambda rows: workbook({"t": [list(rows[0]), *(list(row.values()) for row in rows)]}),
    "parquet": lambda rows: parquet(pa.Table.from_pylist(rows)),
    "orc": lambda rows: orc(pa.Table.from_pylist(rows)),
}
BOTH_NAMES = "tier: string from 'tier' or 'level'"


@pytest.mark.parametrize("format", WRITERS)
def test_the_error_offers_the_text_that_reads_both_names(project: Project, format: str) -> None:
    project.declare(f"""
        stream drop.s -> bronze {{ path = '*'\n format {format}\n load files\n columns {{ id: int8, tier: string }} }}
        l1 silver.t {{ from drop.s }}""")
    project.write("in/1", WRITERS[format]([{"id": 1, "tier": "gold"}]))
    project.run()
    project.write("in/2", WRITERS[format]([{"id": 2, "level": "iron", "unused": "x"}]))
    assert f"`{BOTH_NAMES}`" in project.fail("run")
    project.edit("tier: string", BOTH_NAMES)
    both = [{"id": 3, "level": "new", "tier": "old"}, {"id": 4, "level": "tin", "tier": None}]
    project.write("in/3", WRITERS[format](both))
    project.run()
    assert project.column("select tier from silver.t order by id") == ["gold", "iron", "old", "tin"]


@pytest.mark.parametrize("format", ["json", "parquet"])
def test_paths_and_the_fields_of_structs_have_other_names_too(project: Project, format: str) -> None:
    project.write("in/1", WRITERS[format]([{"a": {"old": 1}, "s": [{"x": 2}]}]))
    project.write("in/2", WRITERS[format]([{"a": {"new": 3}, "t": [{"y": 4}]}]))
    columns = "n: int8 from 'a.old' or 'a.new', s: list<struct { x: int8 from 'x' or 'y' }> from 's' or 't'"
    declare(project, "*", format, columns, "extra_columns = fail")
    assert project.rows("select * from drop.t order by n") == [(1, [{"x": 2}]), (3, [{"x": 4}])]


@pytest.mark.parametrize("format", ["csv", "json", "parquet"])
def test_a_value_that_does_not_fit_is_not_replaced(project: Project, format: str) -> None:
    project.write("in/1", WRITERS[format]([{"a": "x", "b": "1"}, {"a": "2", "b": "x"}]))
    declare(project, "1", format, "n: int8 from 'a' or 'b'")
    assert project.column("select n from drop.t") == [2]


def test_the_offer_keeps_the_rest_of_the_declaration(project: Project) -> None:
    project.write("in/1", "id,it's\n1,2024\n")
    declare(project, "1", "csv", "id: int8, born: date? from 'a' or 'b' format '%Y' @pii")
    assert "`born: date? from 'a' or 'b' or 'it''s' format '%Y' @pii`" in project.fail("run")


def test_a_database_may_rename_its_key_and_its_watermark(project: Project) -> None:
    def execute(script: str) -> None:
        with closing(sqlite3.connect(project.folder / "app.db")) as database:
            database.executescript(script)

    execute("create table t (id integer, tier text); insert into t values (1, 'gold')")
    project.declare("""
        source app: sqlite { url = 'app.db' }
        stream app.t -> bronze { table = 't'\n load watermark id\n key id\n columns { id: int64, tier: string } }
        l1 silver.t { from app.t }""")
    project.run()
    execute("alter table t rename id to ids; alter table t rename tier to level; insert into t values (2, 'iron')")
    assert "`id: int64 from 'id' or 'ids'`" in project.fail("run")
    project.edit("id: int64", "id: int64 from 'id' or 'ids'")
    assert f"`{BOTH_NAMES}`" in project.fail("run")
    project.edit("tier: string", BOTH_NAMES)
    project.run()
    assert project.rows("select * from silver.t order by id") == [(1, "gold"), (2, "iron")]


def test_an_api_may_rename_a_field(project: Project) -> None:
    records: Rows = [{"id": 1, "tier": "gold"}]
    with serve(lambda _: records) as server:
        project.declare(f"""
            source api: rest {{ url = '{server.url}' }}
            stream api.t -> bronze {{
              path = '/t'\n format json\n load watermark id\n params = {{ after = '${{from}}' }}
              columns {{ id: int64, tier: string }}
            }}
            l1 silver.t {{ from api.t }}""")
        project.run()
        records[:] = [{"id": 1, "level": "gold"}, {"id": 2, "level": "iron"}]
        project.edit("tier: string", BOTH_NAMES)
        project.run()
    assert project.rows("select * from silver.t order by id") == [(1, "gold"), (2, "iron")]


def land_in_turn(project: Project, format: str, columns: str, before: Rows, after: Rows) -> None:
    """Lands the first rows, and leaves the others for the next run."""
    project.declare(f"""
        stream drop.s -> bronze {{ path = '*'\n format {format}\n load files\n columns {{ {columns} }} }}
        l1 silver.t {{ from drop.s }}""")
    project.write("in/1", WRITERS[format](before))
    project.run()
    project.write("in/2", WRITERS[format](after))


@pytest.mark.parametrize("format", ["json", "jsonl", "xml { records = 'a/b' }"])
def test_another_spelling_of_a_nullable_field_is_refused(project: Project, format: str) -> None:
    before: Rows = [{"id": 1, "user_name": "a"}]
    after: Rows = [{"id": 2}, {"id": 3, "userName": "b"}]
    land_in_turn(project, format, "id: int8, user_name: string?", before, after)
    both = "user_name: string? from 'user_name' or 'userName'"
    assert f"`{both}`" in project.fail("run")
    project.edit("user_name: string?", both)
    project.run()
    assert project.column("select user_name from silver.t order by id") == ["a", None, "b"]


@pytest.mark.parametrize(
    ("text", "columns", "advice"),
    [
        ('{"id": 1, "referer": "a"}', "referrer: string?", "from 'referrer' or 'referer'"),
        ('[{"id": 1, "a": {"zipCode": 1}}]', "z: int8? from 'a.zip_code'", "from 'a.zip_code' or 'a.zipCode'"),
        ('[{"id": 1, "a": [{"zipCode": 1}]}]', "a: list<struct { zip_code: int8? }>", "from 'zip_code' or 'zipCode'"),
        ('[{"id": 1, "userName": "a"}]', "user_name: string? optional", None),
        ('[{"id": 1, "userName": "a"}]', "user_name: string?, other: string from 'userName'", None),
        ('[{"id": 1, "userName": "a"}, {"id": 1, "user_name": null}]', "user_name: string?", None),
        (
            '[{"id": 1, "county": "a", "line2": "b", "_type": "c"}]',
            "country: string?, line1: string?, type: string?",
            None,
        ),
    ],
)
def test_only_a_respelling_is_taken_for_a_rename(project: Project, text: str, columns: str, advice: str | None) -> None:
    project.write("in/t", text)
    declare(project, "t", "json", f"id: int8, {columns}", "")
    if advice:
        assert advice in project.fail("run")
    else:
        project.run()


@pytest.mark.parametrize("format", WRITERS)
def test_the_note_says_which_column_is_now_null(project: Project, format: str) -> None:
    tier = "tier: string?" if format.startswith(("json", "xml")) else "tier: string? optional"
    columns = f"id: int8, {tier}, never: string? optional"
    land_in_turn(project, format, columns, [{"id": 1, "tier": "gold"}], [{"id": 2, "level": "iron"}])
    [note] = project.run()["drop.s"]["notes"]
    both = f"{tier} from 'tier' or 'level'"
    assert "`tier` has lost its field, and is now null" in note and f"`{both}`" in note and "never" not in note
    project.edit(tier, both)
    project.run()
    assert project.column("select tier from silver.t order by id") == ["gold", "iron"]


@pytest.mark.parametrize("format", ["json", "parquet"])
def test_the_note_offers_each_new_field_of_a_struct(project: Project, format: str) -> None:
    before, after = [{"s": {"id": 1, "tier": "a"}}], [{"s": {"id": 2, "level": "b", "rank": 1}, "other": 1}]
    land_in_turn(project, format, "s: struct { id: int8, tier: string? optional }", before, after)
    [note] = project.run()["drop.s"]["notes"]
    assert "`s.tier` has lost" in note and note.endswith("from 'tier' or 'level'`, or `from 'tier' or 'rank'`")
