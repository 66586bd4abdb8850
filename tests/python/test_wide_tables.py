"""Tables with many columns are planned by other code than narrow ones. It must give the same results."""

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest
from project import ELT, Project

# More than a table needs to count as wide.
PADDING = [f"p{number}" for number in range(110)]
ROWS = ["1,a,10", "2,a,20", "3,b,", "3,c,5"]
VALID = [
    "select * from silver.t",
    "select * exclude (s), upper(s) as s, n + 1 from silver.t where id > 1",
    "select t.*, u.n as other from silver.t t left join silver.t u on u.id = t.id + 1",
    "select * from silver.t join (select id, max(n) as most from silver.t group by id) u using (id)",
    "with a as (select * from silver.t), b as (select a.*, n * 2 as m from a) select b.* from b join a on a.n = b.m",
    "select id, sum(n) over (partition by s) as a, * exclude (id), (select max(n) from silver.t) as m from silver.t",
    "select *, n as m from silver.t qualify row_number() over (partition by id order by m) = 1",
    "select distinct * exclude (id, n) from silver.t",
    "select * from (select * from silver.t order by n, s limit 2) limit 5",
    "select * from silver.t order by s desc, id",
    "select id, n + 1 as m from silver.t order by n + 1 desc, s limit 2",
    "(select id as n, n as id from silver.t) order by n desc, id limit 1",
    "select * from silver.t union select * from silver.t",
    "(select id, s from silver.t) union all by name (select s, n from silver.t)",
    "(select * from silver.t) union all (select * from silver.t where id = 1)",
    "with a as (select id, s from silver.t) select * from a as b(x, y)",
    "with a as (select id from silver.t) select id from silver.t t where exists (select * from a where a.id > t.id)",
    "select * replace (n + 1 as n) from silver.t",
    "select * replace (n + 1 as n) from silver.t order by n desc, s limit 2",
    "select * from silver.t full join (select id + 1 as id, n as m from silver.t) u using (id)",
    "select *, row_number() over (order by id) as place from silver.t",
    "select * from silver.t order by id desc limit 1",
    "select s, sum(n) as n, {totals} count(*) + max(id) as m from silver.t group by s",
    "select {totals} upper(s) as u, id, id + sum(n) as m from silver.t group by all",
    "select upper(s) as u, {totals} length(upper(s)) + sum(n) as m from silver.t group by upper(s)",
    "select sum(n) as m, id, {totals} min(s) as s from silver.t group by 2 having m > 5 and count(*) = 1",
    "select distinct {totals} sum(n) filter (where id > 1), count(distinct s) from silver.t",
    "with a as (select id % 2 as odd, {totals} sum(n) as n from silver.t group by odd) select * from a",
    "select *, unnest([1, 2]) as copy from silver.t",
    "select t.id, l.m from silver.t t, lateral (select u.n + t.n as m from silver.t u where u.id = t.id) l",
]
WRONG = [
    "select id, nothing, s + 1 as a from silver.t",
    "with unused as (select nothing from silver.t) select * from silver.t",
    "with a as (select n from (select id from silver.t)) select id from silver.t where exists (select * from a)",
    "select id from silver.t a join silver.t b on a.id = b.id",
    "select *, id from silver.t",
    "select id, {totals} sum(n) + n as m from silver.t group by id",
    "select {totals} sum(sum(n)) as m from silver.t",
    "select x.* from silver.t",
    "select id, n = null as unknown from silver.t",
]


def project_with(folder: Path, padding: list[str], queries: list[str]) -> Project:
    project = Project(folder)
    columns = "id: int64, s: string, n: int64?" + "".join(f", {name}: int32" for name in padding)
    stream = f"stream drop.t -> bronze {{\n path = '*.csv'\n format csv\n load files\n columns {{ {columns} }}\n}}"
    project.write("input.elt", stream + "\nl1 silver.t {\n from drop.t\n trim\n}")
    totals = "".join(f"max({name}) as {name}, " for name in padding)
    # The narrow queries get spaces instead, so that diagnostics have the same places.
    totals = totals.ljust(sum(len(f"max({name}) as {name}, ") for name in PADDING))
    queries = [query.replace("{totals}", totals) for query in queries]
    project.declare("".join(f"l2 gold.q{number} {{ sql {{ {query} }} }}\n" for number, query in enumerate(queries)))
    lines = [",".join(["id,s,n", *padding]), *(row + ",0" * len(padding) for row in ROWS)]
    project.write("in/1.csv", "\n".join(lines) + "\n")
    return project


def described(project: Project) -> list[object]:
    """Each rule's columns, key and lineage, without the padding."""

    def kept(by_name: dict[str, Any]) -> list[object]:
        return [(name, value) for name, value in by_name.items() if name not in PADDING]

    nodes = [node for node in json.loads(project.call("compile")[0])["nodes"] if node["kind"] == "l2"]
    return [(kept({own["name"]: own for own in node["columns"]}), kept(node["lineage"]["direct"])) for node in nodes]


def test_padding_changes_no_result(tmp_path: Path) -> None:
    results = []
    for name, padding in [("narrow", []), ("wide", PADDING)]:
        project = project_with(tmp_path / name, padding, VALID)
        project.call("run")
        script = ";".join(f"select * from gold.q{number}" for number in range(len(VALID)))
        command = [str(ELT), "query", "--format", "json"]
        rest, rows = subprocess.check_output(command, cwd=project.folder, input=script, text=True), list[Any]()
        while rest := rest.strip():
            result, end = json.JSONDecoder().raw_decode(rest)
            rest, rows = rest[end:], rows + result
        unpadded = sorted(str([item for item in row.items() if item[0] not in PADDING]) for row in rows)
        results.append((unpadded, described(project)))
    assert len(results[0][0]) > 2 * len(VALID)
    assert results[0] == results[1]


def test_padding_changes_no_diagnostic(tmp_path: Path) -> None:
    results = []
    for name, padding in [("narrow", []), ("wide", PADDING)]:
        output, _ = project_with(tmp_path / name, padding, WRONG).call("check", "--format", "json", status=1)
        results.append([(own["line"], own["column"], own["message"]) for own in json.loads(output)["diagnostics"]])
    assert {line for line, _, _ in results[0]} == set(range(1, len(WRONG) + 1))
    assert results[0] == results[1]


def test_the_last_of_many_columns_breaks_a_tie(tmp_path: Path) -> None:
    project = project_with(tmp_path, PADDING, [])
    rows = "select t.*, value % 3 as a, nullif(-value, -3) as b from silver.t t, generate_series(1, 6) where id = 1"
    numbered = "select *, row_number() over (order by id) as place from gold.tied"
    project.declare(f"l2 gold.tied {{ sql {{ {rows} }} }}\nl2 gold.numbered {{ sql {{ {numbered} }} }}")
    project.call("run")
    output, _ = project.call("query", "--format", "json", "select b from gold.numbered order by place")
    assert [row["b"] for row in json.loads(output)] == [-6, None, -4, -1, -5, -2]


@pytest.mark.parametrize("place", ["stream", "query"])
def test_too_many_columns_are_refused(tmp_path: Path, place: str) -> None:
    if place == "stream":
        project = project_with(tmp_path, [f"p{number}" for number in range(20_000)], [])
    else:
        results = ", ".join(f"1 as c{number}" for number in range(20_001))
        project = project_with(tmp_path, [], [f"select {results} from silver.t"])
    [error] = json.loads(project.call("check", "--format", "json", status=1)[0])["diagnostics"]
    assert (error["code"], error["message"]) == ("too-large", "this has more than 20,000 columns")


def test_a_step_for_each_of_too_many_columns_is_refused(tmp_path: Path) -> None:
    project = project_with(tmp_path, [f"p{number}" for number in range(1_500)], [])
    project.declare("l2 gold.texts {\n from silver.t\n cast 'p*' as string\n}")
    [error] = json.loads(project.call("check", "--format", "json", status=1)[0])["diagnostics"]
    assert (error["code"], error["line"]) == ("too-large", 3)
    assert "1501 steps over 1503 columns" in error["message"]
