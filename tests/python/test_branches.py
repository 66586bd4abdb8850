"""A branch builds only what an edit changes, leaves production alone, and production can adopt its tables."""

import json
import shutil
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest
from deltalake import DeltaTable
from project import Project
from read_only import developer_keys
from servers import NUMBERS, Cloud, Database

PIPELINE = """
sink out: files { location = 'out' }
stream drop.sales -> bronze {
  path = 'sales*.csv'
  format csv
  load files
  rejects { limit = 1 }
  columns { id: int64, day: date, email: string @pii, total: int64 }
}
l1 silver.sales {
  from drop.sales
  derive total = total * 1
  merge by id
}
l2 gold.days {
  sql { select day, sum(total) + 0 as total from silver.sales group by day }
  refresh = incremental
}
l2 gold.report {
  sql { select sum(total) as total from gold.days }
  publish to out 'report.csv'
}
l2 gold.people { sql { select count(distinct email) as people from silver.sales } }
"""
SNAPSHOT = "l2 gold.past {\n from gold.report\n snapshot by day\n}\n"


def deliver(project: Project, number: int, total: int | str) -> None:
    project.write(
        f"in/sales{number}.csv", f"id,day,email,total\n{number},2025-01-0{number},p{number}@example.com,{total}\n"
    )


@pytest.fixture
def shop(project: Project) -> Project:
    project.declare(PIPELINE)
    deliver(project, 1, 5)
    project.run()
    return project


def actions(project: Project, *arguments: str) -> dict[str, str]:
    return {name: node["action"] for name, node in project.run(*arguments).items() if node["state"] == "succeeded"}


def rows(project: Project, sql: str, *arguments: str) -> list[tuple[Any, ...]]:
    found = json.loads(project.succeed("query", sql, "--format=json", *arguments), parse_float=Decimal)
    return [tuple(row.values()) for row in found]


def total(project: Project, *arguments: str) -> int:
    found: int = rows(project, "select total from gold.report", *arguments)[0][0]
    return found


def branches(project: Project) -> dict[str, int]:
    listed = json.loads(project.succeed("branch", "list", "--format=json"))["branches"]
    assert all(branch["bytes"] > 0 and branch["updated_at"].endswith("Z") for branch in listed)
    return {branch["name"]: branch["tables"] for branch in listed}


def files(project: Project) -> dict[Path, tuple[bytes, int]]:
    paths = (path for path in project.folder.rglob("*") if path.is_file() and path.suffix != ".elt")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def day(number: int) -> str:
    return f"--now=2025-02-0{number}T00:00:00Z"


def on_disk(project: Project, _: Cloud) -> tuple[Callable[[], None], Callable[[], None]]:
    project.edit("project cases", "project cases { branches = 'elsewhere' }", "project.elt")
    return lambda: None, lambda: None


def in_minio(project: Project, minio: Cloud) -> tuple[Callable[[], None], Callable[[], None]]:
    """Returns one function that takes a developer's keys, and one that takes production's."""
    developer, folder = developer_keys(minio), f"t{next(NUMBERS)}"
    options = "options = { " + ", ".join(f"'{name}' = secret('S3_{name}')" for name in developer) + " }"
    project.edit("'lake/", f"'s3://one/{folder}/", "project.elt")
    for zone in ("raw", "trusted", "curated"):
        project.edit(f"/{zone}'", f"/{zone}', {options}", "project.elt")
    branch_location = f"{{ location = 's3://two/{folder}', {options} }}"
    project.edit("project cases", f"project cases {{ branches = {branch_location} }}", "project.elt")
    text = (project.folder / "project.elt").read_text()

    def use(keys: dict[str, str], declarations: str) -> None:
        project.variables |= {f"S3_{name}": value for name, value in keys.items()}
        project.write("project.elt", declarations)

    without_token = text.replace(", 'aws_session_token' = secret('S3_aws_session_token')", "")
    return lambda: use(developer, text), lambda: use(minio.options, without_token)


@pytest.mark.parametrize("place", [on_disk, in_minio])
def test_edit_branch_diff_and_adopt(
    project: Project, minio: Cloud, place: Callable[[Project, Cloud], tuple[Callable[[], None], Callable[[], None]]]
) -> None:
    as_developer, as_production = place(project, minio)
    project.declare(PIPELINE + SNAPSHOT)
    deliver(project, 1, 5)
    as_production()
    project.run(day(1))

    as_developer()
    project.edit("+ 0", "+ 100")
    deliver(project, 2, 1)
    if place is in_minio:
        assert "403" in project.fail("run", "-s", "gold.days")
    built = actions(project, "--branch", "fix/Totals", day(2))
    assert built == {"gold.days": "rebuild", "gold.report": "rebuild", "gold.past": "append"}
    assert (total(project, "--branch", "fix/Totals"), total(project)) == (105, 5)
    assert branches(project) == {"fix/Totals": 3}
    assert (project.folder / "out/report.csv").read_text().split() == ["total", "5"]

    as_production()
    report = project.run("--adopt", "fix/Totals", day(2))
    assert [report[name]["action"] for name in ("gold.days", "gold.report", "gold.past")] == ["adopt"] * 3
    assert "refresh" in report["gold.days"]["reason"]
    as_developer()
    project.succeed("branch", "drop", "fix/Totals")
    assert (total(project), branches(project)) == (206, {})
    assert project.column("select total from gold.past order by snapshot_date") == [5, 206]
    assert (project.folder / "out/report.csv").read_text().split() == ["total", "206"]
    project.succeed("verify")


def test_no_command_on_a_branch_changes_a_file_of_production(shop: Project) -> None:
    shop.edit("project cases", "project cases { lineage_url = 'events.jsonl' }", "project.elt")
    shop.edit("'lake/curated'", "'lake/curated', iceberg = true", "project.elt")
    shop.edit(
        "from silver.sales } }",
        "from silver.sales }\n assert any { select 1 where false } else fail\n}" + SNAPSHOT.join("\n\n"),
    )
    shop.run(day(1))
    shop.edit("where false", "from gold.days where total < 0")
    shop.edit("+ 0", "+ 1")
    deliver(shop, 2, 1)
    before = files(shop)
    shop.variables["ELT_BRANCH"] = "try"
    assert shop.run(day(2))["gold.people"]["action"] == "check"
    for command in (["maintain", "--retain=0s"], ["verify"], ["status"], ["docs"], ["explain"], ["test"]):
        shop.succeed(*command)
    for command in (
        ["discard", "drop.sales", "1"],
        ["reload", "drop.sales"],
        ["run", "--adopt=try"],
        ["release", "drop"],
    ):
        assert "changes production" in shop.call(*command, status=2)[1]
    shop.succeed("branch", "drop", "try")
    assert files(shop) == before
    assert not list(shop.folder.glob("lake/*/_elt/branches"))


def test_later_runs_are_incremental_and_an_undone_edit_falls_back(shop: Project) -> None:
    shop.edit("* 1", "* 10")
    assert len(actions(shop, "--branch=try")) == 4
    assert actions(shop, "--branch=try") == {}
    deliver(shop, 2, 1)
    shop.run("-s", "drop.sales")
    later = shop.run("--branch=try")
    assert (later["silver.sales"]["rows"]["read"], later["gold.days"]["action"]) == (1, "refresh")
    assert total(shop, "--branch=try") == 60

    shop.edit("* 10", "* 1")
    shop.edit("sum(total) as total from gold", "sum(total) + 1 as total from gold")
    assert actions(shop, "--branch=try") == {"gold.report": "rebuild"}
    assert (total(shop, "--branch=try"), branches(shop)) == (6, {"try": 1})
    status = json.loads(shop.succeed("status", "--branch=try", "--format=json"))["nodes"]
    assert [node["name"] for node in status if not node.get("from_production")] == ["gold.report"]
    explained = json.loads(shop.succeed("explain", "--branch=try", "--format=json"))["nodes"]
    assert [node["name"] for node in explained if node["branch_reason"]] == ["gold.report"]


def test_other_settings_of_a_stream_and_other_params_count_as_edits(shop: Project) -> None:
    shop.edit("+ 0", "+ $extra")
    shop.edit("sink out", "param extra: int64 = 0\nsink out")
    shop.run()
    assert sorted(actions(shop, "--branch=a", "--param", "extra=1")) == ["gold.days", "gold.report"]
    report = shop.run("--adopt=a")
    assert report["gold.days"]["action"] == "skip"
    shop.edit("limit = 1", "limit = 2")
    assert "silver.sales" in actions(shop, "--branch=b")
    assert actions(shop, "--adopt=b")["silver.sales"] == "adopt"


def test_a_new_stream_lands_in_the_branch_and_again_in_production(shop: Project) -> None:
    shop.write("in/tax1.csv", "rate\n2\n")
    shop.write("in/tax2.csv", "rate\n3\n")
    stream = "stream drop.tax -> bronze { path = 'tax*.csv', format csv, load files, columns { rate: int64 } }"
    shop.declare(f"{PIPELINE}{stream}\nl1 silver.tax {{ from drop.tax }}")
    assert actions(shop, "--branch=try") == {"drop.tax": "land", "silver.tax": "rebuild"}
    assert rows(shop, "select sum(rate) from silver.tax", "--branch=try") == [(5,)]
    assert not (shop.folder / "lake/raw/drop/tax").exists()
    (shop.folder / "in/tax1.csv").unlink()
    assert "production does not have" in shop.run("--adopt=try")["silver.tax"]["notes"][0]
    assert (actions(shop, "--branch=try"), shop.column("select rate from silver.tax")) == ({}, [3])
    assert branches(shop) == {"try": 0}


@pytest.mark.parametrize("logged", ["postgres"], indirect=True)
def test_a_branch_takes_no_replication_slot(project: Project, logged: Database) -> None:
    logged.sql("create table t (id int primary key)")
    project.connect(logged.kind, logged.url)
    project.declare("stream app.t -> bronze {\n table = 't'\n load changes\n key id\n columns { id: int32 }\n}")
    assert "replication slot" in project.fail("run", "--branch=try")
    assert logged.column("select slot_name from pg_replication_slots where database = current_database()") == []


def test_history_starts_from_production_and_forgets_dropped_edits(shop: Project) -> None:
    past = "select total from gold.past order by snapshot_date"
    shop.declare(PIPELINE + SNAPSHOT)
    shop.run(day(1))
    shop.edit("+ 0", "+ 1")
    assert shop.run("--branch=try", "--dry-run", day(2))["gold.past"]["action"] == "append"
    shop.run("--branch=try", day(2))
    shop.run("--branch=try", day(3))
    assert rows(shop, past, "--branch=try") == [(5,), (6,), (6,)]
    shop.edit("+ 1", "+ 2")
    shop.run("--branch=try", day(4))
    assert rows(shop, past, "--branch=try") == [(5,), (7,)]

    shop.edit("+ 2", "+ 0")
    shop.run(day(5))
    shop.edit("+ 0", "+ 2")
    report = shop.run("--adopt=try", day(6))
    assert (report["gold.report"]["action"], report["gold.past"]["action"]) == ("adopt", "append")
    assert "production has recorded history" in report["gold.past"]["notes"][0]
    assert shop.column(past) == [5, 5, 7]

    shop.edit("+ 2", "+ 3")
    shop.run("--branch=try", "--rebuild", "--discard-history", day(7))
    assert "discarded" in shop.run("--adopt=try", day(7))["gold.past"]["notes"][0]
    assert shop.column(past) == [5, 5, 7, 8]


def test_only_tables_of_the_wanted_definition_are_adopted(shop: Project) -> None:
    shop.edit("* 1", "* 10")
    shop.run("--branch=try")
    shop.edit("+ 0", "+ 1")
    expected = {"silver.sales": "adopt", "gold.people": "adopt", "gold.days": "rebuild", "gold.report": "rebuild"}
    before, forecast = files(shop), shop.run("--adopt=try", "--dry-run")
    assert ({name: forecast[name]["action"] for name in expected}, files(shop)) == (expected, before)
    assert actions(shop, "--adopt=try") == expected | {"gold.report->out": "publish"}
    assert (total(shop), actions(shop, "--adopt=try"), actions(shop)) == (51, {}, {})
    assert DeltaTable(shop.folder / "lake/trusted/sales").to_pyarrow_table(engine="datafusion")[
        "total"
    ].to_pylist() == [50]


def test_an_adoption_in_two_runs_catches_up_from_where_the_branch_was(shop: Project) -> None:
    shop.edit("* 1", "* 10")
    shop.run("--branch=try")
    deliver(shop, 2, 1)
    assert shop.run("--adopt=try", "-s", "+silver.sales")["silver.sales"]["rows"]["read"] == 1
    days = shop.run("--adopt=try")["gold.days"]
    assert (days["action"], days["rows"]["inserted"], total(shop)) == ("adopt", 1, 60)


def test_a_damaged_table_a_discarded_batch_and_a_failed_assertion_prevent_adoption(shop: Project) -> None:
    deliver(shop, 2, 1)
    shop.run()
    shop.edit("+ 0", "+ 1")
    shop.run("--branch=damaged")
    for path in shop.folder.glob("lake/curated/_elt/branches/damaged-*/gold.days/*.parquet"):
        path.write_bytes(path.read_bytes()[:8] + b"\xff" * 8 + path.read_bytes()[16:])
    assert (actions(shop, "--adopt=damaged")["gold.days"], total(shop)) == ("rebuild", 8)

    shop.edit("* 1", "* 10")
    shop.run("--branch=old")
    shop.succeed("discard", "drop.sales", "2")
    assert (actions(shop, "--adopt=old")["silver.sales"], total(shop)) == ("rebuild", 51)

    shop.edit("+ 1", "+ 1000")
    shop.run("--branch=wrong")
    shop.edit("  refresh =", "  assert small { select * from gold.days where total > 100 } else fail\n  refresh =")
    assert "`small` does not hold" in shop.fail("run", "--adopt=wrong")
    assert shop.column("select total from gold.days") == [51]


def test_rejects_follow_their_table(shop: Project) -> None:
    rejects = "select count(*) from elt.rejects"
    shop.edit("  merge by", "  expect small: total < 5 else reject\n  rejects { limit = 1 }\n  merge by")
    shop.run("--branch=try")
    assert (rows(shop, rejects, "--branch=try"), rows(shop, rejects)) == ([(1,)], [(0,)])
    shop.run("--adopt=try")
    shop.succeed("branch", "drop", "try")
    assert rows(shop, f"{rejects} join elt.instances on id = instance_id") == [(1,)]


def test_diff_compares_stored_tables_and_hides_what_production_labels(shop: Project) -> None:
    shop.edit("  merge by", "  derive email = 'nobody'\n  merge by")
    shop.edit("+ 0", "+ 1")
    shop.run("--branch=try")
    lake = {path: content for path, content in files(shop).items() if "lake" in path.parts}
    text = shop.succeed("diff", "--data", "--branch=try", "--format=json")
    data = {table["name"]: table["rows"] for table in json.loads(text)["data"]}
    assert data["gold.days"]["samples"] == [{"before": ["2025-01-01", 5], "after": ["2025-01-01", 6]}]
    assert (data["silver.sales"]["changed"], data["gold.people"]["unchanged"], "p1@" in text) == (1, 1, False)
    assert "`5` → `6`" in shop.succeed("diff", "--data", "--branch=try")
    assert {path: content for path, content in files(shop).items() if "lake" in path.parts} == lake


def test_maintain_leaves_a_branch_whole(shop: Project) -> None:
    shop.declare(PIPELINE + SNAPSHOT)
    shop.run(day(1))
    shop.edit("+ 0", "+ 1")
    shop.run("--branch=try", day(2))
    shop.edit("+ 1", "+ 0")
    deliver(shop, 2, 1)
    shop.run("--rebuild", "--discard-history", day(3))
    shop.succeed("maintain", "--retain=0s")
    assert rows(shop, "select sum(total) from gold.past", "--branch=try") == [(11,)]
    shop.edit("+ 0", "+ 1")
    shop.run("--branch=try", day(3))
    assert total(shop, "--branch=try") == 8


def test_names(shop: Project) -> None:
    names = ["a/b", "a-b", "A-B", "a", "é %41#?\\x", "x" * 255]
    shop.edit("sum(total) as total from gold", "sum(total) + 1 as total from gold")
    for name in names:
        shop.run(f"--branch={name}")
    shop.succeed("branch", "drop", "a")
    assert branches(shop) == {name: 1 for name in names if name != "a"}
    for name in ["", "..", "../../x", "/x", "a//b", "a\nb", "x" * 256]:
        assert "cannot name a branch" in shop.call("run", f"--branch={name}", status=2)[1]
    for command in (["query", "select 1", "--branch=a"], ["run", "--adopt=a"], ["branch", "drop", "a"]):
        assert "there is no branch `a`" in shop.call(*command, status=2)[1]


def test_branches_cannot_be_kept_in_a_zone_that_denies_more(shop: Project) -> None:
    shop.edit("project cases", "project cases { branches = 'lake/curated/tries' }", "project.elt")
    shop.edit("'lake/curated'", "'lake/curated', deny = [pii]", "project.elt")
    shop.edit("l2 gold.people { sql { select count(distinct email) as people from silver.sales } }", "")
    shop.edit("* 1", "* 2")
    assert "denies `pii`" in shop.fail("run", "--branch=try")
    assert not (shop.folder / "lake/curated/tries").exists()


def test_overlapping_runs_and_a_removed_folder_lose_no_history(shop: Project) -> None:
    shop.declare(PIPELINE + SNAPSHOT)
    shop.run(day(1))
    shop.edit("+ 0", "+ 1")
    runs = [shop.start("run", "--branch=try", day(2)) for _ in range(3)]
    assert [(run.communicate()[1], run.returncode)[1] for run in runs] == [0] * 3
    shutil.rmtree(next(shop.folder.glob("lake/curated/_elt/branches/*/gold.past")))
    shop.run("--branch=try", day(2))
    shop.succeed("diff", "--data", "--branch=try")
    assert actions(shop, "--adopt=try", day(2))["gold.past"] == "adopt"
    assert shop.column("select total from gold.past order by snapshot_date") == [5, 6]


def test_erase_reaches_a_table_that_only_a_branch_has(shop: Project) -> None:
    shop.declare(PIPELINE + "l2 gold.mail { from silver.sales }")
    shop.run("--branch=try")
    shop.declare(PIPELINE)
    shop.succeed("erase", "drop.sales", "--column=email", "--value=p1@example.com", "--yes")
    assert branches(shop) == {"try": 0}


def test_diff_hides_what_is_computed_from_a_label_that_the_branch_removes(shop: Project) -> None:
    tables = "l2 gold.mail { from silver.sales }\nl2 gold.raw { sql { select upper(email) as loud from drop.sales } }"
    shop.declare(PIPELINE.replace(" @pii", "") + tables)
    shop.run("--branch=try")
    shown = shop.succeed("diff", "--data", "--branch=try")
    assert ("gold.raw" in shown, "gold.mail" in shown, "p1@" in shown.lower()) == (True, True, False)
    shop.declare(PIPELINE)
    shop.succeed("diff", "--data", "--branch=try")
    assert branches(shop) == {"try": 2}


def test_a_disabled_table_stays_productions(shop: Project) -> None:
    shop.edit("* 1", "* 10")
    shop.edit("  refresh =", "  enabled = false\n  refresh =")
    assert sorted(actions(shop, "--branch=try")) == ["gold.people", "silver.sales"]


def test_retention_keeps_the_extracts_that_a_branch_merges(project: Project) -> None:
    stream = "stream drop.s -> bronze { path = 's.csv', format csv, load full, retain = 1d, columns { id: int64 } }\n"
    project.declare(stream + "l1 silver.s { from drop.s }")
    for number in (1, 2):
        project.write("in/s.csv", f"id\n{number}\n")
        project.run(day(number))
    project.edit("from drop.s", "from drop.s\n merge by id\n")
    project.run("--branch=try")
    project.edit("\n merge by id\n", "")
    project.succeed("maintain")
    project.edit("from drop.s", "from drop.s\n merge by id\n")
    project.run("--branch=try", "--rebuild")
    assert rows(project, "select id from silver.s order by id", "--branch=try") == [(1,), (2,)]
