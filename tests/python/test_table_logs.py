"""What a table's log must show after a restore, a cleanup, a failed rebuild, or a commit of the first release."""

import json
import shutil
from pathlib import Path

import pytest
from deltalake import DeltaTable, Field
from deltalake.schema import PrimitiveType
from project import Project
from stored_formats import FIXTURES, copy_fixture

PIPELINE = """
stream drop.items -> bronze { path = '*.csv', format csv, load files, columns { id: int64, qty: int64 } }
l1 silver.all { from drop.items }
l1 silver.items {\n from drop.items\n merge by id\n}
l2 gold.past {\n from silver.items\n history by id\n}
"""


def load(project: Project, qty: int) -> None:
    project.write(f"in/{qty}.csv", f"id,qty\n1,{qty}\n{qty + 1},0\n")
    project.run()


def quantities(project: Project) -> list[int]:
    return project.column("select qty from gold.past where id = 1 order by qty")


@pytest.fixture
def past(project: Project) -> Path:
    """The folder of a history with the versions 0 to 2."""
    project.declare(PIPELINE)
    for qty in 1, 2, 3:
        load(project, qty)
    return project.folder / "lake/curated/past"


def entries(table: Path) -> list[Path]:
    return sorted(table.glob("_delta_log/*.json"))


def clean_up_log(table: Path) -> None:
    DeltaTable(table).create_checkpoint()
    for entry in entries(table):
        entry.unlink()


def as_first_release(table: Path, first: int = 0) -> None:
    """Rewrites the entries from a version on. That release wrote no checksum, and kept unknown properties."""
    unknown: dict[str, str] = {}
    for version, entry in enumerate(entries(table)):
        actions = [json.loads(line) for line in entry.read_text().splitlines()]
        (properties,) = (action["metaData"]["configuration"] for action in actions if "metaData" in action)
        own = {name: properties.pop(name) for name in ("elt.files", "elt.past")}
        if version < first:
            unknown = own
            continue
        properties.update(unknown)
        del actions[0]["commitInfo"]["eltChecksum"]
        entry.write_text("\n".join(map(json.dumps, actions)))
    (table / "_elt/log/newest.json").unlink()


def test_a_past_without_its_log_keeps_its_files_until_its_folder_is_removed(project: Project, past: Path) -> None:
    shutil.rmtree(past / "_delta_log")
    before = sorted(past.rglob("*"))
    for command in ["run"], ["verify"], ["maintain", "--retain", "0s"]:
        assert "is missing" in project.fail(*command)
    assert sorted(past.rglob("*")) == before
    shutil.rmtree(past)
    project.run()
    assert quantities(project) == [3]


@pytest.mark.parametrize("is_first_release", [False, True])
def test_a_restore_to_an_earlier_version_is_refused(project: Project, past: Path, is_first_release: bool) -> None:
    if is_first_release:
        as_first_release(past)
    DeltaTable(past).restore(1)
    for command in "run", "verify", "maintain":
        assert "restore the table to version 2" in project.fail(command)
    DeltaTable(past).restore(2)
    load(project, 4)
    assert quantities(project) == [1, 2, 3, 4]


def test_a_change_that_the_log_no_longer_shows_must_be_accepted(project: Project, past: Path) -> None:
    DeltaTable(past).update({"qty": "0"}, predicate="qty = 1")
    clean_up_log(past)
    for command in "run", "verify", "maintain":
        assert "accept its rows with `elt run -s gold.past --rebuild`" in project.fail(command)
    assert quantities(project) == [0, 2, 3]
    project.run("-s", "gold.past", "--rebuild")
    load(project, 4)
    assert quantities(project) == [0, 2, 3, 4]


def test_a_compaction_that_a_run_has_seen_outlives_its_entry(project: Project, past: Path) -> None:
    DeltaTable(past).optimize.compact()
    assert project.run()["gold.past"]["state"] == "fresh"
    clean_up_log(past)
    load(project, 4)
    assert quantities(project) == [1, 2, 3, 4]


def test_the_first_release_is_not_another_writer(project: Project, past: Path) -> None:
    newest = past / "_elt/log/newest.json"
    record = newest.read_bytes()
    load(project, 4)
    as_first_release(past, 3)
    newest.write_bytes(record)
    load(project, 5)
    assert quantities(project) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("first", [0, 2])
def test_a_lost_state_without_a_copy_is_to_be_restored(project: Project, past: Path, first: int) -> None:
    as_first_release(past, first)
    for state in past.glob("_elt/*.json"):
        state.unlink()
    assert ".json is missing; restore it from a copy" in project.fail("run")


@pytest.mark.parametrize("lost_lines", [1, 2])
def test_an_entry_of_the_first_release_that_lost_lines_is_refused(
    project: Project, past: Path, lost_lines: int
) -> None:
    as_first_release(past)
    project.succeed("verify")
    entry = entries(past)[-1]
    entry.write_text("\n".join(entry.read_text().split("\n")[:-lost_lines]))
    for command in "run", "verify":
        assert f"{entry.name} is damaged: it is cut short" in project.fail(command)


def test_a_lake_of_the_first_release_that_lost_a_manifest_is_refused(project: Project) -> None:
    copy_fixture(FIXTURES / "format-1", project)
    manifests = project.folder / "lake/raw/drop/ticks/_elt"
    max(manifests.glob("0*.json")).unlink()
    assert "has lost manifests of `drop.ticks`" in project.fail("run", "-s", "silver.ticks")


@pytest.mark.usefixtures("past")
def test_a_rebuild_that_fails_leaves_a_damaged_log(project: Project) -> None:
    table = project.folder / "lake/trusted/items"
    before = entries(table)
    before[-1].write_text("")
    min(project.folder.glob("lake/raw/**/*.csv")).unlink()
    assert ".csv is missing" in project.fail("run", "-s", "silver.items", "--rebuild")
    assert entries(table) == before


@pytest.mark.usefixtures("past")
def test_a_column_that_another_writer_added_has_no_past(project: Project) -> None:
    DeltaTable(project.folder / "lake/trusted/all").alter.add_columns([Field("more", PrimitiveType("long"))])
    project.write("in/4.csv", "id,qty\n1,4\n")
    assert "discarded" not in "".join(project.call("run"))
