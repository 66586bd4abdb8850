"""Describes what a contender left in the current folder, with no help from it.

Usage: answers.py rows|values|files TABLE... | sql QUERY | sums QUERY TABLE | dbt | graph ELT_BINARY | output COMMAND...
"""

import hashlib
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
from deltalake import DeltaTable

# For a Delta table with no files.
NO_ROWS = "select 1 where false"


def selected(table: str) -> str:
    files = DeltaTable(table).file_uris() if Path(table, "_delta_log").exists() else [table]
    return f"select columns('^[a-z].*') from read_parquet({files}, hive_partitioning = false)" if files else NO_ROWS


def rows(*tables: str) -> object:
    """A count and a checksum of every value, for each Delta table or glob of Parquet files."""
    return [sql(f"select count(*), sum(hash(t)) from ({selected(table)}) t") for table in tables]


def values(*tables: str) -> object:
    """Each table's rows as JSON. Exact numbers become text with no trailing zeros, so their types do not matter."""

    def plain(value: object) -> object:
        if isinstance(value, int | Decimal):
            return format(Decimal(value).normalize(), "f")
        return value if value is None or isinstance(value, float) else str(value)

    found = [duckdb.execute(selected(table)).fetchall() for table in tables]
    return json.dumps([[[plain(value) for value in row] for row in table] for table in found])


def files(*tables: str) -> object:
    """The Parquet files of each Delta table, by its name."""
    return json.dumps({Path(table).name: DeltaTable(table).file_uris() for table in tables})


def sql(query: str) -> object:
    return duckdb.execute(query).fetchall()


def sums(query: str, table: str) -> object:
    """The one row of a query, in which `{}` stands for the table."""
    return " ".join(map(str, duckdb.execute(query.format(f"({selected(table)})")).fetchall()[0]))


def edges(pairs: list[tuple[str, str]]) -> object:
    names = sorted({tuple(name.split(".")[-1] for name in pair) for pair in pairs if "rule_" in pair[0]})
    return len(names), hashlib.sha256(str(names).encode()).hexdigest()


def dbt() -> object:
    parents = json.loads(Path("target/manifest.json").read_text())["parent_map"]
    return edges([(parent, child) for child, own in parents.items() for parent in own])


def graph(elt: str) -> object:
    lineage = json.loads(subprocess.check_output([elt, "lineage", "--format", "json"]))
    return edges([(edge["from"], edge["to"]) for edge in lineage["edges"]])


def output(*command: str) -> object:
    return subprocess.check_output(command, text=True)


if __name__ == "__main__":
    duckdb.execute("set enable_progress_bar = false")
    print(globals()[sys.argv[1]](*sys.argv[2:]))
