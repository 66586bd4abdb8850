"""Other engines write to elt's tables. What rearranges rows is harmless, and what changes them is undone or refused."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from project import Project

Add = dict[str, Any]

COPY = "l1 silver.copy { from silver.items }\n"
PAST = "l2 gold.past {\n from silver.items\n history by id\n}\n"


def declare(project: Project, columns: str = "id: int64, qty: int64", steps: str = "", more: str = "") -> None:
    project.declare(f"""
stream drop.items -> bronze {{ path = '*.csv', format csv, load files, columns {{ {columns} }} }}
l1 silver.items {{\n from drop.items\n {steps}\n}}\n{more}""")


def load(project: Project, text: str) -> dict[str, dict[str, Any]]:
    project.write(f"in/{len(list(project.folder.glob('in/*'))):03}.csv", text)
    return project.run()


def folder(project: Project) -> Path:
    return project.folder / "lake/trusted/items"


def commit(table: Path, actions: list[Any]) -> None:
    version = max(int(entry.stem) for entry in table.glob("_delta_log/*.json")) + 1
    text = "".join(json.dumps(action, ensure_ascii=False) + "\n" for action in actions)
    (table / f"_delta_log/{version:020}.json").write_text(text)


def first_add(table: Path) -> Add:
    lines = (table / f"_delta_log/{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, lines) if "add" in action)
    return dict(add)


def move_file(table: Path, name: str, changes: Add, **options: bool) -> None:
    """Commits a compaction of a table with one file. PyArrow writes the new one, with these options."""
    old = first_add(table)
    (table / name).parent.mkdir(exist_ok=True)
    pq.write_table(pq.ParquetFile(table / old["path"]).read(), table / name, **options)
    new = old | {"path": name, "size": (table / name).stat().st_size, "dataChange": False} | changes
    commit(table, [{"remove": {"path": old["path"], "dataChange": False}}, {"add": new}])


def clean_up_log(table: Path) -> None:
    DeltaTable(table).create_checkpoint()
    for entry in sorted(table.glob("_delta_log/*.json"))[:-1]:
        entry.unlink()


@pytest.mark.parametrize("spelling", ["town=Køge 1/a.parquet", "town%3DK%c3%b8ge%201/a.parquet"])
@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_remove_repeats_the_text_of_its_add(project: Project, spelling: str, has_checkpoint: bool) -> None:
    declare(project, "id: int64, town: string, qty: int64", "merge by id\n partition by town")
    load(project, "id,town,qty\n1,Køge 1,5\n2,Køge 1,5\n")
    move_file(folder(project), "town=Køge 1/a.parquet", {"path": spelling})
    if has_checkpoint:
        DeltaTable(folder(project)).create_checkpoint()
    assert load(project, "id,town,qty\n2,Køge 1,6\n")["silver.items"]["action"] == "merge"
    assert project.rows("select id, qty from silver.items order by id") == [(1, 5), (2, 6)]
    assert DeltaTable(folder(project)).to_pyarrow_dataset().count_rows() == 2


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_keep_their_years(project: Project, store_schema: bool) -> None:
    declare(project, "id: int64, since: timestamptz", "merge by id")
    times = ["0001-01-02T00:00:00Z", "9999-12-30T23:59:59.999999Z", "2020-01-01T00:00:00Z"]
    load(project, "id,since\n" + "".join(f"{key},{time}\n" for key, time in enumerate(times)))
    move_file(folder(project), "a.parquet", {}, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    load(project, f"id,since\n2,{times[0]}\n")
    assert project.column("select since from silver.items order by id") == [*times[:2], times[0]]


@pytest.mark.parametrize(
    ("kind", "key", "bound"),
    [
        ("decimal(20, 0)", "12345678901234567891", 12345678901234567168),
        ("decimal(20, 2)", "123456789012345678.91", 1.2345678901234568e17),
        ("int64", "9007199254740993", 9007199254740992),
        ("string", "k" * 40, "k" * 32),
    ],
)
def test_inexact_bounds_hide_no_key(project: Project, kind: str, key: str, bound: object) -> None:
    declare(project, f"id: {kind}, qty: int64", "merge by id")
    load(project, f"id,qty\n{key},1\n")
    statistics = {"numRecords": 1, "minValues": {"id": bound}, "maxValues": {"id": bound}}
    move_file(folder(project), "a.parquet", {"stats": json.dumps(statistics)})
    load(project, f"id,qty\n{key},2\n")
    assert project.column("select qty from silver.items") == [2]


def test_a_file_without_statistics_keeps_its_rows(project: Project) -> None:
    declare(project, steps="merge by id")
    load(project, "id,qty\n1,1\n2,2\n")
    move_file(folder(project), "a.parquet", {"stats": None})
    assert load(project, "id,qty\n2,3\n")["silver.items"]["action"] == "merge"
    assert project.column("select qty from silver.items order by id") == [1, 3]


def delete(table: Path) -> None:
    DeltaTable(table).delete("id = 1")


def update(table: Path) -> None:
    DeltaTable(table).update({"qty": "99"}, predicate="id = 1")


def append(table: Path) -> None:
    rows = pa.Table.from_pylist([{"id": 8, "qty": 8}], DeltaTable(table).to_pyarrow_dataset().schema)
    write_deltalake(table, rows, mode="append")


def update_long_ago(table: Path) -> None:
    update(table)
    DeltaTable(table).alter.set_table_description("The log has moved on.")
    clean_up_log(table)


def half_a_compaction(table: Path) -> None:
    commit(table, [{"remove": {"path": first_add(table)["path"], "dataChange": False}}])


@pytest.mark.parametrize("change", [delete, update, append, update_long_ago, half_a_compaction])
def test_changed_rows_are_built_again(project: Project, change: Callable[[Path], None]) -> None:
    declare(project, more=COPY)
    load(project, "id,qty\n1,1\n2,2\n")
    change(folder(project))
    report = load(project, "id,qty\n3,3\n")["silver.items"]
    assert report["action"] == "rebuild" and "another writer" in report["reason"]
    for table in "items", "copy":
        assert project.rows(f"select id, qty from silver.{table} order by id") == [(1, 1), (2, 2), (3, 3)]
    assert {node["state"] for node in project.run().values()} == {"fresh"}


def test_nothing_takes_changed_rows(project: Project) -> None:
    declare(project, steps="publish to out 'items.csv'", more=COPY + "sink out: files { location = 'out' }")
    load(project, "id,qty\n1,1\n")
    update(folder(project))
    for command in (
        ["run", "--rebuild", "-s", "silver.copy"],
        ["run", "-s", "silver.items->out"],
        ["maintain"],
        ["verify"],
    ):
        assert "another writer changed the rows of `silver.items` in version 1" in project.fail(*command)
    assert "another writer" in project.call("query", "select * from silver.items")[1]


def test_a_changed_past_is_refused_until_it_is_restored_or_discarded(project: Project) -> None:
    declare(project, steps="merge by id", more=PAST)
    load(project, "id,qty\n1,1\n2,2\n")
    load(project, "id,qty\n1,5\n")
    past = project.folder / "lake/curated/past"
    delete(past)
    assert "--discard-history" in project.fail("run", "--rebuild")
    DeltaTable(past).restore(1)
    DeltaTable(past).optimize.compact()
    load(project, "id,qty\n1,6\n")
    assert project.column("select qty from gold.past where id = 1 order by qty") == [1, 5, 6]
    delete(past)
    project.run("--discard-history")
    assert project.column("select qty from gold.past order by id") == [6, 2]


def test_compaction_and_vacuum_are_harmless(project: Project) -> None:
    declare(project, steps="merge by id", more=PAST)
    for number in 1, 2, 3:
        load(project, f"id,qty\n{number},1\n")
    for table in folder(project), project.folder / "lake/curated/past":
        DeltaTable(table).optimize.compact()
        DeltaTable(table).create_checkpoint()
        DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    assert {node["state"] for node in project.run().values()} == {"fresh"}
    project.succeed("verify")
    clean_up_log(project.folder / "lake/curated/past")
    load(project, "id,qty\n1,2\n")
    assert project.column("select count(*) from gold.past") == [4]


def test_an_append_only_table_loses_no_row(project: Project) -> None:
    declare(project, steps="merge by id")
    load(project, "id,qty\n1,1\n")
    DeltaTable(folder(project)).alter.set_table_properties({"delta.appendOnly": "true"})
    load(project, "id,qty\n2,2\n")
    project.succeed("maintain")
    project.write("in/later.csv", "id,qty\n1,9\n")
    for flags in [], ["--rebuild"]:
        assert "`delta.appendOnly`" in project.fail("run", *flags)
    assert project.column("select qty from silver.items order by id") == [1, 2]
    DeltaTable(folder(project)).alter.set_table_properties({"delta.appendOnly": "false"})
    project.run()
    assert project.column("select qty from silver.items order by id") == [9, 2]


def test_an_external_with_an_empty_commit_is_refused(project: Project) -> None:
    for number in 1, 2:
        write_deltalake(project.folder / "in/theirs", pa.table({"id": [number]}), mode="append")
    project.declare("external drop.theirs { path = 'theirs', format delta, columns { id: int64? } }")
    project.write(f"in/theirs/_delta_log/{1:020}.json", "")
    assert "01.json is damaged" in project.fail("query", "select * from drop.theirs")
