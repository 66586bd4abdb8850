"""What lineitem.elt does, by other means: copy the file, type and trim it into a table, aggregate the table.

Usage: peers.py duckdb|polars CSV, in an empty folder. Each imports only its own library, since start-up is timed.
"""

import shutil
import sys

DECIMAL = "decimal(15, 2)"
COLUMNS = {
    "l_orderkey": "bigint",
    "l_partkey": "bigint",
    "l_suppkey": "bigint",
    "l_linenumber": "integer",
    "l_quantity": DECIMAL,
    "l_extendedprice": DECIMAL,
    "l_discount": DECIMAL,
    "l_tax": DECIMAL,
    "l_returnflag": "varchar",
    "l_linestatus": "varchar",
    "l_shipdate": "date",
    "l_commitdate": "date",
    "l_receiptdate": "date",
    "l_shipinstruct": "varchar",
    "l_shipmode": "varchar",
    "l_comment": "varchar",
}


def with_duckdb() -> None:
    import duckdb

    trimmed = ", ".join(f"trim({name}) as {name}" if kind == "varchar" else name for name, kind in COLUMNS.items())
    duckdb.sql("set preserve_insertion_order = false")
    duckdb.sql(f"""
        copy (select {trimmed} from read_csv('raw.csv', header = true, auto_detect = false, columns = {COLUMNS}))
        to 'lineitem.parquet'
    """)
    duckdb.sql("""
        copy (
            select l_returnflag, l_linestatus, count(*) as lines, sum(l_quantity) as quantity,
                   sum(l_extendedprice) as price
            from 'lineitem.parquet' group by all
        ) to 'pricing.parquet'
    """)


def with_polars() -> None:
    import polars as pl

    types: dict[str, pl.DataType] = {
        "bigint": pl.Int64(),
        "integer": pl.Int32(),
        DECIMAL: pl.Decimal(15, 2),
        "varchar": pl.String(),
        "date": pl.Date(),
    }
    typed = pl.scan_csv("raw.csv", schema={name: types[kind] for name, kind in COLUMNS.items()})
    typed.with_columns(pl.col(pl.String).str.strip_chars()).sink_delta("lineitem")
    groups = pl.scan_delta("lineitem").group_by("l_returnflag", "l_linestatus")
    totals = groups.agg(lines=pl.len(), quantity=pl.sum("l_quantity"), price=pl.sum("l_extendedprice"))
    totals.sink_parquet("pricing.parquet")


if __name__ == "__main__":
    shutil.copyfile(sys.argv[2], "raw.csv")
    {"duckdb": with_duckdb, "polars": with_polars}[sys.argv[1]]()
