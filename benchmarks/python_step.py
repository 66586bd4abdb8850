"""Times a rule with a Python step that returns its rows unchanged, and the same rule without it."""

import os
import shutil
import sys
from pathlib import Path

from race import Contender, agree, call, clone_project, race, script

ROWS = int(os.environ.get("PYTHON_STEP_ROWS", "10000000"))
COLUMNS = "id: int64, customer: int32, product: string, total: decimal(9, 2), weight: float64, sold: date"
ORDERS = f"""copy (
  select range as id, (hash(range) % 100000)::int as customer, 'product ' || hash(range, 1) % 5000 as product,
    (hash(range, 2) % 100000 / 100)::decimal(9, 2) as total, hash(range, 3) % 1000000 / 7 as weight,
    date '2020-01-01' + (range % 2000)::int as sold
  from range({ROWS})
) to 'in/orders.parquet'"""
PROJECT = f"""project orders {{ python = '{sys.executable}' }}
zone bronze: raw {{ location = 'lake/raw' }}
zone silver: trusted {{ location = 'lake/trusted' }}
zone gold: curated {{ location = 'lake/curated' }}
source shop: files {{ location = 'in' }}
stream shop.orders -> bronze {{ path = '*.parquet', format parquet, load files, columns {{ {COLUMNS} }} }}
l1 silver.orders {{ from shop.orders }}
"""
SCRIPTS = {
    "no step": None,
    "table": "def transform(table):\n    return table\n",
    "batches": "def transform_batches(batches):\n    yield from batches\n",
}


def main(elt: str, scratch: Path) -> None:
    loaded = scratch / "python-step"
    (loaded / "in").mkdir(parents=True)
    call(script("answers", "sql", ORDERS), loaded)
    (loaded / "orders.elt").write_text(PROJECT)
    call([elt, "run"], loaded)

    def contender(name: str, source: str | None) -> Contender:
        def prepare(folder: Path) -> None:
            clone_project(elt, loaded, folder)
            step = f"python 'same.py' returns {{ {COLUMNS} }}" if source else ""
            (folder / "same.py").write_text(source or "")
            (folder / "same.elt").write_text(f"l2 gold.same {{\nfrom silver.orders\n{step}\n}}\n")

        return Contender(name, [elt, "run", "-s", "gold.same"], prepare, ["rows", "lake/curated/same"])

    plain, table, batches = race(
        f"A Python step over {ROWS:,} rows", [contender(*own) for own in SCRIPTS.items()], scratch
    )
    agree(plain.answer, table.answer, batches.answer)
    print(
        f"  The answers agree. `transform` takes {table.seconds / plain.seconds:.2f} times as long as no step,"
        f" and `transform_batches` {batches.seconds / plain.seconds:.2f} times. The target is at most 2."
    )
    shutil.rmtree(loaded)
