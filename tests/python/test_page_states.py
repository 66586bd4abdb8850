"""The states on the page of `elt docs` agree with `elt run` and `elt status`."""

import json
import re
from typing import Any

import pytest
from project import Project
from servers import Database

PIPELINE = """
source app: sqlite { url = 'app.db' }
source lists: files { location = 'lists' }
sink out: files { location = 'out' }
stream drop.s -> bronze { path = 's.csv', format csv, load full, columns { id: int64 } }
external lists.names { path = 'names.csv', format csv, columns { id: int64 } }
l1 silver.t { from drop.s }
l2 gold.copy {
  from silver.t
  publish to out 'copy.csv'
}
l2 gold.named { sql { select id + 1 as id from lists.names } }
l2 gold.after { from gold.named }
"""


def states(project: Project) -> dict[str, dict[str, Any]]:
    data = re.search(r'id="data"[^>]*>(.*?)</script>', project.succeed("docs"), re.DOTALL)
    assert data
    return {name: node["state"] for name, node in json.loads(data[1])["history"]["nodes"].items() if node["state"]}


def words(project: Project) -> dict[str, str]:
    return {name: state["word"] for name, state in states(project).items()}


GREEN = {
    "drop.s": "Landed",
    "silver.t": "Fresh",
    "gold.copy": "Fresh",
    "gold.copy->out": "Published",
    "gold.named": "Built",
    "gold.after": "Fresh",
}


@pytest.fixture
def built(project: Project) -> Project:
    project.declare(PIPELINE)
    project.write("in/s.csv", "id\n1\n")
    project.write("lists/names.csv", "id\n1\n")
    project.run()
    assert words(project) == GREEN
    return project


def fail_and_recover(project: Project) -> None:
    (project.folder / "in/s.csv").rename(project.folder / "s.csv")
    report = json.loads(project.call("run", "--format=json", status=1)[0])
    blocked = {node["name"] for node in report["nodes"] if node["state"] == "blocked"}
    assert blocked == {"silver.t", "gold.copy", "gold.copy->out"}
    assert words(project) == GREEN | {"drop.s": "Failed"} | dict.fromkeys(blocked, "Blocked")
    assert states(project)["gold.copy->out"]["blockedBy"] == ["drop.s"]

    # With nothing new to land, the run that finds the source again writes no row.
    (project.folder / "s.csv").rename(project.folder / "in/s.csv")
    assert project.run()["drop.s"]["state"] == "fresh"
    assert words(project) == GREEN


def test_a_failure_blocks_what_follows_until_it_recovers(built: Project) -> None:
    fail_and_recover(built)
    fail_and_recover(built)
    built.write("in/s.csv", "id\n2\n")
    assert [node["last_error"] for node in json.loads(built.succeed("status", "--format=json"))["nodes"]] == [None] * 6


def test_a_recovery_with_a_ledger_in_postgresql(built: Project, postgres: Database) -> None:
    built.variables["LEDGER"] = postgres.url
    built.edit("project cases", "project cases { ledger = secret('LEDGER') }", "project.elt")
    built.write("in/s.csv", "id\n2\n")
    built.run("--rebuild")
    fail_and_recover(built)


@pytest.mark.parametrize(
    ("old", "new"),
    [("id + 1", "id + 2"), ("'names.csv'", "'n*.csv'"), ("csv, columns", "csv { delimiter = ';' }, columns")],
)
def test_an_edit_of_a_rule_or_of_its_external_is_stale(built: Project, old: str, new: str) -> None:
    built.edit(old, new)
    status = json.loads(built.succeed("status", "--format=json"))["nodes"]
    assert {node["name"] for node in status if node["state"] == "stale"} == {"gold.named", "gold.after"}
    assert words(built) == GREEN | {"gold.named": "Stale", "gold.after": "Stale"}


def test_a_publish_of_a_stale_table_is_stale(built: Project) -> None:
    built.edit("  from silver.t\n", "  from silver.t\n  filter id > 0\n")
    assert words(built) == GREEN | {"gold.copy": "Stale", "gold.copy->out": "Stale"}


def test_a_rule_that_the_next_run_would_refuse_has_failed(built: Project) -> None:
    built.edit("{ from gold.named }", "{\n from gold.named\n derive n = 1\n snapshot by day\n}")
    built.run()
    built.edit(" derive n = 1\n", "")
    state = states(built)["gold.after"]
    assert state["word"] == "Failed" and "--discard-column n" in state["error"]


def test_a_missing_hash_key_is_a_failure_only_of_a_run(built: Project) -> None:
    built.edit("{ from drop.s }", "{\n from drop.s\n derive code = 'a'\n redact code with hash(secret('KEY'))\n}")
    built.variables["KEY"] = "a key"
    built.run()
    del built.variables["KEY"]
    assert words(built) == GREEN
    built.fail("run")
    assert words(built) == GREEN | {"silver.t": "Failed", "gold.copy": "Blocked", "gold.copy->out": "Blocked"}


def test_an_error_from_before_a_label_is_withheld(built: Project) -> None:
    built.write("in/s.csv", "id\nQX-771\n")
    built.fail("run")
    assert "QX-771" in states(built)["silver.t"]["error"]
    built.edit("load full, columns { id: int64 }", "load full, columns { id: int64 @pii }")
    assert "QX-771" not in built.succeed("docs")
    built.fail("run")
    assert "line 2, column id: the value does not fit int64" in states(built)["silver.t"]["error"]
