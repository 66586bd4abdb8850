"""DuckDB, with the same tables as `elt`."""

from functools import lru_cache
from typing import Any

import duckdb

from .data import ITEMS, NULL, TABLES, generate_files

# The other types have the same names in both.
TYPE_NAMES = {"int32": "integer", "int64": "bigint", "float64": "double"}


class Refused(Exception):
    """An engine does not take the query."""


class Oracle:
    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.connection = self.connect()
        # A query is run once to choose or to shrink it, and then its rows are needed again.
        self.rows = lru_cache(maxsize=1)(self.fetch)

    def connect(self) -> duckdb.DuckDBPyConnection:
        connection = duckdb.connect(config={"threads": 1, "memory_limit": "1GB", "autoinstall_known_extensions": False})
        connection.execute("set default_null_order = 'nulls_last'; set TimeZone = 'UTC'")
        connection.execute("create schema silver; create macro div(a, b) as a // b")
        for name, schema in TABLES.items():
            declared = {column: type.removesuffix("?") for column, type in schema.columns.items()}
            columns = ", ".join(f"{column} {TYPE_NAMES.get(type, type)}" for column, type in declared.items())
            connection.execute(f"create or replace table loaded ({columns})")
            rows = [row for file in generate_files(name, self.seed) for row in file]
            if rows:
                values = (", ".join("null" if value == NULL else f"'{value}'" for value in row) for row in rows)
                connection.execute(f"insert into loaded values ({'), ('.join(values)})")
            items = f", {ITEMS} as items" if schema.has_items else ""
            connection.execute(f"create table silver.{name} as select *{items} from loaded")
        return connection

    def fetch(self, sql: str, optimise: bool = True) -> list[tuple[Any, ...]]:
        try:
            if optimise:
                return self.connection.execute(sql).fetchall()
            self.connection.execute("pragma disable_optimizer")
            try:
                return self.connection.execute(sql).fetchall()
            finally:
                self.connection.execute("pragma enable_optimizer")
        except duckdb.Error as error:
            # These can leave the database unusable.
            if isinstance(error, duckdb.InternalException | duckdb.FatalException):
                self.connection = self.connect()
            raise Refused(str(error)) from error
