"""The workloads over generated projects of many nodes."""

import json
import random
import sys
from pathlib import Path

from race import Contender, against_peers, agree, call, clone, clone_project, race

RULES = 2_000
ZONES = """project many
zone bronze: raw { location = 'lake/raw' }
zone silver: trusted { location = 'lake/trusted' }
zone gold: curated { location = 'lake/curated' }
source till: files { location = 'in' }
"""
FEED = """
stream till.sales_NUMBER -> bronze {
  path = 'NUMBER/*.csv'
  format csv
  load files
  columns { id: int64, amount: int64 }
}
l1 silver.sales_NUMBER { from till.sales_NUMBER }
"""
QUERY = """with large as (select id, amount from {} where amount > {})
select large.id, sum(large.amount + other.amount) as amount
from large join {} as other on large.id = other.id
group by large.id
"""
PROFILE = "many: {target: only, outputs: {only: {type: duckdb, path: ':memory:'}}}"


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def many_rules() -> tuple[dict[str, str], dict[str, str]]:
    """The files of the same project for `elt` and for dbt."""
    ours = {"project.elt": ZONES + FEED.replace("NUMBER", "0")}
    theirs = {"dbt_project.yml": "{name: many, profile: many, flags: {send_anonymous_usage_stats: false}}"}
    theirs["profiles.yml"] = PROFILE
    generator = random.Random(1)
    for number in range(RULES):
        own = other = "select id, amount from silver.sales_0"
        if number >= 2:
            first, second = generator.sample(range(number), 2)
            own = QUERY.format(f"gold.rule_{first}", number, f"gold.rule_{second}")
            other = QUERY.format(f"{{{{ ref('rule_{first}') }}}}", number, f"{{{{ ref('rule_{second}') }}}}")
        ours[f"rules/rule_{number}.elt"] = f"l2 gold.rule_{number} {{ sql {{\n{own}}} }}\n"
        theirs[f"models/rule_{number}.sql"] = other
    return ours, theirs


def check(elt: str, scratch: Path) -> None:
    ours, theirs = many_rules()
    dbt, parser = (Path(sys.executable).with_name(name) for name in ["dbt", "dbt-core-experimental-parser"])
    offline = ["--no-send-anonymous-usage-stats", "--no-version-check"]
    contenders = [
        Contender("elt", [elt, "check"], lambda folder: write(folder, ours), ["graph", elt]),
        Contender("dbt parse", [dbt, "parse", "--no-partial-parse"], lambda folder: write(folder, theirs), ["dbt"]),
        Contender("dbt 2 parse", [parser, "parse", *offline], lambda folder: write(folder, theirs), ["dbt"]),
    ]
    against_peers("Check", contenders, scratch)


def idle(elt: str, scratch: Path) -> None:
    folder, hundred = scratch / "idle", range(100)
    write(folder, {"project.elt": ZONES + "".join(FEED.replace("NUMBER", str(number)) for number in hundred)})
    write(
        folder, {f"in/{number}/{file}.csv": f"id,amount\n{file},{number}\n" for number in hundred for file in hundred}
    )
    call([elt, "run"], folder)
    answer: list[str | Path] = ["sql", "select count(*) from 'lake/trusted/*/*.parquet'"]
    contender = Contender("elt", [elt, "run"], lambda copy: clone_project(elt, folder, copy), answer)
    [result] = race("Nothing to do, over 200 nodes and 10,000 files", [contender], scratch)
    agree(result.answer, "[(10000,)]\n")
    clone(folder, scratch / "idle-again")
    nodes = json.loads(call([elt, "run", "--format", "json"], scratch / "idle-again"))["nodes"]
    if [node["state"] for node in nodes] != ["fresh"] * 200:
        sys.exit("the run had something to do")
