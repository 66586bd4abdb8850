"""Joins and merges whose inputs are sorted, in batches so small that their keys span several."""

from contextlib import closing

from differential.driver import Driver, Mode
from project import Project

TIMES = "with t as (select value as id, to_timestamp(nullif(value % 7, 0)) as at from generate_series(1, 40))"
KEYS = ["{}.at", "cast({}.at as time)", "{}.at - to_timestamp(0)"]


def test_exists_by_sorting_takes_keys_of_time(project: Project) -> None:
    modes = [Mode(False), Mode(True, 1, 5, sort_joins=True), Mode(True, 3, 5, sort_joins=True)]
    with closing(Driver(project.folder)) as driver:
        for key in KEYS:
            for operator in ["=", "is not distinct from"]:
                test = f"exists (select 1 from t b where {key.format('a')} {operator} {key.format('b')} and b.id > 34)"
                for condition in [test, f"not {test}", f"id = 1 or {test}"]:
                    expected, *others = driver.run(f"{TIMES} select id from t a where {condition}", modes)
                    assert all("rows" in result for result in others), (condition, others)
                    assert [sorted(result["rows"]) for result in others] == [sorted(expected["rows"])] * 2, condition


def test_a_merge_of_hundreds_of_sorts_ends(project: Project) -> None:
    parts = " union all ".join(["select value as v from generate_series(1, 12)"] * 520)
    sql = f"select max(r) as m from (select row_number() over (order by v) as r from ({parts}))"
    with closing(Driver(project.folder)) as driver:
        assert driver.run(sql, [Mode(True, 2, 1)])[0]["rows"] == [[12 * 520]]
