"""`elt erase` in the tables, the targets and the ledger, and `retain`."""

import json
import random
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from deltalake import DeltaTable
from erasing import GONE, erase, holders
from project import Project
from servers import Database
from stored_formats import files

PEOPLE = """
stream drop.people -> bronze {
  path = 'people/*.csv'
  format csv
  load files
  rejects { limit = 100% }
  columns { id: int64, email: string, age: int32 }
}
l1 silver.people {
  from drop.people
  merge by id
}
"""
FIRST, SECOND = "2025-01-01T00:00:00Z", "2025-01-02T00:00:00Z"


def people(project: Project, more: str = "") -> None:
    project.declare(PEOPLE + more)
    project.write("in/people/1.csv", f"id,email,age\n1,{GONE},30\n2,b@example.com,40\n1,{GONE},bad\n")
    project.run("--now", FIRST)
    project.write("in/people/2.csv", f"id,email,age\n1,{GONE},31\n2,b@example.com,41\n")
    project.run("--now", SECOND)


def test_without_yes_nothing_changes(project: Project) -> None:
    orders = """stream drop.orders -> bronze { path = 'orders/*'\n format csv\n load files\n columns { person: int64 } }
        l2 gold.n { sql { select count(*) as n from drop.orders o join silver.people p on p.id = o.person } }"""
    people(project, orders)
    before = files(project.folder / "lake")
    shown = project.succeed("erase", "drop.people", "--column", "email", "--value", GONE)
    assert files(project.folder / "lake") == before
    assert "rewrite 2 files" in shown and "drop.orders (person)" in shown and GONE not in shown


def test_earlier_versions_and_partitions_are_gone(project: Project) -> None:
    project.variables["USER"] = "ann"
    project.edit("'lake/curated'", "'lake/curated', iceberg = true", "project.elt")
    people(project, "l2 gold.parts {\n from silver.people\n partition by email\n}")
    project.write("in/people/1.csv", "id,email,age\n2,b@example.com,40\n")
    project.succeed("discard", "drop.people", "2")
    project.run()
    assert erase(project, "drop.people")["drop.people"]["rows"] == 3
    assert holders(project) == []
    assert GONE not in project.fail("query", "--at", SECOND, "select * from silver.people")
    project.write("in/people/3.csv", "id,email,age\n3,c@example.com,50\n")
    project.run()
    other_reader = DeltaTable(project.folder / "lake/curated/parts").to_pyarrow_dataset()
    assert sorted(other_reader.to_table()["id"].to_pylist()) == [2, 3]
    project.succeed("maintain", "--retain", "0s")
    project.succeed("verify")
    erasures = "select node, rows_deleted from elt.instances where kind = 'erase' and user_name = 'ann'"
    assert ("drop.people", 3) in project.rows(erasures)


def test_a_past_without_the_column_is_traced_by_its_key(project: Project) -> None:
    people(project, "l2 gold.ages {\n from silver.people\n select id, age\n snapshot by day\n}")
    assert erase(project, "drop.people")["gold.ages"]["rows"] == 2
    assert project.rows("select id, age from gold.ages order by age") == [(2, 40), (2, 41)]


def test_a_past_that_cannot_be_traced_is_named(project: Project) -> None:
    total = "l2 gold.total { sql { select sum(age) as age from silver.people } }"
    people(project, total + "\nl2 gold.daily {\n from gold.total\n snapshot by day\n}")
    for _ in range(2):
        assert "--discard-history" in erase(project, "drop.people", status=1)["gold.daily"]["errors"][0]
    assert project.column("select age from gold.daily order by age") == [70, 72]
    erase(project, "drop.people", "--discard-history")
    assert project.column("select age from gold.daily") == [41]
    erase(project, "drop.people")


def test_disabled_and_manual_tables_are_cleared(project: Project) -> None:
    people(project, "l2 gold.a { from silver.people }\nl2 gold.b { from silver.people }")
    project.edit("gold.a {", "gold.a { enabled = false\n")
    project.edit("gold.b {", "gold.b { manual = true\n")
    erase(project, "drop.people")
    assert holders(project) == []


def test_targets_are_cleared_or_named(project: Project) -> None:
    sinks = """param day: string = '1'
        sink db: sqlite { url = 'out.db' }
        sink export: files { location = 'out' }
        l2 gold.people { from silver.people\n publish to db 'people'\n publish to export 'people-${day}.csv' }"""
    people(project, sinks)
    project.edit("= '1'", "= '2'")
    project.run()
    assert "people-1.csv" in erase(project, "drop.people", status=1)["gold.people"]["errors"][0]
    assert holders(project) == ["out/people-1.csv"]
    (project.folder / "out/people-1.csv").unlink()
    erase(project, "drop.people")
    with closing(sqlite3.connect(project.folder / "out.db")) as database:
        assert database.execute("select id from people").fetchall() == [(2,)]


def test_a_branch_loses_its_copies(project: Project) -> None:
    people(project)
    project.edit("merge by id", "derive next = age + 1\n merge by id")
    project.run("--branch", "try")
    project.declare(PEOPLE)
    project.write("in/values.txt", f"{GONE}\n\nnobody@example.com\n")
    project.call("erase", "drop.people", "--column", "email", "--value", GONE, "--branch", "try", status=2)
    erase(project, "drop.people", "--column", "email", "--values-from", "in/values.txt")
    assert holders(project) == []


def test_an_error_in_the_ledger_loses_the_value(project: Project) -> None:
    people(project)
    project.edit("limit = 100%", "limit = 50%")
    project.write("in/people/3.csv", f"id,email,age\n1,{GONE},{GONE}\n")
    project.fail("run")
    project.edit("limit = 50%", "limit = 100%")
    assert any(name.startswith(".elt/") for name in holders(project))
    erase(project, "drop.people")
    assert holders(project) == []


@pytest.mark.parametrize(
    ("label", "steps", "shown"),
    [("", "", "b@example.com"), (" @pii", "select id, age", None), ("", "rename { id -> n, email -> mail }", None)],
)
def test_a_past_keeps_the_rejects_of_other_rows(project: Project, label: str, steps: str, shown: str | None) -> None:
    """The rule rejects each row of 30 years or more. After the renaming, nothing tells whose row the other one was."""
    rule = "l2 gold.young {\n from silver.people\n expect young: age < 30 else reject\n rejects { limit = 100% }"
    project.edit("'lake/curated'", "'lake/curated', deny = [pii]", "project.elt")
    project.declare(PEOPLE.replace("email: string", "email: string" + label))
    project.write("more.elt", f"{rule}\n {steps}\n snapshot by day\n}}")
    project.write("in/people/1.csv", f"id,email,age\n1,{GONE},31\n2,b@example.com,40\n")
    project.run()
    erase(project, "drop.people")
    (record,) = project.column("select record from elt.rejects")
    if "rename" in steps:
        assert record is None
    else:
        assert json.loads(record) == {"id": 2, "email": shown or "***", "age": 40}
    assert holders(project) == []


HELD_STEP = """
import os, time

def transform(table):
    if os.path.exists("hold"):
        os.rename("hold", "held")
        while os.path.exists("held"):
            time.sleep(0.05)
    return table
"""


@pytest.mark.parametrize("is_built", [False, True])
def test_a_run_that_has_read_the_rows_does_not_store_them(project: Project, is_built: bool) -> None:
    project.edit("project cases", f"project cases {{ python = '{sys.executable}' }}", "project.elt")
    project.write("held.py", HELD_STEP)
    people(project)
    rule = """l2 gold.young { from silver.people\n python 'held.py' returns { id: int64, email: string, age: int32 }
        expect young: age < 31 else reject\n rejects { limit = 100% } }"""
    project.write("more.elt", rule if is_built else rule.replace("31", "40"))
    if is_built:
        project.run()
    project.write("hold", "")
    with project.start("run", "-s", "gold.young", "--rebuild") as run:
        try:
            while not (project.folder / "held").exists():
                assert run.poll() is None, run.communicate()
                time.sleep(0.05)
            erase(project, "drop.people")
        finally:
            (project.folder / "held").unlink(missing_ok=True)
        assert GONE not in "".join(run.communicate()) and run.returncode == 0
    assert holders(project) == []
    assert project.column("select count(*) from elt.rejects where record like '%b@example%'") == [1]


def test_a_target_and_a_ledger_in_postgres(project: Project, postgres: Database) -> None:
    project.connect("postgres", postgres.url)
    project.edit("project cases", "project cases { ledger = secret('APP_URL') }", "project.elt")
    people(project, "l2 gold.people { from silver.people\n publish to out 'people' }")
    erase(project, "drop.people")
    assert postgres.sql("select email from people") == [("b@example.com",)]
    assert project.rows("select rows_deleted from elt.instances where kind = 'erase' and node = 'drop.people'") == [
        (3,)
    ]


RULES = """
l1 silver.log { from drop.people }
l1 silver.versions {
  from drop.people
  history by id { track = [age] }
}
l2 gold.totals {
  sql { select email, count(*) as n, sum(age) as age from silver.log group by email }
  refresh = incremental
}
l2 gold.daily {
  from silver.log
  snapshot by day
}
"""
COLUMNS = {
    "silver.people": "id, email, age",
    "silver.log": "id, email, age",
    "silver.versions": "id, email, age, valid_from, valid_to, is_current",
    "gold.totals": "email, n, age",
    "gold.daily": "id, email, age, snapshot_date",
    "elt.rejects": "file, line, record",
}
# One query, since each starts a process.
EVERYTHING = (
    " union all ".join(f"select concat_ws('|', '{table}', {names}) from {table}" for table, names in COLUMNS.items())
    + " order by 1"
)


@pytest.mark.parametrize("seed", range(2))
def test_the_result_is_as_if_the_rows_had_never_been_there(tmp_path: Path, seed: int) -> None:
    """Keys pass from one person to another, and files are corrected, before the erasure and after it."""
    choose, erased, clean = random.Random(seed), Project(tmp_path / "erased"), Project(tmp_path / "clean")
    erased.declare(PEOPLE + RULES)
    clean.declare(PEOPLE + RULES)
    for day in range(1, 6):
        emails, ages = [GONE, "b@example.com", "c@example.com"], ["30", "30", "31", "bad"]
        keys = choose.sample(range(5), choose.randint(2, 5))
        lines = [f"{key},{choose.choice(emails)},{choose.choice(ages)}\n" for key in keys] + [
            f"9,z@example.com,{day}\n"
        ]
        name, now = f"in/people/{choose.choice([day, day, 1])}.csv", f"2025-01-0{day}T00:00:00Z"
        erased.write(name, "id,email,age\n" + "".join(lines))
        clean.write(name, "id,email,age\n" + "".join("\n" if GONE in line else line for line in lines))
        erased.run("--now", now)
        clean.run("--now", now)
        if day == 3:
            erase(erased, "drop.people", "--now", now)
        if day in (3, 5):
            assert erased.rows(EVERYTHING) == clean.rows(EVERYTHING)
            assert holders(erased) == []


def landed(project: Project) -> list[str]:
    return sorted(path.read_text().split()[1] for path in project.folder.glob("lake/raw/**/*.csv"))


def retaining(project: Project, load: str, steps: str = "") -> None:
    project.declare(f"""stream drop.t -> bronze {{ path = '*'\n format csv\n {load}\n retain = 400d
            columns {{ id: int64 }} }}
        l1 silver.t {{ from drop.t\n {steps} }}""")


@pytest.mark.parametrize(("steps", "left"), [("", ["3", "4"]), ("merge by id", ["1", "2", "3", "4"])])
def test_retain_removes_old_extracts_that_no_rule_reads(project: Project, steps: str, left: list[str]) -> None:
    retaining(project, "load full", steps)
    for number in range(1, 5):
        project.write("in/t.csv", f"id\n{number}\n")
        project.run(*["--now", f"2020-01-0{number}"] if number < 3 else [])
    rows, report = project.rows("select * from silver.t order by id"), project.succeed("maintain", "--format=json")
    assert (landed(project), json.loads(report)["nodes"][0]["files_removed"]) == (left, 4 - len(left))
    assert {node["state"] for node in project.run().values()} == {"fresh"}
    project.run("--rebuild")
    assert project.rows("select * from silver.t order by id") == rows
    project.succeed("verify")


def test_retain_removes_replaced_and_discarded_files(project: Project) -> None:
    retaining(project, "load files")
    for name, number in [("a", 1), ("b", 2), ("c", 3), ("a", 4)]:
        project.write(f"in/{name}.csv", f"id\n{number}\n")
        project.run("--now", f"2020-01-0{number}")
    project.succeed("discard", "drop.t", "2")
    project.succeed("maintain")
    assert landed(project) == ["3", "4"]
    project.run("--rebuild")
    assert project.column("select id from silver.t order by id") == [3, 4]
    project.succeed("verify")
    project.succeed("discard", "drop.t", "4")
    project.run()
    assert project.column("select id from silver.t") == [3]
