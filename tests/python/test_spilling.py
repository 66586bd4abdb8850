"""Queries that are larger than `--memory`, and those that a plain plan would run in quadratic time."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pytest
from differential.driver import Driver, Mode
from project import Project

ROWS = 100_000
TABLE = f"""l2 gold.t {{ sql {{
  select value as id, md5(cast(value as string)) as s, nullif(value % 5, 0) as g from generate_series(1, {ROWS})
}} }}
"""

LARGE: dict[str, tuple[str, tuple[Any, ...]]] = {
    "distinct": ("select count(distinct s) as a, count(distinct id) as b, count(*) as n from gold.t", (ROWS,) * 3),
    "rolled_up": (
        "select max(n) as n, count(*) as k from (select count(distinct s) as n from gold.t group by rollup (g))",
        (ROWS, 6),
    ),
    "not_in": (
        "select count(*) as n from gold.t where s not in (select nullif(s, 'a') from gold.t where id > 10)",
        (10,),
    ),
    "row_not_in": (
        "select count(*) as n from gold.t where (s, g) not in (select nullif(s, 'a'), g from gold.t where id > 10)",
        (10,),
    ),
    "by_hash": ("select count(*) as n from (select md5(s) as h from gold.t order by 1 offset 5)", (ROWS - 5,)),
    "top": ("select count(distinct s) as n from (select s from gold.t order by s limit 90000)", (90_000,)),
    "ranked": (
        "select percentile_disc(0.25) within group (order by id) as a, length(mode(s)) as b from gold.t",
        (ROWS // 4, 32),
    ),
    "whole_partition": (
        "select min(n) as n, count(s) as k from (select s || s || s as s, count(*) over () as n from gold.t)",
        (ROWS, ROWS),
    ),
}


def test_queries_larger_than_memory_finish(project: Project) -> None:
    rules = [f"l2 gold.{name} {{ sql {{ {sql} }} }}\n" for name, (sql, _) in LARGE.items()]
    referring = "l2 gold.referring {\n from gold.t\n expect known: s references gold.t.s else fail\n}"
    project.declare(TABLE + "".join(rules) + referring)
    project.run("-s", "gold.t")
    project.run("--memory", "4MiB")
    for name, (_, expected) in LARGE.items():
        assert project.rows(f"select * from gold.{name}") == [expected], name
    assert project.column("select count(*) from gold.referring") == [ROWS]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("select length(string_agg(s || s || s, ',')) as n from gold.t", "for one group"),
        ("select nth_value(repeat(s, 4), 2) over (order by id {frame}) as x from gold.t", "of a partition"),
    ],
)
def test_what_cannot_spill_is_refused_with_its_cause(project: Project, sql: str, cause: str) -> None:
    sql = sql.format(frame="rows between current row and unbounded following")
    project.declare(f"{TABLE}l2 gold.u {{ sql {{ {sql} }} }}")
    error = project.fail("run", "--memory", "4MiB")
    assert cause in error and "raise `--memory`" in error, error


@pytest.mark.parametrize("memory", ["1GiB", "4MiB"])
def test_a_lookup_among_many_versions_of_one_key(project: Project, memory: str) -> None:
    project.declare("""l2 gold.rates {
      sql { select 1 as id, to_timestamp(value * 2) as since, value as rate from generate_series(1, 50000) }
      filter since is not null
      history by id at since
    }
    l2 gold.sales {
      sql { select 1 as currency, to_timestamp(value) as sold from generate_series(0, 100001) }
      lookup rate from gold.rates on currency = id at sold
    }""")
    project.run("-s", "gold.rates")
    project.run("--memory", memory)
    # The two sales before the first version get that version.
    assert project.rows("select count(rate), sum(rate) from gold.sales") == [(100_002, 2 + 2 * sum(range(50_001)))]


def test_a_running_median_of_many_rows(project: Project) -> None:
    running = "select value, median(value) over (order by value) as m from generate_series(1, 50000)"
    assert project.column(f"select count(*) from ({running}) where m * 2 = value + 1") == [50_000]


SMALL = """with t as (
  select value as id, nullif(value % 4, 0) as g, nullif(value * 7 % 11, 3) as x, nullif(value * 5 % 9, 2) as y,
    cast(nullif(value * 3 % 13, 5) as double) / 4 as f, cast(nullif(value % 6, 1) as decimal(9, 2)) as d,
    md5(cast(nullif(value % 7, 0) as string)) as s
  from generate_series(1, 60)
), nothing as (select * from t where id < 0)
"""

GROUPED = """count(distinct x), count(distinct y) filter (where id > 9), count(distinct s), sum(distinct d),
  avg(distinct f), median(distinct x), count(*), sum(y), median(f) filter (where id > 5), median(d), mode(s),
  quantile_cont(f, 0.3), quantile_disc(s, 0.7), percentile_disc(0.2) within group (order by x desc),
  array_agg(distinct x), string_agg(s, ','), arg_max(x, y)"""

FRAMED = """median(x), median(d), median(distinct f), quantile_cont(f, 0.3), quantile_disc(s, 0.7), mode(y),
  arg_max(s, x), arg_min(x, f), bit_and(x), bit_or(-y), bit_xor(distinct x), sum(distinct x), avg(distinct d),
  sum(distinct f), array_agg(distinct x), string_agg(distinct s, ','), count(x), max(s), first_value(x),
  first_value(x) ignore nulls, last_value(s) ignore nulls, nth_value(y, 3) ignore nulls"""

FRAMES = [
    "rows unbounded preceding",
    "rows between 4 preceding and 2 following",
    "rows between 3 preceding and 2 preceding",
    "range between 2 preceding and current row",
    "rows between unbounded preceding and unbounded following",
    "rows between 1 following and unbounded following",
    "range between 1 preceding and unbounded following",
    "groups between current row and unbounded following",
]

RANGES = [
    "a.x between b.x and b.y",
    "a.g = b.g and a.x > b.x and a.x <= b.x + 2",
    "a.g is not distinct from b.g and (b.x is null or a.x >= b.x) and (b.y is null or a.x < b.y)",
    "a.g = b.g and a.s >= b.s and a.s < 'b' || b.s and a.id <> b.id",
    "a.g = b.g and a.f < b.f",
    "a.x >= b.y + 8",
]


def small_queries() -> Iterator[str]:
    groupings = ["", "group by g", "group by cube (g, y)", "group by grouping sets ((), (), (g))"]
    for table in ["t", "nothing"]:
        yield from (f"select {GROUPED} from {table} {grouping}" for grouping in groupings)
    yield "select g, grouping(g, y), count(distinct x), count(distinct s) from t group by rollup (g, y)"
    calls = FRAMED.replace("\n ", "").replace("), ", ") over w, ").replace("nulls, ", "nulls over w, ") + " over w"
    for frame in FRAMES:
        yield f"select id, {calls} from t window w as (partition by id % 2 order by y {frame})"
    ranks = "ntile(4) over w, ntile(40) over w, percent_rank() over w, cume_dist() over w, sum(x) over ()"
    yield f"select id, {ranks} from t window w as (partition by g order by x desc)"
    for condition in RANGES:
        for kind in ["inner", "left", "right", "full"]:
            yield f"select a.id, b.id as other from t a {kind} join t b on {condition}"
        test = f"exists (select 1 from t b where {condition})"
        yield from (f"select id from t a where {own}" for own in [test, f"not {test}", f"id = 1 or {test}"])
    for fields in ["x, y", "x, f, g", "id, x", "x, y, g, d, s"]:
        for rows in ["id > 50", "id > 40 and b.g = a.g", "id < 0"]:
            yield f"select id, ({fields}) in (select {fields} from t b where {rows}) as found from t a"
    yield "select a.id, b.id as other from t a cross join t b where a.g in (select g from t) order by 2, 1 limit 70"


def test_rewritten_queries_keep_their_rows(project: Project) -> None:
    modes = [Mode(False), Mode(True, 2, 5), Mode(True, 1, 8192, sort_joins=True), Mode(True, 3, 5, sort_joins=True)]
    with closing(Driver(project.folder)) as driver:
        for sql in small_queries():
            results = driver.run(SMALL + sql, modes)
            assert all("rows" in result for result in results), (sql, [result.get("failed") for result in results])
            expected, *others = (sorted(map(repr, result["rows"])) for result in results)
            assert others == [expected] * 3, sql
