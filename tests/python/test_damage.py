"""A damaged file never gives wrong rows. `elt verify` names it, and what can be derived is derived again."""

import json
import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path

import pytest
from deltalake import DeltaTable
from project import Project

STREAM = """
stream drop.items -> bronze {
  path = '*.csv'
  format csv
  load files
  columns { id: int64, qty: int64, day: date }
}
"""
APPEND = "l1 silver.items { from drop.items }\nl1 silver.copy { from silver.items }\n"
MERGE = "l1 silver.items {\n from drop.items\n merge by id latest day { delete_when = qty = 0 }\n}\n"
PAST = MERGE + "l2 gold.past {\n from silver.items\n history by id\n}\n"
SLICED = """l1 silver.items { from drop.items }
l2 gold.daily {
  sql { select day, sum(div(100, qty)) as total from silver.items group by day }
  slice by day on silver.items.day
}
"""


def load(project: Project, *rows: tuple[int, int, int], runs: bool = True) -> None:
    """Each row is an id, a quantity and a day of the month."""
    text = "id,qty,day\n" + "".join(f"{key},{qty},2025-01-{day:02}\n" for key, qty, day in rows)
    project.write(f"in/{len(list(project.folder.glob('in/*'))):03}.csv", text)
    if runs:
        project.run()


def start(project: Project, rules: str, batches: int = 3) -> None:
    project.declare(STREAM + rules)
    for number in range(1, batches + 1):
        load(project, (number, 1, number))


def files(project: Project, pattern: str) -> list[Path]:
    found = sorted(project.folder.glob(f"lake/{pattern}"))
    assert found
    return found


def ids(project: Project, table: str = "silver.items") -> list[int]:
    return project.column(f"select id from {table} order by id")


def damaged(project: Project) -> dict[Path, str]:
    """The files that `elt verify` names, each with its way out."""
    nodes = json.loads(project.call("verify", "--format=json", status=1)[0])["nodes"]
    assert not any(node["error"] for node in nodes)
    return {project.folder / file["file"]: file["remedy"] for node in nodes for file in node["damaged"]}


def empty(file: Path) -> None:
    file.write_bytes(b"")


def halve(file: Path) -> None:
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def drop_last_line(file: Path) -> None:
    file.write_text(file.read_text().rsplit("\n", 1)[0])


def keep_first_line(file: Path) -> None:
    file.write_text(file.read_text().split("\n")[0] + "\n")


def change_a_digit(file: Path) -> None:
    """It leaves JSON valid, and the size as it was."""
    content = bytearray(file.read_bytes())
    content[max(content.rfind(digit, 0, len(content) - 30) for digit in b"234567")] ^= 1
    file.write_bytes(content)


Harm = Callable[[Path], None]


@pytest.mark.parametrize("harm", [empty, halve, drop_last_line, keep_first_line, change_a_digit])
@pytest.mark.parametrize("version", [0, 1, 2])
def test_a_damaged_commit_is_refused_and_rebuilt(project: Project, harm: Harm, version: int) -> None:
    start(project, APPEND)
    entry = files(project, "trusted/items/_delta_log/*.json")[version]
    harm(entry)
    load(project, (4, 1, 4), runs=False)
    assert f"{entry.name} is damaged" in project.fail("run")
    assert damaged(project) == {entry: "`elt run -s silver.items --rebuild` builds the table again"}
    project.run("-s", "silver.items", "--rebuild")
    project.run()
    assert ids(project) == ids(project, "silver.copy") == [1, 2, 3, 4]


def test_a_missing_commit_is_refused_or_done_again(project: Project) -> None:
    start(project, APPEND)
    _, middle, newest = files(project, "trusted/items/_delta_log/*.json")
    newest.unlink()
    load(project, (4, 1, 4), runs=False)
    project.run("-s", "+silver.items")
    load(project, (5, 1, 5))
    assert ids(project) == ids(project, "silver.copy") == [1, 2, 3, 4, 5]
    middle.unlink()
    assert f"{middle.name} is missing" in project.fail("run") and list(damaged(project)) == [middle]


@pytest.mark.parametrize("size", [1, 90])
def test_a_landed_file_is_checked_against_its_hash(project: Project, size: int) -> None:
    project.declare(STREAM + APPEND)
    project.write("in/a.csv", "id,qty,day,note\n" + f"1,1,2025-01-01,{'x' * 100_000}\n" * size)
    project.run()
    (landed,) = files(project, "raw/**/*.csv")
    landed.write_bytes(landed.read_bytes().replace(b"\n1,", b"\n9,", 1))
    for command in ["run", "--rebuild"], ["query", "select * from drop.items limit 1"]:
        assert "does not match the hash" in project.fail(*command)
    assert "`elt discard drop.items 1`" in damaged(project)[landed]
    project.succeed("discard", "drop.items", "1")
    project.succeed("reload", "drop.items", "--discarded")
    project.run()
    project.succeed("verify")
    assert ids(project) == [1] * size


def test_a_changed_manifest_is_refused(project: Project) -> None:
    start(project, APPEND, 1)
    (manifest,) = files(project, "raw/drop/items/_elt/*.json")
    manifest.write_text(manifest.read_text().replace('"loaded_at":"2', '"loaded_at":"3'))
    assert "restore it from a copy" in project.fail("run") and list(damaged(project)) == [manifest]


def test_no_flipped_bit_in_a_table_goes_unnoticed(project: Project) -> None:
    project.declare(STREAM + APPEND)
    load(project, *((number, number * number, number % 28 + 1) for number in range(200)))
    (file,) = files(project, "trusted/items/*.parquet")
    whole = file.read_bytes()
    checksums = whole.rindex(b"ELTCRC32")
    places = [*random.Random(1).sample(range(4, len(whole)), 30), *range(checksums - 12, checksums + 9, 2), -8, -7, -1]
    for place in places:
        content = bytearray(whole)
        content[place] ^= 1 << place % 8
        file.write_bytes(content)
        assert f"{file.name} is damaged" in project.fail("query", "select * from silver.items"), place
    assert list(damaged(project)) == [file]
    project.run("--rebuild")
    assert ids(project) == list(range(200))


def test_a_scan_checks_only_the_columns_that_it_reads(project: Project) -> None:
    start(project, APPEND, 1)
    (file,) = files(project, "trusted/items/*.parquet")
    file.write_bytes(b"PAR1\xff" + file.read_bytes()[5:])
    assert project.column("select qty from silver.items") == [1]
    assert "is damaged" in project.fail("query", "select id from silver.items")


def test_damage_is_not_copied_under_a_new_checksum(project: Project) -> None:
    project.declare(STREAM + APPEND)
    load(project, *((number, 1, 1) for number in range(40_000)))
    load(project, (-1, 1, 1))
    file = files(project, "trusted/items/*.parquet")[0]
    content = bytearray(file.read_bytes())
    content[1000] ^= 1
    file.write_bytes(content)
    assert f"{file.name} is damaged" in project.fail("maintain")


@pytest.mark.parametrize("harm", [halve, Path.unlink])
@pytest.mark.parametrize("pattern", ["_elt/kept/*.parquet", "*.parquet", "_elt/*.json"])
def test_a_merge_derives_its_own_files_again(project: Project, harm: Harm, pattern: str) -> None:
    project.declare(STREAM + MERGE)
    load(project, (1, 0, 5), (2, 1, 1))
    for file in files(project, f"trusted/items/{pattern}"):
        harm(file)
    assert len(damaged(project)) == 1
    load(project, (1, 1, 3), (2, 7, 3))
    assert project.rows("select id, qty from silver.items") == [(2, 7)]
    project.succeed("verify")


@pytest.mark.parametrize("harm", [empty, change_a_digit, Path.unlink])
def test_a_past_outlives_its_state_file(project: Project, harm: Harm) -> None:
    start(project, PAST, 1)
    load(project, (1, 2, 2))
    for file in files(project, "curated/past/_elt/*.json"):
        harm(file)
    assert len(damaged(project)) == 1
    assert project.run()["gold.past"]["state"] == "fresh"
    project.succeed("verify")
    shutil.rmtree(project.folder / "lake/curated/past/_elt")
    load(project, (1, 3, 3))
    assert project.column("select qty from gold.past order by qty") == [1, 2, 3]


@pytest.mark.parametrize("pattern", ["_delta_log/*.json", "*.parquet"])
def test_a_rebuild_does_not_replace_a_damaged_past(project: Project, pattern: str) -> None:
    start(project, PAST, 2)
    halve(files(project, f"curated/past/{pattern}")[-1])
    before = files(project, "curated/past/**/*.*")
    assert "restore it from a copy" in project.fail("run", "--rebuild")
    assert files(project, "curated/past/**/*.*") == before
    project.run("-s", "gold.past", "--rebuild", "--discard-history")
    assert ids(project, "gold.past") == [1, 2]


@pytest.mark.parametrize("first_lost", [0, 1])
def test_a_past_that_lost_the_end_of_its_log_is_refused(project: Project, first_lost: int) -> None:
    start(project, PAST, 2)
    lost = files(project, "curated/past/_delta_log/*.json")[first_lost:]
    for entry in lost:
        entry.unlink()
    assert f"{lost[0].name} is missing; restore it" in project.fail("run") and list(damaged(project)) == lost[:1]
    project.run("-s", "gold.past", "--rebuild", "--discard-history")
    project.succeed("verify")


@pytest.mark.parametrize("harm", [empty, change_a_digit, Path.unlink])
def test_a_census_is_taken_again(project: Project, harm: Harm) -> None:
    start(project, SLICED, 2)
    for file in files(project, "curated/daily/_elt/census/*"):
        harm(file)
    assert len(damaged(project)) == 1
    load(project, (3, 2, 1))
    assert project.column("select total from gold.daily order by day") == [150, 100]
    project.succeed("verify")


@pytest.mark.parametrize("pattern", ["_elt/staged/*/*.json", "*.parquet"])
def test_a_staged_slice_is_made_again(project: Project, pattern: str) -> None:
    start(project, SLICED, 1)
    load(project, (2, 2, 2))
    project.edit("100, qty", "100, 2 - qty")
    project.fail("run")
    for file in files(project, f"curated/daily/{pattern}"):
        halve(file)
    project.write("in/001.csv", "id,qty,day\n2,0,2025-01-02\n")
    project.run()
    assert project.column("select total from gold.daily order by day") == [100, 50]


def test_a_receipt_and_a_summary_are_written_again(project: Project) -> None:
    rule = "l1 silver.items {\n from drop.items\n publish to out 'items.csv'\n}\nsink out: files { location = 'out' }"
    project.declare(STREAM + rule)
    for number in range(100):
        load(project, (number, 1, 1), runs=number == 99)
    derived = files(project, "raw/drop/items/_elt/summary.json") + files(project, "trusted/_elt/published/*/*.json")
    for file in derived:
        change_a_digit(file)
    assert list(damaged(project)) == derived
    assert project.run()["silver.items"]["state"] == "fresh"
    project.succeed("verify")


@pytest.mark.parametrize("harm", [empty, change_a_digit, Path.unlink])
@pytest.mark.parametrize("name", ["*.checkpoint.parquet", "_last_checkpoint"])
def test_a_checkpoint_is_written_again(project: Project, harm: Harm, name: str) -> None:
    start(project, APPEND, 2)
    project.succeed("maintain")
    harm(*files(project, f"trusted/items/_delta_log/{name}"))
    assert ids(project) == [1, 2]
    load(project, (3, 1, 3))
    project.succeed("verify")
    assert ids(project) == [1, 2, 3]
    assert DeltaTable(project.folder / "lake/trusted/items").to_pyarrow_dataset().count_rows() == 3


def test_a_checkpoint_after_the_log_was_cleaned_up(project: Project) -> None:
    start(project, PAST, 2)
    project.succeed("maintain")
    for file in files(project, "*/*/_delta_log/*"):
        os.utime(file, (1_600_000_000, 1_600_000_000))
    project.succeed("maintain")
    for file in files(project, "*/*/_delta_log/*.checkpoint.parquet"):
        halve(file)
    assert "checkpoint.parquet is damaged" in project.fail("run")
    project.run("--rebuild")
    project.succeed("verify")
    assert ids(project) == ids(project, "gold.past") == [1, 2]


def test_damaged_rejects_are_named(project: Project) -> None:
    project.declare(STREAM.replace("load files", "load files\n rejects { limit = 1 }") + APPEND)
    project.write("in/a.csv", "id,qty,day\n1,1,2025-01-01\n2,many,2025-01-01\n")
    project.run()
    (file,) = files(project, "trusted/_elt/rejects/**/*.parquet")
    file.write_bytes(file.read_bytes().replace(b"many", b"mane"))
    assert "is damaged" in project.fail("query", "select * from elt.rejects")
    assert damaged(project)[file].startswith("remove it")


def test_a_reader_does_not_need_the_files_that_a_repair_replaced(project: Project) -> None:
    start(project, SLICED, 2)
    halve(files(project, "trusted/items/*.parquet")[0])
    load(project, (3, 2, 1), runs=False)
    project.run("-s", "+silver.items", "--rebuild")
    project.run()
    assert project.column("select total from gold.daily order by day") == [150, 100]


def test_verify_reports_as_text_and_takes_selectors(project: Project) -> None:
    start(project, APPEND, 1)
    assert project.succeed("verify") == "3 checked, 0 with problems\n"
    (file,) = files(project, "trusted/copy/*.parquet")
    file.unlink()
    project.succeed("verify", "-s", "+silver.items")
    assert project.fail("verify").splitlines() == [
        f"silver.copy: lake/trusted/copy/{file.name} is missing",
        "  `elt run -s silver.copy --rebuild` builds the table again",
        "3 checked, 1 with problems",
    ]
