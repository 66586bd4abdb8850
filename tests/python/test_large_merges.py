"""A merge into large row groups, which lose their replaced rows a column at a time."""

import io
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from project import Project

ROWS = 34_000
ONLY_ONCE = "zz in one row"

PIPELINE = """
stream drop.all -> bronze {
  path = '*.parquet'
  format parquet
  load files
  columns {
    id: int64, region: string, few: int32?, many: int64?, once: int64?, price: decimal(9, 2)?, total: decimal(18, 2)?
    wide: decimal(30, 2)?, day: date?, at: timestamptz?, clock: time?, word: string?, text: string?, ratio: float64?
    flag: bool?, tags: list<string?>?
  }
}
l1 silver.all {
  from drop.all
  merge by id
}
l2 gold.words { sql { select word, count(*) as lines, sum(total) as total from silver.all group by word } }
"""


def row(key: int, generator: random.Random) -> dict[str, Any]:
    number = generator.randrange(-(10**6), 10**6)
    values = {
        "few": number % 7,
        "many": number * 10**9,
        "price": Decimal(number % 300) / 100,
        "total": Decimal(number) / 100,
        "wide": Decimal(number * 10**20),
        "day": date(2020, 1, 1) + timedelta(number % 999),
        "at": datetime(2020, 1, 1, tzinfo=UTC) + timedelta(seconds=number),
        "clock": time(number % 24),
        "word": "é" * (number % 5),
        "text": f"text {number}",
        "ratio": number / 8,
        "flag": number > 0,
        "tags": ["tag"] * (number % 3),
    }
    nulled = {name: None if generator.random() < 0.1 else value for name, value in values.items()}
    return {"id": key, "region": "north", "once": None, **nulled}


@pytest.mark.parametrize("for_iceberg", [False, True])
def test_the_other_rows_stay_and_nothing_is_left_of_the_replaced_ones(project: Project, for_iceberg: bool) -> None:
    project.declare(PIPELINE)
    if for_iceberg:
        project.edit("'lake/trusted'", "'lake/trusted', iceberg = true", "project.elt")
        project.edit("merge by id", "merge by id\n  partition by region")
    generator = random.Random(1)
    first = [row(key, generator) for key in range(ROWS)]
    first[5] |= {"word": ONLY_ONCE, "text": ONLY_ONCE, "once": 1}
    schema = pa.Table.from_pylist(first).schema
    expected: dict[int, dict[str, Any]] = {}
    keys = {0, 5, ROWS - 1, ROWS + 1, *generator.sample(range(ROWS), 200)}
    for number, rows in enumerate([first, [row(key, generator) for key in keys]]):
        file = io.BytesIO()
        pq.write_table(pa.Table.from_pylist(rows, schema), file)
        project.write(f"in/{number}.parquet", file.getvalue())
        project.run()
        expected |= {one["id"]: one | {"clock": one["clock"] and one["clock"].isoformat()} for one in rows}

    table = DeltaTable(project.folder / "lake/trusted/all")
    assert table.to_pyarrow_dataset().to_table().sort_by("id").to_pylist() == sorted(
        expected.values(), key=lambda one: one["id"]
    )
    words = "select word, count(*), sum(total) from silver.all group by word order by word"
    assert project.rows("select * from gold.words order by word") == project.rows(words)
    project.succeed("verify")
    for path in table.file_uris():
        stored = pq.ParquetFile(path, read_dictionary=["word"])
        assert all(ONLY_ONCE not in chunk.dictionary.to_pylist() for chunk in stored.read(["word"])["word"].chunks)
        assert ONLY_ONCE not in str(stored.metadata.to_dict())
