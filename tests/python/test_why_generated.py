"""The lines that `elt why` names are enough to rebuild a row, and they are the lines that it calls kept.

Each seed generates some batches. `WHY_SEEDS=1-20` tries more seeds.
"""

import json
import os
import random
from pathlib import Path
from typing import Any

import pytest
from project import Project

FIRST, _, LAST = os.environ.get("WHY_SEEDS", "1").partition("-")
NOW = "2025-01-01T00:00:00Z"

STREAMS = """
stream drop.people -> bronze {
  path = 'people/*.csv'
  format csv
  load files
  columns { id: int64, town: string, age: int32?, changed: int64, gone: bool }
}
stream drop.orders -> bronze {
  path = 'orders/*.csv'
  format csv
  load files
  rejects { limit = 100 }
  columns { id: int64, person: int64?, total: int64, kind: string, day: date }
}
l1 silver.people {
  from drop.people
  merge by id latest changed { delete_when = gone }
}
l1 silver.orders {
  from drop.orders
  filter total > 0
  dedupe by id latest day
}
l1 silver.towns {
  from drop.people
  history by id at changed { track = [town], delete_when = gone }
}
"""

PAIRS = "silver.orders o {} join silver.people p on p.id = o.person"
OWN = "from silver.orders o where o.person = p.id"
QUERIES = {
    "inner_join": f"select p.town, sum(o.total) as total from {PAIRS.format('')} group by p.town",
    "left_join": f"select o.id, p.age from {PAIRS.format('left')}",
    "full_join": f"select o.id, p.id as person, o.total from {PAIRS.format('full')}",
    "self_join": "select a.id, b.id as other from silver.orders a, silver.orders b "
    "where a.person = b.person and a.id < b.id",
    "with_orders": f"select id, town from silver.people p where exists (select 1 {OWN} and o.total > 3)",
    "without_orders": f"select id from silver.people p where not exists (select 1 {OWN} and o.total > 7)",
    "marked": "select id, id in (select person from silver.orders where kind = 'a') as has from silver.people",
    "counted": f"select id, (select count(*) {OWN}) as orders from silver.people p",
    "younger": "select id, (select count(*) from silver.people q where q.age < p.age) as n from silver.people p",
    "above": "select id from silver.orders where total >= (select avg(total) from silver.orders)",
    "united": "select id, 'order' as kind from silver.orders union select id, town from silver.people",
    "shared": "select person as id from silver.orders intersect select id from silver.people",
    "kinds": "select kind, count(distinct person) as people, avg(total / 3.0) as mean from drop.orders group by kind",
    "rolled": "select kind, person, count(*) as n from silver.orders group by rollup (kind, person)",
    "running": "select id, sum(total) over (partition by person order by day, id) as so_far from silver.orders",
    "largest": "select id, total from silver.orders order by total desc limit 3 offset 1",
    "doubled": "select id, unnest([total, total * 2]) as amount from silver.orders",
    "chained": "select total % 2 as odd, count(*) as towns from gold.inner_join group by 1",
}
RULES = {
    "pivoted": "from silver.orders\n pivot sum(total) for kind in ('a' as a, 'b' as b) by day",
    "unpivoted": "from gold.pivoted\n unpivot a, b into kind, total",
    "looked_up": "from silver.orders\n lookup town from silver.towns on person = id at total",
    "daily": "sql { select day, sum(total) as total from silver.orders group by day }\n"
    " slice by day on silver.orders.day",
    "copied": "from silver.people\n snapshot by day",
}
RULES |= {name: f"sql {{ {query} }}" for name, query in QUERIES.items()}
TABLES = ["silver.people", "silver.orders", "silver.towns", *(f"gold.{name}" for name in RULES)]
# A row of the others also depends on rows that have not gone into it, such as the rest of its partition.
FOLLOWED = ["silver.orders", "gold.inner_join", "gold.full_join", "gold.self_join", "gold.with_orders", "gold.daily"]

Files = dict[str, list[str]]


def generate(rng: random.Random) -> Files:
    """The lines of each file, from its header on."""
    files = {}
    for batch in range(3):
        people = [
            f"{rng.randrange(6)},{rng.choice('xyz')},{rng.choice(['', '20', '30', '40'])},"
            f"{rng.randrange(9)},{rng.random() < 0.1}"
            for _ in range(5)
        ]
        orders = [
            f"{rng.randrange(14)},{rng.choice(['', *'01234567'])},{rng.choice(['bad', *'0123456789'])},"
            f"{rng.choice('abc')},2025-01-0{rng.randint(1, 3)}"
            for _ in range(7)
        ]
        files[f"people/{batch}.csv"] = ["id,town,age,changed,gone", *people]
        files[f"orders/{batch}.csv"] = ["id,person,total,kind,day", *orders]
    return files


def declare(project: Project, *tables: str) -> None:
    """Every command compiles the project, so it gets only these tables and their inputs."""
    names = [name for name in RULES if f"gold.{name}" in tables]
    names = [name for name in RULES if name in names or any(f"gold.{name}" in RULES[own] for own in names)]
    project.declare(STREAMS + "".join(f"l2 gold.{name} {{\n {RULES[name]}\n}}\n" for name in names))


def build(folder: Path, files: Files, *tables: str) -> Project:
    project = Project(folder)
    declare(project, *tables)
    for name, lines in files.items():
        project.write(f"in/{name}", "".join(f"{line}\n" for line in lines))
    project.run("--now", NOW, *(f"--select=+{table}" for table in tables))
    return project


def ask(project: Project, node: str, condition: str, *more: str) -> dict[str, Any]:
    answer: dict[str, Any] = json.loads(project.succeed("why", node, "--where", condition, "--format=json", *more))
    assert answer["exact"], answer["notes"]
    return answer


def rows_of(project: Project, table: str) -> list[dict[str, Any]]:
    return list(json.loads(project.succeed("query", f"select * from {table}", "--format=json")))


def condition_for(row: dict[str, Any]) -> str:
    literal = {type(None): "is null", str: "= '{}'"}
    columns = {name: value for name, value in row.items() if not isinstance(value, float)}
    return " and ".join(f"{name} {literal.get(type(value), '= {}').format(value)}" for name, value in columns.items())


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_the_named_lines_rebuild_the_row(seed: int, tmp_path: Path) -> None:
    rng = random.Random(seed)
    files = generate(rng)
    project, traced = build(tmp_path / "all", files, *TABLES), 0
    for table in TABLES:
        declare(project, table)
        rows = rows_of(project, table)
        if not rows:
            continue
        row = rng.choice(rows)
        named = {(source["file"], source["line"]) for source in ask(project, table, condition_for(row))["sources"]}
        assert 0 < len(named) < sum(len(lines) - 1 for lines in files.values()), table
        only = {
            name: [line for number, line in enumerate(lines, 1) if number == 1 or (name, number) in named]
            for name, lines in files.items()
        }
        assert row in rows_of(build(tmp_path / table, only, table), table), (table, sorted(named))
        traced += 1
    assert traced > len(TABLES) // 2

    for table in FOLLOWED:
        declare(project, table)
        sources = ask(project, table, "true")["sources"]
        rows = ask(project, "drop.orders", "id >= 0", "--to", table)["rows"]
        assert len(rows) == 21 and all(row["fate"] for row in rows), table
        kept = [(row["file"], row["line"]) for row in rows if row["fate"] == "kept"]
        assert kept == [(own["file"], own["line"]) for own in sources if own["node"] == "drop.orders"], table
