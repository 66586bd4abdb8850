"""What format version 1 stored for an API, a stopped rebuild, sinks and PostgreSQL opens whole, and is extended.

`tests/fixtures/README.md` tells how the fixture was made.
"""

import json
import os
import shutil
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pytest
from project import Project
from servers import Database
from standins import Request, serve
from stored_formats import FIXTURES, Tables, assert_unchanged, copy_fixture, either_way, files, tables

FIXTURE = FIXTURES / "format-1-services"
DIGEST = "bb297f02e38db78b19b27d920c2ec30b1a86c7f52a79ad0f79e9eb02ce0a8c13"

NOW, LATER = "--now=2025-01-04T14:00:00Z", "--now=2025-01-05T12:00:00Z"
PAGE_SIZE = 2

Record = dict[str, Any]

ORDERS = [
    (1, "2025-01-01", "paid", 10, "2025-01-01T08:00:00Z"),
    (2, "2025-01-01", "cancelled", 20, "2025-01-01T09:00:00Z"),
    (3, "2025-01-02", "paid", 30, "2025-01-04T07:00:00Z"),
    (4, "2025-01-03", "paid", 40, "2025-01-03T08:00:00Z"),
    (5, "2025-01-04", "paid", 50, "2025-01-04T08:00:00Z"),
    (6, "2025-01-04", "cancelled", 60, "2025-01-04T09:00:00Z"),
]
SAME_REVIEW = (5, "2025-01-03T10:00:00Z", 1)
REVIEWS = [
    (3, "2025-01-01T10:00:00Z", 1),
    (4, "2025-01-04T10:00:00Z", 2),
    *[SAME_REVIEW] * 3,
    (5, "2025-01-03T10:00:00Z", 2),
]
STORED: Tables = {
    "silver.products": [(1, "tea"), (2, "café"), (3, "oat milk")],
    "silver.stock": [(0, 2), (4, 1), (7, 3)],
    "silver.orders": ORDERS,
    "silver.reviews": REVIEWS,
    "gold.daily": [("2025-01-01", 30), ("2025-01-02", 30), ("2025-01-03", 40), ("2025-01-04", 110)],
}
# The edit whose rebuild was stopped leaves out cancelled orders.
REBUILT: Tables = {
    **STORED,
    "gold.daily": [("2025-01-01", 10), ("2025-01-02", 30), ("2025-01-03", 40), ("2025-01-04", 50)],
}
RAW: Tables = {
    "shop.products": [(2, 1, "tea"), (2, 2, "café"), (2, 3, "oat milk")],
    "shop.stock": [(2, 1, 4), (2, 2, 0), (2, 3, 7)],
    # The replies of batch 2 also hold order 4, and the first review of product 2.
    "shop.orders": [
        (1, 1, "paid"),
        (1, 2, "cancelled"),
        (1, 3, "open"),
        (1, 4, "paid"),
        (2, 3, "paid"),
        (2, 5, "paid"),
        (2, 6, "cancelled"),
    ],
    "shop.reviews": [(1, 1, 3), (1, 1, 5), (1, 1, 5), (1, 2, 5), (2, 1, 5), (2, 2, 4)],
}


@dataclass
class Shop:
    """The fixture's API. The same records must give the same bytes as then, or a full load would land them again."""

    products: dict[int, str]
    stock: dict[int, int]
    orders: list[tuple[int, str, str, int, str]]
    reviews: list[tuple[int, str, int]]

    def records(self, request: Request) -> list[Record]:
        def is_in_range(time: str) -> bool:
            return request.query["from"][:19] <= time[:19] < request.query["to"][:19]

        match request.path.split("/")[1:]:
            case ["products"]:
                return [{"id": id_, "name": name} for id_, name in self.products.items()]
            case ["products", product, "stock"]:
                return [{"units": self.stock[int(product)]}]
            case ["products", product, "reviews"]:
                return [
                    {"stars": stars, "written": written}
                    for stars, written, id_ in self.reviews
                    if id_ == int(product) and is_in_range(written)
                ]
            case _:
                return [
                    {"id": id_, "day": day, "status": status, "total": total, "changed": changed}
                    for id_, day, status, total, changed in self.orders
                    if is_in_range(changed)
                ]

    def answer(self, request: Request) -> Record:
        records, start = self.records(request), int(request.query.get("cursor", 0))
        end = start + PAGE_SIZE
        return {"data": records[start:end], "next": end if end < len(records) else None}


@pytest.fixture
def api() -> Shop:
    """As it was at the fixture's last run."""
    return Shop(dict(STORED["silver.products"]), {1: 4, 2: 0, 3: 7}, list(ORDERS), list(REVIEWS))


@pytest.fixture
def stored(project: Project, postgres: Database, api: Shop) -> Iterator[Project]:
    copy_fixture(FIXTURE, project)
    postgres.sql((FIXTURE / "database.sql").read_text())
    with serve(api.answer) as server:
        project.variables |= {"DATABASE_URL": postgres.url, "SHOP_URL": server.url}
        yield project


def replies(project: Project) -> dict[str, bytes]:
    return {name: content for name, content in files(project.folder / "lake/raw").items() if "/_elt/" not in name}


def raw_rows(project: Project) -> Tables:
    columns = {
        "shop.products": "_batch, id, name",
        "shop.stock": "_batch, _each, units",
        "shop.orders": "_batch, id, status",
        "shop.reviews": "_batch, _each, stars",
    }
    return {name: project.rows(f"select {listed} from {name} order by {listed}") for name, listed in columns.items()}


def published_orders(postgres: Database) -> list[tuple[int, ...]]:
    return [tuple(map(int, row)) for row in postgres.sql("select id, total::int from mart.orders order by id")]


def test_the_fixture_is_as_it_was_written() -> None:
    assert_unchanged(FIXTURE, DIGEST)


def test_the_tables_have_their_rows_and_no_staged_slice(stored: Project) -> None:
    assert tables(stored, STORED) == STORED


def test_the_replies_have_their_rows_without_the_repeats(stored: Project) -> None:
    assert raw_rows(stored) == RAW


def test_the_ledger_has_its_rows(stored: Project) -> None:
    kinds = "select kind, status, count(*), count(distinct run_id) from elt.instances group by 1, 2 order by 1, 2"
    assert stored.rows(kinds) == [
        ("ingest", "succeeded", 8, 2),
        ("l1", "succeeded", 8, 2),
        ("l2", "running", 1, 1),
        ("l2", "succeeded", 6, 3),
        ("publish", "succeeded", 4, 2),
    ]
    landed = """select attempt, reload, range_from, range_to, output, rows_read, rows_inserted, rows_unchanged,
        started_at, duration_ms, user_name, host from elt.instances where node = 'shop.reviews' and batch = 2"""
    work = ("2025-01-02T10:00:00Z", None, "lake/raw/shop/reviews", 5, 2, 3)
    assert stored.rows(landed) == [(1, False, *work, "2026-12-31T09:44:01.720733Z", 43, "fixture", "fixture")]


def test_a_run_adds_to_the_ledger_and_closes_the_killed_attempt(stored: Project, postgres: Database) -> None:
    # Only the machine that ran an attempt can tell that its process is gone.
    postgres.sql(f"update elt_instances set host = '{socket.gethostname()}' where status = 'running'")
    before = stored.rows("select * from elt.instances where status <> 'running' order by id")
    [killed] = stored.column("select id from elt.instances where status = 'running'")
    stored.run(NOW)
    # The killed attempt was the last.
    assert stored.rows(f"select * from elt.instances where id < {killed} order by id") == before
    assert stored.column(f"select status from elt.instances where id = {killed}") == ["abandoned"]
    assert stored.column(f"select distinct status from elt.instances where id > {killed}") == ["succeeded"]


def test_what_was_published_is_known(stored: Project) -> None:
    # A receipt knows its file by inode, time and size, and a checkout keeps only the size.
    [receipt] = stored.folder.glob("lake/trusted/_elt/published/products/*.json")
    exported = (stored.folder / "out/products.csv").stat()
    version = f"{exported.st_ino:x}-{exported.st_mtime_ns // 1000:x}-{exported.st_size:x}"
    receipt.write_text(json.dumps({**json.loads(receipt.read_text()), "file_version": version}))
    # Without their rules, which an upgrade may rebuild.
    report = stored.run(NOW, "-s", "*->*")
    assert {name: node["state"] for name, node in report.items()} == {
        "silver.orders->mart": "fresh",
        "silver.products->export": "fresh",
    }


@either_way
def test_a_run_lands_nothing_twice_and_finishes_the_rebuild(
    stored: Project, postgres: Database, source: tuple[str, ...]
) -> None:
    before = replies(stored)
    stored.run(NOW, *source)
    assert replies(stored) == before
    assert raw_rows(stored) == RAW
    assert tables(stored, REBUILT) == REBUILT
    assert published_orders(postgres) == [(1, 10), (2, 20), (3, 30), (4, 40), (5, 50), (6, 60)]
    assert files(stored.folder / "out") == files(FIXTURE / "out")
    assert [node["state"] for node in stored.run(NOW, *source).values()] == ["fresh"] * 11


def test_a_run_fetches_the_old_rows_that_a_value_of_for_each_missed(stored: Project, api: Shop) -> None:
    missed = (2, api.reviews[0][1], 2)
    api.reviews.append(missed)
    stored.run(NOW)
    assert tables(stored, STORED)["silver.reviews"] == sorted([*REVIEWS, missed])


def test_a_reload_lands_nothing_twice(stored: Project) -> None:
    for stream in ("shop.orders", "shop.reviews"):
        stored.succeed("reload", stream, NOW)
    assert raw_rows(stored) == RAW


def test_the_replies_alone_give_the_same_tables(stored: Project, api: Shop) -> None:
    api.orders.clear()
    api.reviews.clear()
    shutil.rmtree(stored.folder / "lake/trusted")
    shutil.rmtree(stored.folder / "lake/curated")
    stored.edit("  publish to mart 'mart.orders'\n", "")
    stored.run(NOW)
    assert tables(stored, REBUILT) == REBUILT


@either_way
@pytest.mark.parametrize("runs_first", [False, True], ids=["at once", "after a run"])
def test_it_is_extended(
    stored: Project, postgres: Database, api: Shop, source: tuple[str, ...], runs_first: bool
) -> None:
    if runs_first:
        stored.run(NOW, *source)
    api.products[4], api.stock[4] = "rice", 9
    # The slice of order 3 is staged. Order 7 is older than the watermark but within the lookback.
    api.orders[2] = (3, "2025-01-02", "paid", 33, "2025-01-05T07:00:00Z")
    api.orders.append((7, "2025-01-03", "open", 70, "2025-01-03T20:00:00Z"))
    new_reviews = [(1, "2025-01-05T10:00:00Z", 4), SAME_REVIEW]
    api.reviews += new_reviews
    stored.run(LATER, *source)

    raw = raw_rows(stored)
    assert raw["shop.orders"][: len(RAW["shop.orders"])] == RAW["shop.orders"]
    assert sorted(row[1:] for row in raw["shop.orders"] if row[0] > 2) == [(3, "paid"), (7, "open")]
    assert sorted(row[1:] for row in raw["shop.reviews"] if row[0] > 2) == [(1, 5), (4, 1)]
    assert tables(stored, STORED) == {
        "silver.products": [*STORED["silver.products"], (4, "rice")],
        "silver.stock": [*STORED["silver.stock"], (9, 4)],
        "silver.orders": api.orders,
        "silver.reviews": sorted(REVIEWS + new_reviews),
        "gold.daily": [("2025-01-01", 10), ("2025-01-02", 33), ("2025-01-03", 110), ("2025-01-04", 50)],
    }
    assert published_orders(postgres) == [(1, 10), (2, 20), (3, 33), (4, 40), (5, 50), (6, 60), (7, 70)]
    assert (stored.folder / "out/products.csv").read_text() == "id,name\n1,tea\n2,café\n3,oat milk\n4,rice\n"
    assert [node["state"] for node in stored.run(LATER, *source).values()] == ["fresh"] * 11


def test_maintain_keeps_the_staged_slices_until_the_rebuild_is_done(stored: Project) -> None:
    daily = stored.folder / "lake/curated/daily"
    lists = list(daily.glob("_elt/staged/*/*.json"))
    staged = lists + [daily / file["path"] for path in lists for file in json.loads(path.read_text())["files"]]
    for path in stored.folder.rglob("*"):
        os.utime(path, (10**9, 10**9))
    stored.succeed("maintain", "--retain=0s")
    assert [path.exists() for path in staged] == [True] * 4
    assert tables(stored, STORED) == STORED
    stored.run(NOW)
    stored.succeed("maintain", "--retain=0s")
    assert not any(path.exists() for path in lists)
    assert tables(stored, REBUILT) == REBUILT
