"""`elt why` names exactly the lines behind a row, and says what became of each source row."""

import contextlib
import json
import os
import sqlite3
import sys
import zipfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from mirrors import follow
from project import Project
from servers import Database

SECRET = "zq8vk@example.com"
SHOP = """stream drop.people -> bronze {
  path = 'people/*.csv'
  format csv
  load files
  rejects { limit = 5 }
  columns { id: int64, email: string @pii, age: int32 }
}
stream drop.orders -> bronze {
  path = 'orders/*.csv'
  format csv
  load files
  rejects { limit = 5 }
  columns { id: int64, person: int64, total: int64 }
}
l1 silver.people {
  from drop.people
  merge by id
}
l1 silver.orders {
  from drop.orders
  filter total > 0
  expect small: total < 100 else reject
  rejects { limit = 5 }
  merge by id { delete_when = total = 99 }
}
l2 gold.spend {
  sql { select p.email, sum(o.total) as total from silver.orders o join silver.people p on p.id = o.person group by 1 }
}
"""
ORDERS = "id,person,total\n"


def day(number: int) -> list[str]:
    return ["--now", f"2025-01-0{number}T00:00:00Z"]


def shop(project: Project, more: str = "") -> None:
    project.declare(SHOP + more)
    project.write("in/people/1.csv", f"id,email,age\n1,{SECRET},30\n2,b@example.com,40\n")
    project.write("in/orders/1.csv", ORDERS + "10,1,5\n11,2,7\n12,1,0\n13,1,x\n14,3,1\n15,1,500\n16,2,4\n")
    project.write("in/orders/2.csv", ORDERS + "17,1,2\n10,1,6\n16,2,99\n")
    project.run(*day(1))


def ask(project: Project, node: str, condition: str, *more: str) -> dict[str, Any]:
    return dict(json.loads(project.succeed("why", node, "--where", condition, "--format=json", *more)))


def lines(project: Project, node: str, condition: str, *more: str, exact: bool = True) -> list[str]:
    answer = ask(project, node, condition, *more)
    assert answer["exact"] == exact, answer["notes"]
    return [f"{source['file']}:{source['line']}" for source in answer["sources"]]


def fates(project: Project, node: str, condition: str, table: str) -> list[str | None]:
    return [row["fate"] for row in ask(project, node, condition, "--to", table)["rows"]]


def test_each_fate_has_its_step_and_nothing_is_written(project: Project) -> None:
    shop(project)
    stored = {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}
    rows = ask(project, "drop.orders", "id > 0", "--to", "gold.spend")["rows"]
    assert [(row["fate"], row["step"].removeprefix("main.elt:")) for row in rows] == [
        ("replaced", "24"),
        ("kept", "26"),
        ("filtered", "21"),
        ("rejected", "8"),
        ("unmatched", "27"),
        ("rejected", "22"),
        ("deleted", "24"),
        ("kept", "26"),
        ("kept", "26"),
        ("deleted", "24"),
    ]
    assert lines(project, "gold.spend", "total = 8") == ["orders/2.csv:2", "orders/2.csv:3", "people/1.csv:2"]
    assert stored == {path: path.read_bytes() for path in project.folder.rglob("*") if path.is_file()}
    assert "cannot be tested on 1 rejected row" in str(ask(project, "drop.orders", "total = 7", "--to", "gold.spend"))


def test_operators_name_only_the_rows_that_play_a_part(project: Project) -> None:
    queries = {
        "ranked": "select id, rank() over (partition by person order by total) as place from silver.orders",
        "late": "select o.id from silver.orders o join silver.people p on p.id = o.person where p.age > 35",
        "peers": "select id, (select count(*) from silver.people p where p.id < o.person) as n from silver.orders o",
        "top": "select id from silver.orders order by total desc limit 1",
        "chain": "with recursive r as (select min(id) as n from silver.people union all "
        "select n + 1 from r where n < 3) select n from r",
    }
    shop(project, "".join(f"l2 gold.{name} {{ sql {{ {query} }} }}\n" for name, query in queries.items()))
    assert lines(project, "gold.ranked", "id = 10") == ["orders/2.csv:2", "orders/2.csv:3"]
    assert lines(project, "gold.peers", "id = 10") == ["orders/2.csv:3"]
    assert lines(project, "gold.top", "true") == ["orders/1.csv:3"]
    assert fates(project, "drop.orders", "id in (11, 14, 17)", "gold.late") == ["kept", "unmatched", "filtered"]
    assert fates(project, "drop.orders", "id in (11, 17)", "gold.top") == ["kept", "filtered"]
    answer = ask(project, "gold.chain", "n = 3")
    assert answer["superset"] and answer["total"] == 2 and "superset" in answer["notes"][0]


def test_a_stale_table_is_traced_through_what_it_read(project: Project) -> None:
    shop(project)
    project.write("in/orders/2.csv", ORDERS + "18,2,1\n17,1,2\n10,1,6\n")
    project.write("in/orders/3.csv", ORDERS + "10,1,9\n")
    for selector in ("drop.orders", "silver.orders"):
        project.run("-s", selector, *day(2))
        assert lines(project, "gold.spend", "total = 8") == ["orders/2.csv:2", "orders/2.csv:3", "people/1.csv:2"]
        assert "stale" in ask(project, "gold.spend", "total = 8")["notes"][0]
        assert fates(project, "drop.orders", "id = 10", "gold.spend") == ["replaced", "kept", None, None]
    project.run(*day(3))
    assert fates(project, "drop.orders", "id = 10", "gold.spend") == ["replaced"] * 3 + ["kept"]
    project.edit("sum(o.total)", "sum(o.total + 1)")
    assert lines(project, "gold.spend", "total = 11", exact=False)[:2] == ["orders/2.csv:3", "orders/3.csv:2"]


def test_old_rows_of_histories_and_snapshots_keep_their_lines(project: Project) -> None:
    shop(
        project,
        "l1 silver.ages {\n from drop.people\n history by id\n}\n"
        "l1 silver.seen {\n from silver.people\n history by id\n}\n"
        "l2 gold.daily {\n from silver.people\n snapshot by day\n}\n",
    )
    project.write("in/people/2.csv", f"id,email,age\n1,{SECRET},31\n")
    project.run(*day(2))
    assert lines(project, "silver.ages", "age = 30") == ["people/1.csv:2", "people/2.csv:2"]
    for table in ("silver.seen", "gold.daily"):
        assert lines(project, table, "age = 30") == ["people/1.csv:2"]
        assert lines(project, table, "age = 31") == ["people/2.csv:2"]
        assert fates(project, "drop.people", "id = 1", table) == ["kept", "kept"]
    project.succeed("maintain", "--retain", "0s")
    answer = ask(project, "gold.daily", "age = 30")
    assert not answer["exact"] and answer["sources"] == [] and "cannot be traced" in answer["notes"][-1]


def test_extracts_that_replace_and_delete(project: Project) -> None:
    project.declare(
        "stream drop.items -> bronze {\n path = 'items.jsonl'\n format jsonl\n load full\n rejects { limit = 1 }\n"
        " columns { id: int64, n: int64 }\n}\n"
        "l1 silver.newest { from drop.items }\n"
        "l1 silver.merged {\n from drop.items\n merge by id { delete_missing = true }\n}\n"
        "external drop.codes {\n path = 'codes.csv'\n format csv\n columns { id: int64 }\n}\n"
        "l1 silver.codes { from drop.codes }\n"
    )
    project.write("in/codes.csv", "id\n5\n5\n6\n")
    extracts: list[list[tuple[int, object]]] = [[(1, 1), (2, 1), (3, 1)], [(1, 2), (2, 2)], [(1, 3), (4, {})]]
    for number, items in enumerate(extracts, 1):
        project.write("in/items.jsonl", "".join(json.dumps({"id": key, "n": n}) + "\n" for key, n in items))
        project.run(*day(number))
    assert fates(project, "drop.items", "id > 1", "silver.newest") == ["replaced"] * 3 + ["rejected"]
    # The last extract has a reject, so it deletes nothing.
    assert fates(project, "drop.items", "id > 1", "silver.merged") == ["replaced", "deleted", "kept", "rejected"]
    assert [source["batch"] for source in ask(project, "silver.merged", "id = 2")["sources"]] == [2]
    assert lines(project, "silver.codes", "id = 5") == ["codes.csv:2", "codes.csv:3"]
    assert fates(project, "drop.codes", "id = 6", "silver.codes") == ["kept"]
    project.write("in/codes.csv", "id\n6\n")
    assert lines(project, "silver.codes", "id = 6", exact=False) == ["codes.csv:2"]


def test_a_database_whose_rows_change(project: Project) -> None:
    project.declare(
        "source app: sqlite { url = 'app.db' }\n"
        "stream app.items -> bronze {\n table = 'items'\n load watermark v { deletes = true }\n key id\n"
        " columns { id: int64, v: int64 }\n}\n"
        "l1 silver.items { from app.items }\n"
        "l1 silver.past {\n from app.items\n history by id\n}\n"
    )
    changes = [
        "create table items (id integer primary key, v integer); insert into items values (1, 1), (2, 2), (3, 3)",
        "update items set v = 4 where id = 1; delete from items where id = 2",
    ]
    for number, change in enumerate(changes, 1):
        with contextlib.closing(sqlite3.connect(project.folder / "app.db")) as database:
            database.executescript(change)
        project.run(*day(number), *(["-s", "app.items"] if number == 2 else []))
    assert [(own["batch"], own["line"]) for own in ask(project, "silver.items", "id = 2")["sources"]] == [(1, 2)]
    project.run(*day(3))
    assert fates(project, "app.items", "true", "silver.items") == ["replaced", "deleted", "kept", "kept"]
    assert fates(project, "app.items", "true", "silver.past") == ["kept"] * 4
    assert len(lines(project, "silver.past", "id = 1 and is_current")) == 1
    with contextlib.closing(sqlite3.connect(project.folder / "app.db")) as database:
        database.executescript("insert into items values (2, 5)")
    project.run(*day(4))
    assert fates(project, "app.items", "id = 2", "silver.items") == ["deleted", "kept"]


@pytest.mark.parametrize("logged", ["postgres"], indirect=True)
def test_captured_changes_are_told_apart_by_the_primary_key(project: Project, logged: Database) -> None:
    logged.sql("create table t (id int primary key, note text); insert into t values (1, 'a'), (2, 'b'), (3, 'c')")
    follow(project, logged)
    project.run()
    logged.sql("update t set note = 'x' where id = 1; delete from t where id > 1")
    logged.sql("insert into t values (3, 'again')")
    project.run()
    assert fates(project, "app.t", "true", "silver.t") == ["replaced", "deleted", "deleted", "kept", "kept"]
    follow(project, logged, "note: string?")
    project.run()
    answer = ask(project, "app.t", "note = 'b'", "--to", "silver.t")
    assert not answer["exact"] and "does not declare its key" in answer["notes"][0]


def test_row_groups_are_skipped_without_changing_the_answer(project: Project) -> None:
    project.declare(
        "stream drop.big -> bronze {\n path = 'big.parquet'\n format parquet\n load files\n"
        " columns { id: int64, n: int64 }\n}\n"
        "l1 silver.big {\n from drop.big\n dedupe by id latest id\n}\n"
    )
    rows = pa.table({"id": [n // 2 for n in range(20_000)], "n": range(20_000, 0, -1)})
    (project.folder / "in").mkdir()
    pq.write_table(rows, project.folder / "in/big.parquet", row_group_size=999)
    project.run()
    assert lines(project, "silver.big", "id in (499, 7000)") == ["big.parquet:1000", "big.parquet:14002"]
    assert fates(project, "drop.big", "id = 7000", "silver.big") == ["replaced", "kept"]


def test_labelled_values_are_hidden_unless_asked_for(project: Project) -> None:
    shop(
        project,
        "l1 silver.masked {\n from drop.orders\n rename { person -> who }\n redact who with null\n}\n"
        "l1 silver.named {\n from drop.people\n derive name = _file\n}\n",
    )
    project.write(f"in/people/{SECRET}.csv", f"id,email,age\n1,{SECRET},31\n")
    project.write("in/people/3.csv", f"id,email,age\n1,old,{SECRET}\n")
    project.run(*day(2))
    for question in (
        ["silver.named", "age = 31"],
        ["gold.spend", "total = 8"],
        ["drop.people", "id = 1", "--to", "gold.spend"],
    ):
        for output in ("human", "json"):
            arguments = ["why", question[0], "--where", *question[1:], "--format", output]
            assert SECRET not in "".join(project.call("-vv", *arguments))
            assert SECRET in project.succeed(*arguments, "--show-labelled")
    assert "person = ***" in project.succeed("why", "silver.masked", "--where", "id = 11")
    assert SECRET not in project.fail("why", "silver.people", "--where", "cast(email as int) = 1")


def test_a_limit_is_stated_and_wrong_calls_are_refused(project: Project) -> None:
    shop(project)
    answer = ask(project, "gold.spend", "true", "--limit", "2")
    assert (len(answer["sources"]), answer["total"], answer["omitted"]) == (2, 5, 3)
    assert "2 of 5 source rows" in project.succeed("why", "gold.spend", "--where", "true", "--limit", "2")
    assert ask(project, "drop.orders", "id > 0", "--to", "gold.spend", "--limit", "4")["omitted"] == 6
    assert project.succeed("why", "gold.spend", "--where", "false") == "no row of gold.spend matches\n"
    for expected, arguments in {
        "did you mean `gold.spend`": ["gold.spent", "--where", "true"],
        "`totl`": ["gold.spend", "--where", "totl = 1"],
        "without its table": ["gold.spend", "--where", "gold.spend.total = 1"],
        "with `elt query`": ["gold.spend", "--where", "total = max(total)"],
        "expected the end": ["gold.spend", "--where", "true) or (true"],
        "must be a bool": ["gold.spend", "--where", "total"],
        "is not built from": ["drop.orders", "--where", "true", "--to", "silver.people"],
        "is a table": ["silver.orders", "--where", "true", "--to", "gold.spend"],
    }.items():
        assert expected in project.call("why", *arguments, status=2)[1]


def test_a_python_step_gives_a_stated_superset(project: Project) -> None:
    project.variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    project.write("same.py", "def transform(table):\n    return table.select(['id'])\n")
    shop(project, "l2 gold.ids {\n from silver.orders\n filter total > 2\n python 'same.py' returns { id: int64 }\n}\n")
    answer = ask(project, "gold.ids", "id = 10")
    assert answer["superset"] and "`python` step" in answer["notes"][0]
    assert lines(project, "gold.ids", "id = 10", exact=False) == ["orders/1.csv:3", "orders/2.csv:3"]
    assert fates(project, "drop.orders", "id in (11, 17)", "gold.ids") == ["kept", "filtered"]


def test_a_branch_is_traced_through_its_own_tables(project: Project) -> None:
    shop(project, "l2 gold.daily {\n from silver.orders\n snapshot by day\n}\n")
    project.edit("filter total > 0", "filter total > 2")
    project.run("--branch", "strict", *day(2))
    assert lines(project, "gold.spend", "total = 6", "--branch", "strict") == ["orders/2.csv:3", "people/1.csv:2"]
    answer = ask(project, "drop.orders", "id = 17", "--to", "gold.spend", "--branch", "strict")
    assert answer["exact"] and [row["fate"] for row in answer["rows"]] == ["filtered"]
    assert (
        "earliest runs" in ask(project, "drop.orders", "id = 17", "--to", "gold.daily", "--branch=strict")["notes"][0]
    )


def test_an_erasure_is_stated_where_it_has_removed_the_past(project: Project) -> None:
    shop(project, "l2 gold.daily {\n from silver.people\n snapshot by day\n}\n")
    project.write("in/people/2.csv", f"id,email,age\n1,{SECRET},31\n2,b@example.com,41\n")
    project.run(*day(2))
    project.succeed("erase", "drop.people", "--column", "email", "--value", SECRET, "--yes", *day(2))
    assert lines(project, "gold.spend", "true") == ["orders/1.csv:3", "people/2.csv:3"]
    answer = ask(project, "gold.daily", "true")
    assert [(own["file"], own["line"]) for own in answer["sources"]] == [("people/2.csv", 3)]
    assert not answer["exact"] and "1 row of `gold.daily` cannot be traced" in answer["notes"][-1]
    project.run(*day(3))
    answer = ask(project, "drop.people", "age = 40", "--to", "gold.daily")
    assert not answer["exact"] and "earliest runs" in answer["notes"][0]


def test_the_place_of_an_erased_record_is_no_reject(project: Project) -> None:
    project.declare(
        "stream drop.t -> bronze {\n path = 't.parquet'\n format parquet\n load files\n columns { id: int64 }\n}\n"
        "l1 silver.t { from drop.t }\n"
    )
    (project.folder / "in").mkdir()
    pq.write_table(pa.table({"id": [1, 2]}), project.folder / "in/t.parquet")
    project.run()
    project.succeed("erase", "drop.t", "--column", "id", "--value", "1", "--yes")
    answer = ask(project, "drop.t", "id > 0", "--to", "silver.t")
    assert answer["notes"] == [] and [(row["line"], row["fate"]) for row in answer["rows"]] == [(2, "kept")]


def test_the_rejects_of_one_line_have_their_own_reasons(project: Project) -> None:
    project.declare(
        "stream drop.t -> bronze {\n path = '*.json'\n format json\n load files\n rejects { limit = 2 }\n"
        " columns { id: int64, a: int64, b: int64, contact: struct { mails: list<string> } @pii }\n}\n"
        "l1 silver.t { from drop.t }\n"
    )
    good = {"id": 1, "a": 1, "b": 1, "contact": {"mails": [SECRET]}}
    project.write(f"in/{SECRET}.json", json.dumps([good, good | {"a": "x"}, good | {"b": "x"}]))
    project.run()
    rows = ask(project, "drop.t", "id = 1", "--to", "silver.t")["rows"]
    assert [row["reason"][:3] for row in rows if row["fate"] == "rejected"] == ["`a`", "`b`"]
    assert {row["file"] for row in rows} == {"***.json"}


def test_lines_count_titles_and_quoted_breaks_within_an_entry(project: Project) -> None:
    project.declare(
        "stream drop.t -> bronze {\n path = 't.zip'\n member = '*.csv'\n format csv { skip = 1 }\n load files\n"
        " rejects { limit = 2 }\n columns { id: int64, note: string, n: int64 }\n}\n"
        "l1 silver.t { from drop.t }\n"
    )
    (project.folder / "in").mkdir()
    with zipfile.ZipFile(project.folder / "in/t.zip", "w") as archive:
        for entry in ("a.csv", "b.csv"):
            archive.writestr(entry, 'Title\nid,note,n\n1,"a\nb",1\n\n2,"c\nd",x\n3,e,1\n')
    project.run()
    assert lines(project, "silver.t", "id = 3") == ["t.zip/a.csv:8", "t.zip/b.csv:8"]
    rows = ask(project, "drop.t", "id = 2", "--to", "silver.t")["rows"]
    assert [(row["line"], row["fate"]) for row in rows] == [(6, "rejected")] * 2
