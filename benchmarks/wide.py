"""How the time of each command grows with the number of columns, over ten rows."""

from functools import partial
from pathlib import Path

from graphs import ZONES, write
from race import Contender, agree, call, race

WIDTHS = [500, 5_000]
TYPES = [("string?", " a "), ("int64?", "1"), ("decimal(12, 2)?", "1.50"), ("date?", "2020-01-01")]
RULES = """
stream till.wide -> bronze {
  path = '*.csv'
  format csv
  load files
  columns { COLUMNS }
}
l1 silver.trimmed {
  from till.wide
  trim
}
l1 silver.merged {
  from till.wide
  merge by id
}
l2 gold.filtered { sql { select * from silver.trimmed where id > 0 } }
l2 gold.joined { sql { select a.*, b.c1 as other from silver.trimmed a join silver.merged b on a.id = b.id } }
"""


def prepare(elt: str, width: int, is_built: bool, folder: Path) -> None:
    columns = {f"c{number}": TYPES[number % len(TYPES)] for number in range(width - 1)}
    declared = ", ".join(["id: int64", *(f"{name}: {kind}" for name, (kind, _) in columns.items())])
    values = ",".join(value for _, value in columns.values())
    rows = "".join(f"{number},{values}\n" for number in range(10))
    write(folder, {"project.elt": ZONES + RULES.replace("COLUMNS", declared)})
    write(folder, {"in/1.csv": f"id,{','.join(columns)}\n{rows}"})
    if is_built:
        call([elt, "run"], folder)


def main(elt: str, scratch: Path) -> None:
    rows: list[str | Path] = ["sql", "select count(*), min(c0), sum(other) from 'lake/curated/joined/*.parquet'"]
    for title, command, is_built in [
        ("Check", "check", False),
        ("Lineage", "lineage", False),
        ("A first run", "run", False),
        ("A run with nothing to do", "run", True),
    ]:
        answer: list[str | Path] = rows if command == "run" else ["graph", elt]
        contenders = [
            Contender(f"{width:,}", [elt, command], partial(prepare, elt, width, is_built), answer) for width in WIDTHS
        ]
        narrow, wide = race(f"{title}, by the number of columns", contenders, scratch)
        if command == "run":
            agree(narrow.answer, wide.answer, "[(10, 'a', 10)]\n")
        print(f"  Ten times the columns take {wide.seconds / narrow.seconds:.1f} times as long.", flush=True)
