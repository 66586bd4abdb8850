"""Rows travel to and from PostgreSQL in its binary format, and a new target gets them without a staging table."""

import random
from decimal import Decimal

import pytest
from project import Project
from servers import Database
from test_publish import ALL, NODE, declare, load

SCALARS = {
    "bool": ["true", "false"],
    "int8": ["-128", "127"],
    "int16": ["-32768", "32767"],
    "int32": ["-2147483648", "2147483647"],
    "int64": ["-9223372036854775808", "9223372036854775807"],
    "float32": ["-0.1", "NaN"],
    "float64": ["5e-324", "-Infinity"],
    "decimal(9, 3)": ["-0.001", "100000.000"],
    "string": ["\\N {é}", "null"],
    "binary": ["é", "x"],
    "date": ["0001-01-01", "9999-12-31"],
    "time": ["00:00:00", "23:59:59.999999"],
    "timestamp": ["1969-12-31 23:59:59.999999", "2000-01-01 00:00:00"],
    "timestamptz": ["0001-01-01 00:00:00Z", "2025-06-01 12:00:00.5+02:00"],
}


def publish_query(project: Project, database: Database, query: str, steps: str = "") -> None:
    declare(project, database)
    project.edit("publish to out 'stock'", "")
    project.write("in/t.csv", "sku,qty\na,1\n")
    project.write("more.elt", f"l2 gold.t {{ sql {{ {query} }}\n {steps}\n publish to out 'stock' }}")


def test_each_type_alone_and_in_a_list(project: Project, postgres: Database) -> None:
    names = [f"c{index}" for index in range(len(SCALARS))]
    columns = ", ".join(f"{name}: {kind}?" for name, kind in zip(names, SCALARS, strict=True))
    lists = "".join(f"derive {name}s = case when sku > 0 then make_array({name}, null) end\n" for name in names)
    declare(project, postgres, f"key sku\n{lists}", f"sku: int32, {columns}")
    rows = [*zip(*SCALARS.values(), strict=True), ["NULL"] * len(names)]
    lines = [f"{number},{','.join(row)}" for number, row in enumerate(rows)]
    # The first rows go to the target, and the later ones through the staging table.
    for sent in (lines, lines + [f"1{line}" for line in lines]):
        load(project, "\n".join(sent), ",".join(["sku", *names]))
    for sku, row in zip((0, 1, 2, 10, 11, 12), rows * 2, strict=True):
        texts = ["null" if value == "NULL" else f"'{value}'" for value in row]
        alone = [f"{name} is not distinct from {text}" for name, text in zip(names, texts, strict=True)]
        listed = [f"{name}s is not distinct from case when sku > 0 then array[{name}, null] end" for name in names]
        tests = postgres.sql(f"select {', '.join(alone + listed)} from stock where sku = {sku}")
        assert tests == [("t",) * 2 * len(names)]


def test_decimals_of_every_length_and_scale(project: Project, postgres: Database) -> None:
    chance, scales = random.Random(1), [0, 1, 2, 3, 4, 5, 18, 37, 38]
    numbers = [0] + [one for size in range(38) for one in (10**size, 1 - 10 ** (size + 1), chance.randrange(10**size))]
    numbers += [2**64 - 1, 2**64]
    rows = [(str(sku), *(f"{Decimal(f'{one}e-{scale}'):f}" for scale in scales)) for sku, one in enumerate(numbers)]
    columns = "sku: int32, " + ", ".join(f"d{scale}: decimal(38, {scale})" for scale in scales)
    declare(project, postgres, columns=columns)
    load(project, "\n".join(map(",".join, rows)), "sku," + ",".join(f"d{scale}" for scale in scales))
    assert postgres.sql("select * from stock order by sku") == rows
    project.write("back.elt", f"external app.stock {{ table = 'stock', columns {{ {columns} }} }}")
    assert project.rows("select * from app.stock order by sku") == [tuple(map(Decimal, row)) for row in rows]


def test_an_empty_list(project: Project, postgres: Database) -> None:
    publish_query(project, postgres, "select array_remove(make_array(qty), qty) as amounts from silver.t")
    project.run()
    assert postgres.sql("select amounts, amounts = '{}' from stock") == [("{}", "t")]


@pytest.mark.parametrize("value", ["make_array(chr(0))", "named_struct('a', chr(0))"])
def test_a_nul_inside_a_value_is_named(project: Project, postgres: Database, value: str) -> None:
    publish_query(project, postgres, f"select sku, {value} as odd from silver.t")
    assert "a value of `odd` holds a NUL character" in project.fail("run")


@pytest.mark.parametrize(("kind", "index"), [("string", "stock_pkey"), ("string?", "elt_key_")])
def test_a_new_target_gets_its_key_and_statistics(project: Project, postgres: Database, kind: str, index: str) -> None:
    declare(project, postgres, columns=f"sku: {kind}, qty: int32")
    project.edit("l1 silver.t", "l2 gold.t")
    project.edit("from drop.t\n  key sku", "sql { select sku, sum(qty) as qty from drop.t group by sku }")
    project.write("in/t.csv", "sku,qty\na,1\nb,2\n")
    assert project.run()["gold.t->out"]["rows"]["inserted"] == 2
    (found,) = postgres.column("select indexdef from pg_indexes where tablename = 'stock'")
    assert index in found and found.endswith("(sku)")
    assert postgres.sql("select reltuples, relallvisible from pg_class where relname = 'stock'") == [("2", "1")]


def test_a_key_that_cannot_be_built_leaves_no_target(project: Project, postgres: Database) -> None:
    declare(project, postgres)
    project.write("in/t.csv", f"sku,qty\n{random.Random(1).randbytes(3000).hex()},1\n")
    assert "index row size" in project.fail("run")
    assert postgres.column("select to_regclass('stock')") == ["NULL"]
    assert load(project, "a,1") == (1, 0, 0) and postgres.sql(ALL) == [("a", "1")]
    assert project.run()[NODE]["state"] == "fresh"


def test_many_rows_are_sent_in_parts_and_read_in_batches(project: Project, pgbouncer: Database) -> None:
    query = (
        "select n, repeat('x', 500) || chr(qty - div(n, 20000)) as pad from silver.t, generate_series(1, 20000) g (n)"
    )
    publish_query(project, pgbouncer, query, "key n")
    # Only the last row is refused, after other parts have been stored.
    assert "a value of `pad` holds a NUL character" in project.fail("run")
    assert pgbouncer.column("select to_regclass('stock')") == ["NULL"]
    project.write("back.elt", "external app.stock { table = 'stock', columns { n: int64, pad: string } }")
    for qty in (70, 80):
        project.write("in/t.csv", f"sku,qty\na,{qty}\n")
        project.run()
        found = project.rows("select count(*), sum(n), sum(ascii(right(pad, 1))) from app.stock")
        assert found == [(20000, 200010000, 20000 * qty - 1)]
    assert pgbouncer.column("select count(*) from pg_prepared_statements") == ["0"]
