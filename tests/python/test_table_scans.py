"""Queries over tables with several row groups, whose scans test conditions and the keys of joins."""

import duckdb
import pytest
from project import Project

Loaded = tuple[Project, duckdb.DuckDBPyConnection]

# `facts` has two row groups. `shop` and `colour` get dictionaries, and `item` and `note` have too many values for one.
TABLES = {
    "facts": (
        """id: int64, item: int64?, shop: int32?, colour: string?, price: decimal(12, 2), huge: decimal(30, 2)
        note: string?, day: date, ok: bool""",
        """select i as id, nullif(i * 7919 % 30011, 5) as item, nullif(i % 41, 40)::int as shop,
            ['red', 'green', '', 'a long name of a colour', null][i % 5 + 1] as colour,
            (i % 20000 - 900)::decimal(10, 0) * 0.01 as price, (i::hugeint << i % 60)::decimal(30, 2) as huge,
            case when i % 9 > 0 then 'né ' || md5(i::text) end as note, date '2024-01-01' + (i // 500)::int as day,
            i % 3 = 0 as ok
        from range(140000) t(i)""",
    ),
    "items": (
        "id: int64, maker: int32, code: string",
        "select i as id, (i % 100)::int as maker, 'né ' || md5((i * 3)::text) as code from range(3000) t(i)",
    ),
    "shops": (
        "id: int32, open: int32?, far: int64",
        """select i::int as id, nullif(i % 7, 0)::int as open, (i - 9) * (1::bigint << (i % 3 * 20)) as far
        from range(30) t(i)""",
    ),
}
JOINED = (
    "silver.facts f, silver.items i, silver.shops s where f.item = i.id and f.shop = s.id and maker = 3 and open = 1"
)
QUERIES = [
    "select count(*), sum(price) from silver.facts where colour <> 'red' and shop < 9 and day < date '2024-10-01'",
    "select count(*), min(note) from silver.facts where (colour is null or shop is null) and item > id and ok",
    "select count(*), count(*) filter (where note like 'né %0%00%f') from silver.facts where note not like '%ab%c%'",
    "select sum(price * (1 - price)), sum(huge * 3 - price) from silver.facts where id >= 131000",
    f"select colour, count(*), sum(price) from {JOINED} group by all",
    "select count(*), sum(f.id) from silver.facts f join silver.items on note = code",
    "select count(*), sum(f.id) from silver.facts f join silver.shops on f.id = far",
    "select count(*) from silver.facts join silver.shops s on shop is not distinct from open where s.id < 3",
    "select count(*), count(f.id) from silver.items i left join silver.facts f on item = i.id and shop = 1",
    """select count(*), count(item) from silver.shops s
        join (select i.id, item from silver.items i left join silver.facts on item = i.id)
        on item is not distinct from far""",
    """select count(*) from silver.items i
        where not exists (select 1 from silver.facts where item = i.id and shop = maker)""",
    "select sum(n) from silver.shops s join (select shop, count(*) as n from silver.facts group by 1) on shop = s.id",
    "select count(*), sum(n * n) from (select sum(id % 7) as n from silver.facts group by id - id % 2, day)",
    "select count(*), max(n) from (select count(*) as n from silver.facts group by id - id % 2, colour, ok, huge)",
    """select count(*), max(n)
        from (select sum(id) as n from silver.facts group by nullif(day, date '2024-09-01'), shop)""",
]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory: pytest.TempPathFactory) -> Loaded:
    project, oracle = Project(tmp_path_factory.mktemp("scans")), duckdb.connect()
    (project.folder / "in").mkdir()
    oracle.sql("create schema silver")
    for name, (columns, rows) in TABLES.items():
        oracle.sql(f"create table silver.{name} as {rows}")
        oracle.sql(f"copy silver.{name} to '{project.folder}/in/{name}.parquet'")
        stream = f"stream drop.{name} -> bronze {{ path = '{name}.parquet'\n format parquet\n load full\n"
        project.write(
            f"{name}.elt", f"{stream} columns {{ {columns} }} }}\nl1 silver.{name} {{ from drop.{name}\n key id }}"
        )
    project.run()
    return project, oracle


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_rows_equal_those_of_duckdb(loaded: Loaded, query: str) -> None:
    project, oracle = loaded
    assert sorted(project.rows(query), key=str) == sorted(oracle.sql(query).fetchall(), key=str)


def test_rules_that_share_decoded_columns(loaded: Loaded) -> None:
    project, oracle = loaded
    query = """select sum(f.id) as ids, sum(price) as total
        from silver.facts f join silver.items i using (id) where maker = {}"""
    project.declare("\n".join(f"l2 gold.m{maker} {{ sql {{ {query.format(maker)} }} }}" for maker in range(6)))
    project.run()
    found = project.rows(" union all ".join(f"select * from gold.m{maker}" for maker in range(6)))
    assert sorted(found) == sorted(oracle.sql(query.format(maker)).fetchall()[0] for maker in range(6))


def test_a_scan_gets_the_keys_of_its_joins(loaded: Loaded) -> None:
    plan = loaded[0].succeed("query", f"explain select count(*) from {JOINED}")
    assert "join_key=item" in plan and "join_key=shop" in plan


def test_a_join_hides_no_error_of_its_input(loaded: Loaded) -> None:
    shares = "select shop, div(100, shop - 35) as share from silver.facts"
    assert "zero" in loaded[0].fail("query", f"select sum(share) from ({shares}) join silver.shops on shop = id")
    # The subquery has no key in common with `items`, which the join holds in memory.
    inner = f"select share, i.id from ({shares}) join silver.items i on shop = maker"
    outer = "select far from silver.shops where far < 0"
    assert "zero" in loaded[0].fail("query", f"select sum(share) from ({inner}) where id in ({outer})")
    assert "zero" in loaded[0].fail("query", f"select sum(share) from ({inner}) join ({outer}) on id = far")
