"""What the pipelines here do, by other means, and the making of their inputs.

Usage: peers.py FUNCTION ARGUMENT..., in the folder to work in.
Each function imports only its own library, since start-up is timed.
"""

import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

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
CORRECTED_ORDER = f"(o_totalprice + 1)::{DECIMAL} as o_totalprice"
CORRECTED_LINE = f"(l_quantity + 1)::{DECIMAL} as l_quantity, (l_extendedprice + 1)::{DECIMAL} as l_extendedprice"


def typed(path: str) -> str:
    if path.endswith(".jsonl"):
        return f"read_json('{path}', format = 'newline_delimited', columns = {COLUMNS})"
    return f"read_csv('{path}', header = true, auto_detect = false, columns = {COLUMNS})"


def load_with_duckdb(path: str) -> None:
    import duckdb

    raw = shutil.copy(path, ".")
    trimmed = ", ".join(f"trim({name}) as {name}" if kind == "varchar" else name for name, kind in COLUMNS.items())
    duckdb.sql("set preserve_insertion_order = false")
    duckdb.sql(f"copy (select {trimmed} from {typed(raw)}) to 'lineitem.parquet'")
    duckdb.sql("""
        copy (
            select l_returnflag, l_linestatus, count(*) as lines, sum(l_quantity) as quantity,
                   sum(l_extendedprice) as price
            from 'lineitem.parquet' group by all
        ) to 'pricing.parquet'
    """)


def load_with_polars(path: str) -> None:
    import polars as pl

    types: dict[str, pl.DataType] = {
        "bigint": pl.Int64(),
        "integer": pl.Int32(),
        DECIMAL: pl.Decimal(15, 2),
        "varchar": pl.String(),
        "date": pl.Date(),
    }
    rows = pl.scan_csv(shutil.copy(path, "."), schema={name: types[kind] for name, kind in COLUMNS.items()})
    rows.with_columns(pl.col(pl.String).str.strip_chars()).sink_delta("lineitem")
    groups = pl.scan_delta("lineitem").group_by("l_returnflag", "l_linestatus")
    totals = groups.agg(lines=pl.len(), quantity=pl.sum("l_quantity"), price=pl.sum("l_extendedprice"))
    totals.sink_parquet("pricing.parquet")


def merge_with_deltalake(path: str) -> None:
    import pyarrow as pa
    import pyarrow.csv
    from deltalake import DeltaTable

    table = DeltaTable("lineitem")
    options = pyarrow.csv.ConvertOptions(column_types=pa.schema(table.schema().to_arrow()))
    changes = pyarrow.csv.read_csv(shutil.copy(path, "."), convert_options=options)
    same_key = "old.l_orderkey = new.l_orderkey and old.l_linenumber = new.l_linenumber"
    merge = table.merge(changes, same_key, source_alias="new", target_alias="old", streamed_exec=False)
    merge.when_matched_update_all().when_not_matched_insert_all().execute()


def extract_with_connectorx(url: str, split_by: str | None = None) -> None:
    import connectorx
    import pyarrow.parquet

    parts = {"partition_on": split_by, "partition_num": 2} if split_by else {}
    rows = connectorx.read_sql(url, "select * from lineitem", return_type="arrow", **parts)
    pyarrow.parquet.write_table(rows, "lineitem.parquet")


def copy_with_dlt(source: str, target: str, file_format: str) -> None:
    """dlt documents `connectorx` as its fastest backend. It loads CSV files with `copy`, and Parquet through ADBC."""
    os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": str(Path("dlt-data").resolve())}
    # Its files are read again at once, so compressing them would only take time.
    os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"
    import dlt
    from dlt.sources.sql_database import sql_table

    source, target = (url.replace("postgres:", "postgresql:", 1) for url in (source, target))
    reflected = source.replace(":", "+psycopg2:", 1)
    table = sql_table(reflected, "lineitem", backend="connectorx", backend_kwargs={"conn": source})
    pipeline = dlt.pipeline("copy", destination=dlt.destinations.postgres(target), dataset_name="public")
    pipeline.run(table, write_disposition="replace", loader_file_format=file_format)


def queries_in(project: str) -> dict[str, str]:
    return dict(re.findall(r"l2 gold\.(\w+) \{\s*sql \{([^}]*)\}", Path(project).read_text()))


def build_marts_with_duckdb(project: str, files: str, *marts: str) -> None:
    """`files` is JSON, with the list of each table's Parquet files."""
    import duckdb

    duckdb.sql("set enable_progress_bar = false")
    duckdb.sql("set preserve_insertion_order = false")
    duckdb.sql("create schema silver")
    for table, paths in json.loads(files).items():
        duckdb.sql(f"create view silver.{table} as from read_parquet({paths})")
    for mart in marts:
        duckdb.sql(f"copy ({queries_in(project)[mart]}) to '{mart}.parquet'")


def add_and_correct_orders() -> None:
    """1,500 new orders with their lines, and 600 corrected lines among the newest 15,000 orders."""
    import duckdb

    ((last,),) = duckdb.execute("select max(o_orderkey) from 'in/orders.parquet'").fetchall()
    duckdb.sql("create table copied as from 'in/orders.parquet' order by o_orderkey limit 1500")
    duckdb.sql(f"copy (select * replace (o_orderkey + {last} as o_orderkey) from copied) to 'in/orders-2.parquet'")
    # Only a quarter of the keys are in use.
    duckdb.sql(f"""
        copy (
            select * replace (l_orderkey + {last} as l_orderkey) from 'in/lineitem.parquet'
            where l_orderkey in (select o_orderkey from copied)
            union all (
                select * replace ({CORRECTED_LINE}) from 'in/lineitem.parquet'
                where l_orderkey > {last} - 4 * 15000 order by hash({last} - l_orderkey, l_linenumber) limit 600
            )
        ) to 'in/lineitem-2.parquet'
    """)


def correct_half() -> None:
    import duckdb

    for table, key, values in [("orders", "o_orderkey", CORRECTED_ORDER), ("lineitem", "l_orderkey", CORRECTED_LINE)]:
        query = f"select * replace ({values}) from 'in/{table}.parquet' where hash({key}) % 2 = 0"
        duckdb.sql(f"copy ({query}) to 'in/{table}-2.parquet'")


def query_with_duckdb(project: str, *files: str) -> None:
    """Stores the result of each `l2` rule's SQL, and prints the times in the form of a run's report."""
    import duckdb

    duckdb.sql("set enable_progress_bar = false")
    duckdb.sql("create schema silver")
    for file in files:
        duckdb.sql(f"create view silver.{Path(file).stem} as from '{file}'")
    nodes = []
    for rule, query in queries_in(project).items():
        start = time.perf_counter()
        duckdb.sql(f"copy ({query}) to '{rule}.parquet'")
        nodes.append({"name": f"gold.{rule}", "duration_ms": (time.perf_counter() - start) * 1000})
    print(json.dumps({"nodes": nodes}))


def make_delta_table(path: str) -> None:
    import duckdb
    from deltalake import write_deltalake

    rows = duckdb.sql(f"from {typed(path)}")
    assert rows is not None
    write_deltalake("lineitem", rows.to_arrow_reader())


def make_file(path: str, query: str, target: str) -> None:
    """The query reads `path` as `lineitem`."""
    import duckdb

    duckdb.sql(f"create view lineitem as from {typed(path)}")
    duckdb.sql(f"copy ({query}) to '{target}'")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
