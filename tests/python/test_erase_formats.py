"""`elt erase` in each format, and from each kind of source."""

import gzip
import io
import json
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from erasing import GONE, erase, holders
from mirrors import stream
from project import Project
from servers import Database
from standins import serve
from test_archives import archive
from test_avro_and_arrow import avro
from test_command_source import declare
from test_connectors import Connector, state
from test_formats import orc, parquet, workbook
from workbooks import Sheet, ods, xls

NAMES = ["id", "email", "age", "note"]
Rows = list[list[str]]
# The person is in the first record, in a rejected one, and in the last. Another person is rejected too.
PEOPLE = [
    ["1", GONE, "30", "first"],
    ["2", "b@example.com", "40", "Zoë"],
    ["1", GONE, "x", "rejected"],
    ["3", "c@example.com", "y", "other"],
    ["4", "d@example.com", "50", "stays"],
    ["1", GONE, "31", "last"],
]


def records(rows: Rows) -> list[dict[str, str]]:
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def csv(rows: Rows) -> str:
    return "id,email,age,note\r\n" + "".join(f'{id},{email},{age},"{note}\nmore"\r\n' for id, email, age, note in rows)


def xml(rows: Rows) -> str:
    people = (
        f'<p id="{id}">\n<email>{email}</email><age>{age}</age><note>{note}</note></p>' for id, email, age, note in rows
    )
    return "<all>\n" + "\n".join(people) + "</all>"


def arrow(rows: Rows) -> bytes:
    pyarrow.feather.write_feather(pa.Table.from_pylist(records(rows)), file := io.BytesIO())
    return file.getvalue()


def zipped(rows: Rows) -> bytes:
    return archive({"a.csv": csv(rows[:2]), "b.csv": csv(rows[2:]), "notes.txt": f"contact: {GONE}\n"})


FORMATS: dict[str, tuple[str, Callable[[Rows], str | bytes]]] = {
    "csv": ("csv", csv),
    "csv.gz": ("csv", lambda rows: gzip.compress(csv(rows).encode())),
    "txt": ("csv", lambda rows: csv(rows).encode("utf-16")),
    "json": ("json { records = 'data' }", lambda rows: json.dumps({"data": records(rows)}, indent=1)),
    "jsonl": ("jsonl", lambda rows: "".join(json.dumps(record) + "\n" for record in records(rows))),
    "xml": ("xml { records = 'all/p' }", xml),
    "fwf": ("fixed", lambda rows: "".join(f"{id:3}{email:30}{age:3}{note}\n" for id, email, age, note in rows)),
    "xlsx": ("xlsx", lambda rows: workbook({"People": [NAMES, *rows], "Notes": [["ask", GONE]]})),
    "xls": ("xls", lambda rows: xls([Sheet("People", [[*row] for row in [NAMES, *rows]])])),
    "ods": ("ods", lambda rows: ods([Sheet("People", [[*row] for row in [NAMES, *rows]])])),
    "parquet": ("parquet", lambda rows: parquet(pa.Table.from_pylist(records(rows)))),
    "orc": ("orc", lambda rows: orc(pa.Table.from_pylist(records(rows)))),
    "avro": ("avro", lambda rows: avro(dict.fromkeys(NAMES, "string"), records(rows), "deflate")),
    "arrow": ("arrow", arrow),
    "zip": ("csv\n member = '*.csv'", zipped),
}
ORIGINS = {"fwf": ["from 1..3", "from 4..33", "from 34..36", "from 37..50"], "xml": ["from '@id'", "", "", ""]}


def stored_rejects(project: Project) -> set[tuple[str, str, int, str]]:
    files = project.folder.glob("lake/*/_elt/rejects/**/*.parquet")
    rows = (row for file in files for row in pyarrow.parquet.ParquetFile(file).read().to_pylist())
    return {(row["rule"], row["file"], row["line"], row["record"]) for row in rows}


@pytest.mark.parametrize("extension", FORMATS)
def test_other_records_keep_their_values_and_lines(project: Project, extension: str) -> None:
    (format, write), origins = FORMATS[extension], ORIGINS.get(extension, [""] * 4)
    project.write(f"in/1.{extension}", write(PEOPLE))
    project.declare(f"""
        stream drop.t -> bronze {{ path = '*'\n format {format}\n load files\n rejects {{ limit = 100% }}
            columns {{ id: int64 {origins[0]}, email: string {origins[1]}, age: int32 {origins[2]} }} }}
        l1 silver.t {{ from drop.t }}
        l2 gold.past {{ from drop.t\n select id, email\n snapshot by month }}""")
    project.run()
    others = {reject for reject in stored_rejects(project) if "c@example" in reject[-1]}
    assert len(others) == 2 and holders(project)

    assert erase(project, "drop.t")["drop.t"]["rows"] == 3
    assert holders(project) == []
    assert stored_rejects(project) == others
    assert {node["state"] for node in project.run("-s", "+silver.t").values()} == {"fresh"}

    # A field that was not declared is still there, and the person does not land again.
    project.edit("columns { ", f"columns {{ note: string {origins[3]}, ")
    project.write(f"in/2.{extension}", write([PEOPLE[0], ["5", "e@example.com", "60", "new"]]))
    project.run()
    notes = project.rows("select id, split_part(note, chr(10), 1) from silver.t order by id")
    assert notes == [(2, "Zoë"), (4, "stays"), (5, "new")]
    assert holders(project) == []
    project.succeed("verify")


def test_an_rcfile_stays_one(project: Project) -> None:
    project.write("in/000000_0", (Path(__file__).parent / "rcfiles/gzip.columnar").read_bytes())
    project.declare("""stream drop.t -> bronze { path = '*'\n format rcfile { serde = columnar }\n load files
        columns { id: int32, name: string?, nothing: float64? } }""")
    project.run()
    expected = project.rows("select * from drop.t where name is distinct from 'name 12' order by id")
    assert erase(project, "drop.t", "--column", "name", "--value", "name 12")["drop.t"]["rows"] == 9
    assert project.rows("select * from drop.t order by id") == expected


def test_a_value_is_matched_as_its_column_reads_it(project: Project) -> None:
    project.write("in/1.csv", "Born,n\n01.02.1990,007\n02.01.1990,7\n03.03.1990,70\n03.03.1990,7,too,long\n")
    project.declare("""stream drop.t -> bronze { path = '*'\n format csv\n load files\n rejects { limit = 100% }
        columns { day: date from 'Born' format '%d.%m.%Y', n: int64 } }""")
    project.run()
    assert erase(project, "drop.t", "--column", "day", "--value", "1990-02-01")["drop.t"]["rows"] == 1
    assert erase(project, "drop.t", "--column", "n", "--value", "7")["drop.t"]["rows"] == 2
    assert [path.read_text() for path in project.folder.glob("lake/raw/**/*.csv")] == ["Born,n\n\n\n03.03.1990,70\n\n"]
    refusal = project.call("erase", "drop.t", "--column", "n", "--value", "seven", status=2)[1]
    assert "value 1 is not int64" in refusal and "seven" not in refusal


def test_a_name_that_has_the_value_is_masked(project: Project) -> None:
    project.write(f"in/{GONE}.csv", f"id,email\n1,{GONE}\n2,b@example.com\n")
    project.declare("""stream drop.t -> bronze { path = '*'\n format csv\n load files
            columns { id: int64, email: string } }
        l1 silver.t { from drop.t\n derive file = _file }""")
    project.run()
    erase(project, "drop.t")
    assert project.run()["drop.t"]["state"] == "fresh"
    assert (holders(project), project.column("select id from silver.t")) == ([], [2])


TABLE = f"""create table t (id int primary key, seen int, email varchar(40));
    insert into t values (1, 1, '{GONE}'), (2, 2, 'b@example.com'), (3, 3, 'c@example.com')"""
CHANGES = f"""update t set seen = 4 where id = 1; update t set seen = 5 where id = 2;
    insert into t values (4, 6, '{GONE}'), (5, 7, 'e@example.com')"""


def follow(project: Project, database: Database, load: str) -> None:
    database.sql(TABLE)
    project.connect(database.kind, database.url)
    history = "l1 silver.t {\n from app.t\n history by id\n}"
    project.declare(stream("t", "id: int32, seen: int32, email: string", load) + history)
    project.run()
    assert erase(project, "app.t")["app.t"]["rows"] == 1
    assert project.run()["app.t"]["state"] == "fresh"
    database.sql(CHANGES)


def check_history(project: Project) -> None:
    versions = "select id, seen, is_current from silver.t order by id, seen"
    expected = [(2, 2, False), (2, 5, True), (3, 3, True), (5, 7, True)]
    assert project.rows(versions) == expected
    project.succeed("reload", "app.t")
    project.run("--rebuild")
    assert (project.rows(versions), holders(project)) == (expected, [])
    project.succeed("verify")


@pytest.mark.parametrize(
    "load", ["load full", "load watermark seen", "load watermark seen { deletes = true }\n key id"]
)
def test_a_database_does_not_land_the_rows_again(project: Project, sqlite: Database, load: str) -> None:
    follow(project, sqlite, load)
    project.run()
    check_history(project)


@pytest.mark.parametrize("logged", ["postgres"], indirect=True)
def test_change_capture_does_not_land_the_rows_again(project: Project, logged: Database) -> None:
    follow(project, logged, "load changes")
    assert project.run()["app.t"]["notes"] == []
    logged.sql("delete from t where id = 1")
    project.run()
    check_history(project)


@pytest.mark.parametrize("load", ["load full", "load watermark seen"])
def test_an_api_does_not_land_the_records_again(project: Project, load: str) -> None:
    people = [{"id": 1, "seen": 1, "email": GONE}, {"id": 2, "seen": 2, "email": "b@example.com"}]
    with serve(lambda _: {"data": people}) as server:
        params = "params = { after = '${from}' }" if "watermark" in load else ""
        project.declare(f"""source api: rest {{ url = '{server.url}' }}
            stream api.t -> bronze {{ path = '/people'\n {params}\n format json {{ records = 'data' }}\n {load}
                columns {{ id: int64, seen: int64, email: string }} }}
            l1 silver.t {{ from api.t }}""")
        project.run()
        erase(project, "api.t")
        assert project.run()["api.t"]["state"] == "fresh"
        people += [{"id": 3, "seen": 3, "email": GONE}, {"id": 4, "seen": 4, "email": "d@example.com"}]
        project.run()
    assert (project.column("select id from silver.t order by id"), holders(project)) == ([2, 4], [])


def test_a_program_does_not_land_the_records_again(project: Project) -> None:
    declare(project, "print(open('in/rows').read())", columns="id: int64, email: string")
    project.write("in/rows", f"id,email\n1,{GONE}\n2,b@example.com")
    project.run()
    erase(project, "p.s")
    assert project.run()["p.s"]["state"] == "fresh"
    project.write("in/rows", f"id,email\n1,{GONE}\n3,c@example.com")
    project.run()
    assert (project.column("select id from p.s"), holders(project)) == ([3], [])


def test_a_connector_does_not_land_the_records_again(project: Project) -> None:
    tap = Connector(project, "singer")
    gone, *others = (
        {"type": "RECORD", "stream": "a", "record": {"id": id, "v": v}} for id, v in enumerate([GONE, "b", "c"])
    )
    tap.run(gone, others[0])
    erase(project, "c.a", "--column", "v", "--value", GONE)
    assert tap.run(gone, others[0])["c.a"]["state"] == "fresh"
    tap.run(gone, *others)
    assert (project.column("select id from c.a order by id"), holders(project)) == ([1, 2], ["script.json"])


def test_a_connectors_state_is_cleared_or_named(project: Project) -> None:
    tap, arguments = Connector(project, "singer"), ("c.a", "--column", "v", "--value", GONE)
    tap.run({"type": "RECORD", "stream": "a", "record": {"id": 1, "v": GONE}}, state(bookmarks={"a": GONE}))
    assert "its connector resumes" in erase(project, *arguments, status=1)["c.a"]["errors"][0]
    tap.run(state(bookmarks={"a": "later"}))
    erase(project, *arguments)
    assert holders(project) == []
    tap.run()
    assert tap.states() == [{"bookmarks": {"a": "later"}}]
    project.succeed("verify")
