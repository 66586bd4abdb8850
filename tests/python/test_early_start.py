"""A rule reads a large file while that still lands. Nothing but the time may show it."""

import json

from project import Project

ROWS = 700
# The check reads the whole file again, so the stream ends long after the rule has started.
PIPELINE = """
stream drop.notes -> bronze {
  path = '*.csv'
  format csv
  load files
  columns { id: int64, day: date, text: string }
  rejects { limit = 1 }
  expect fresh within 2d on day else fail
}
l1 silver.notes {
  from drop.notes
  select id
}
l2 gold.total { sql { select sum(id) as total from silver.notes } }
"""


def with_large_file(project: Project, day: str) -> None:
    project.declare(PIPELINE)
    ids = [*range(ROWS), "none"]
    project.write("in/1.csv", "id,day,text\n" + "".join(f"{number},{day},{'x' * 100_000}\n" for number in ids))


def run(project: Project, status: int = 0) -> dict[str, str]:
    """The state of each node. The rule must have started early."""
    output, log = project.call("run", "-v", "--format", "json", "--memory", "4GiB", status=status)
    assert log.index("silver.notes}: node started") < log.rindex("drop.notes}: node ")
    return {node["name"]: node["state"] for node in json.loads(output)["nodes"]}


def attempts(project: Project) -> list[str]:
    return project.column("select status from elt.instances where node = 'silver.notes' order by id")


def test_the_table_is_that_of_a_rebuild(project: Project) -> None:
    with_large_file(project, "2999-01-01")
    assert set(run(project).values()) == {"succeeded"}
    assert project.column("select total from gold.total") == [sum(range(ROWS))]
    assert attempts(project) == ["succeeded"]
    assert project.column("select count(*) from elt.rejects") == [1]
    assert {node["state"] for node in project.run().values()} == {"fresh"}
    project.succeed("verify")


def test_nothing_stays_if_the_stream_fails(project: Project) -> None:
    with_large_file(project, "2001-01-01")
    assert run(project, status=1) == {"drop.notes": "failed", "silver.notes": "blocked", "gold.total": "blocked"}
    assert attempts(project) == ["abandoned"]
    assert project.column("select count(*) from elt.rejects") == [0]
    assert not list((project.folder / "lake/trusted").rglob("*.parquet"))


def test_a_rule_fails_only_once(project: Project) -> None:
    with_large_file(project, "2999-01-01")
    project.edit("select id", "expect small: id < 600 else fail")
    assert run(project, status=1) == {"drop.notes": "succeeded", "silver.notes": "failed", "gold.total": "blocked"}
    assert attempts(project) == ["failed"]


def test_an_abandoned_attempt_hides_no_earlier_error(project: Project) -> None:
    project.declare(PIPELINE.replace("select id", "expect small: id < 600 else fail"))
    project.write("in/1.csv", "id,day,text\n700,2999-01-01,a\n")
    project.fail("run")
    with_large_file(project, "2001-01-01")
    assert run(project, status=1)["silver.notes"] == "blocked"
    assert attempts(project) == ["failed", "abandoned"]
    assert "small" in project.succeed("status")
