"""Python's deltalake and Polars read elt's tables, and get the values that were loaded."""

import hashlib
import json
import math
import os
import shutil
import subprocess
import tempfile
import time
import unittest
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
from deltalake import DeltaTable, QueryBuilder
from pyarrow.dataset import field

ELT = Path(os.environ["ELT"]).resolve()
REPOSITORY = Path(__file__).resolve().parents[2]

PIPELINE = """
zone bronze: raw { location = 'raw' }
zone silver: trusted { location = 'trusted' }
source drop: files { location = 'in' }
stream drop.all -> bronze {
  path = '*.csv'
  format csv
  load files
  columns {
    id: int64, flag: bool?, tiny: int8?, small: int16?, medium: int32?, single: float32?, ratio: float64?
    money: decimal(38, 10)?, name: string?, bytes: binary?, day: date?, wall: timestamp?, instant: timestamptz?
  }
}
l1 silver.all { from drop.all }
"""
HEADER = "id,flag,tiny,small,medium,single,ratio,money,name,bytes,day,wall,instant\n"
MONEY = Decimal("1234567890123456789012345678.0123456789")
LONG_NAME = "é" * 100
FULL = {
    "id": 2**63 - 1,
    "flag": True,
    "tiny": -128,
    "small": 32767,
    "medium": -7,
    "single": 0.5,
    "ratio": math.inf,
    "money": MONEY,
    "name": LONG_NAME,
    "bytes": b"ab",
    "day": date(9999, 12, 31),
    "wall": datetime(1, 1, 1, 0, 0, 0, 1),
    "instant": datetime(2024, 3, 31, 0, 30, 0, 999999, UTC),
}


class OtherReaders(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def elt(self, *arguments: str) -> str:
        return subprocess.run([ELT, *arguments], cwd=self.root, check=True, capture_output=True, text=True).stdout

    def load(self, name: str, rows: str) -> DeltaTable:
        (self.root / "in").mkdir(exist_ok=True)
        (self.root / "in" / name).write_text(HEADER + rows, encoding="utf-8")
        if not (self.root / "main.elt").exists():
            (self.root / "main.elt").write_text(PIPELINE)
        self.elt("run")
        return DeltaTable(self.root / "trusted/all")

    def load_every_type(self) -> DeltaTable:
        times = "9999-12-31,0001-01-01 00:00:00.000001,2024-03-31T02:30:00.999999+02:00"
        self.load("1.csv", f"{FULL['id']},yes,-128,32767,-7,0.5,inf,{MONEY},{LONG_NAME},ab,{times}\n")
        return self.load("2.csv", "1,,,,,,,,,,,,\n2,,,,,,NaN,,,,,,\n3,,,,,,1,,,,,,\n")

    def load_ids(self, *ids: int) -> DeltaTable:
        return self.load(f"{ids[0]:03}.csv", "".join(f"{number},,,,,,,,,,,,\n" for number in ids))

    def ids(self, table: str = "all", version: int | None = None) -> list[int]:
        return sorted(pl.read_delta(str(self.root / "trusted" / table), version=version)["id"])

    def actions(self, command: str) -> dict[str, str]:
        return {node["name"]: node["action"] for node in json.loads(self.elt(command, "--format=json"))["nodes"]}

    def make_old(self, days: int) -> None:
        then = time.time() - days * 86_400
        for path in (self.root / "trusted").rglob("*"):
            os.utime(path, (then, then))

    def test_every_type_arrives_exactly(self) -> None:
        table = self.load_every_type()
        by_deltalake: list[dict[str, Any]] = table.to_pyarrow_dataset().to_table().sort_by("id").to_pylist()
        for rows in by_deltalake, pl.read_delta(table).sort("id").to_dicts():
            self.assertEqual(rows[0], dict.fromkeys(FULL) | {"id": 1})
            self.assertTrue(math.isnan(rows[1]["ratio"]))
            self.assertEqual(rows[3], FULL)

    def test_statistics_hide_no_row(self) -> None:
        table = self.load_every_type()
        for name, value in FULL.items():
            with self.subTest(name):
                self.assertEqual(table.to_pyarrow_dataset().count_rows(field(name) == value), 1)
                self.assertEqual(pl.scan_delta(table).filter(pl.col(name) == value).collect().height, 1)
        above = QueryBuilder().register("t", table).execute("select id from t where ratio > 5").read_all()
        self.assertEqual(above.num_rows, 2, "NaN and infinity")

    def test_a_rebuild_with_other_columns_replaces_the_table(self) -> None:
        (self.root / "main.elt").write_text(PIPELINE.replace("drop.all }", "drop.all\n select id, day }"))
        self.assertEqual(self.load("1.csv", "1,,,,,,,,,,,,\n").protocol().min_reader_version, 1)
        (self.root / "main.elt").write_text(PIPELINE.replace("drop.all }", "drop.all\n select wall, id }"))
        table = self.load("2.csv", "2,,,,,,,,,,,2024-01-01,\n")
        expected = [{"wall": None, "id": 1}, {"wall": datetime(2024, 1, 1), "id": 2}]
        self.assertEqual(table.to_pyarrow_dataset().to_table().sort_by("id").to_pylist(), expected)
        table.load_as_version(0)
        self.assertEqual(table.to_pyarrow_dataset().to_table().to_pylist(), [{"id": 1, "day": None}])

    def test_compaction_by_another_engine_makes_nothing_stale(self) -> None:
        self.load_every_type().optimize.compact()
        self.assertIn("2 up to date", self.elt("run"))
        self.assertEqual(self.load("3.csv", "4,,,,,,,,,,,,\n").to_pyarrow_dataset().to_table().num_rows, 5)
        self.assertEqual(self.elt("query", "select count(*) as n from silver.all", "--format", "csv"), "n\n5\n")

    def test_maintain_keeps_every_value(self) -> None:
        self.load_every_type()
        self.elt("maintain", "--retain", "0s")
        table = DeltaTable(self.root / "trusted/all")
        self.assertEqual(list(map(Path, table.file_uris())), list(self.root.resolve().glob("trusted/all/*.parquet")))
        self.assertEqual(len(table.file_uris()), 1)
        self.assertEqual(pl.read_delta(table).sort("id").to_dicts()[3], FULL)
        for name, value in FULL.items():
            with self.subTest(name):
                self.assertEqual(table.to_pyarrow_dataset().count_rows(field(name) == value), 1)

    def test_maintain_removes_only_what_is_old_and_unneeded(self) -> None:
        first = Path(self.load_ids(1).file_uris()[0])
        self.load_ids(2)
        orphan, notes = (Path(shutil.copy(first, first.with_name(name))) for name in ("orphan.parquet", "notes.txt"))
        self.make_old(days=6)
        self.elt("maintain")
        self.assertEqual((self.ids(version=0), orphan.exists()), ([1], True))
        self.make_old(days=31)
        self.elt("maintain")
        self.assertEqual((first.exists(), orphan.exists(), notes.exists()), (False, False, True))
        self.assertEqual([path.stem[-2:] for path in first.parent.glob("_delta_log/*.json")], ["02"])
        self.assertEqual(set(self.actions("status").values()), {"skip"})
        self.load_ids(3)
        self.assertEqual(self.ids(), [1, 2, 3])

    def test_a_reader_rebuilds_once_the_rows_that_it_lacks_are_vacuumed(self) -> None:
        (self.root / "main.elt").write_text(PIPELINE + "l1 silver.copy { from silver.all }")
        self.load_ids(1)
        (self.root / "in/002.csv").write_text(HEADER + "2,,,,,,,,,,,,\n")
        self.elt("run", "-s", "+silver.all")
        self.elt("maintain", "--retain", "0s")
        self.assertEqual(self.actions("run")["silver.copy"], "rebuild")
        self.assertEqual(self.ids("copy"), [1, 2])

    def test_a_run_mends_a_table_that_another_engine_restored(self) -> None:
        (self.root / "main.elt").write_text(PIPELINE + "l1 silver.copy { from silver.all }")
        self.load_ids(1)
        self.load_ids(2).restore(0)
        self.assertEqual(self.actions("status")["silver.all"], "append")
        self.load_ids(3)
        self.assertEqual((self.ids(), self.ids("copy")), ([1, 2, 3], [1, 2, 3]))

    def test_a_full_vacuum_by_another_engine_leaves_the_deleted_keys(self) -> None:
        steps = "drop.all\n merge by id latest tiny { delete_when = flag } }"
        (self.root / "main.elt").write_text(PIPELINE.replace("drop.all }", steps))
        self.load("1.csv", "1,no,1,,,,,,,,,,\n2,no,1,,,,,,,,,,\n")
        table = self.load("2.csv", "1,yes,3,,,,,,,,,,\n")
        self.assertTrue(table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True))
        self.load("3.csv", "1,no,2,,,,,,,,,,\n")
        self.assertEqual(self.ids(), [2])

    def test_runs_alone_keep_the_files_few(self) -> None:
        files = [len(self.load_ids(number).file_uris()) for number in range(33)]
        self.assertEqual(files[-3:], [31, 1, 2])
        self.assertEqual(self.ids(), list(range(33)))

    def test_a_partitioned_merge_with_lists_and_structs(self) -> None:
        steps = """drop.all
          select id, name, day
          derive parts = named_struct('words', string_to_array(name, ' '), 'id', id)
          merge by id
          partition by name, day
        }"""
        (self.root / "main.elt").write_text(PIPELINE.replace("drop.all }", steps))
        self.load("1.csv", "1,,,,,,,,a/b %41,,2024-01-01,,\n2,,,,,,,,a/b %41,,2024-01-01,,\n")
        table = self.load("2.csv", "2,,,,,,,,,,,,\n")
        expected = [
            {"id": 1, "name": "a/b %41", "day": date(2024, 1, 1), "parts": {"words": ["a/b", "%41"], "id": 1}},
            {"id": 2, "name": None, "day": None, "parts": {"words": None, "id": 2}},
        ]
        self.assertEqual(table.metadata().partition_columns, ["name", "day"])
        self.assertEqual(table.to_pyarrow_dataset().to_table().sort_by("id").to_pylist(), expected)
        self.assertEqual(pl.read_delta(table).sort("id").to_dicts(), expected)

    def test_surrogate_keys_follow_the_documented_encoding(self) -> None:
        steps = "drop.all\n surrogate key from id, name, money, day, flag }"
        (self.root / "main.elt").write_text(PIPELINE.replace("drop.all }", steps))
        table = self.load("1.csv", "-7,,,,,,,10.50,é,,1970-01-03,,\n")
        values = (text.encode() for text in ("-7", "é", "10.5", "2"))
        encoded = b"".join(b"\x01" + len(value).to_bytes(8) + value for value in values) + b"\x00"
        self.assertEqual(pl.read_delta(table)["key"].to_list(), [hashlib.sha256(encoded).hexdigest()[:32]])

    def test_the_shop_has_the_same_figures(self) -> None:
        ignored = shutil.ignore_patterns("lake", ".elt")
        shutil.copytree(REPOSITORY / "pipelines/shop", self.root, ignore=ignored, dirs_exist_ok=True)
        self.elt("run")
        amounts = DeltaTable(self.root / "lake/curated/sales").to_pyarrow_dataset().to_table()["amount"].to_pylist()
        ours = self.elt("query", "select count(*), sum(amount) from gold.sales", "--format", "csv")
        self.assertEqual(ours.splitlines()[1], f"{len(amounts)},{sum(amounts)}")
        self.assertEqual((len(amounts), sum(amounts)), (102, Decimal("10409.10")))
