"""The tables, and their seeded rows as CSV files."""

from dataclasses import dataclass
from random import Random

from project import Project

from .tree import Type

# Few values, in order, so that joins match, ties occur and the literals of a query hit rows.
DOMAINS = {
    Type.INT: ["-1", "0", "1", "2", "3", "4", "5"],
    Type.DECIMAL: ["-1.50", "0.00", "0.25", "1.00", "1.99", "2.00", "10.05"],
    Type.FLOAT: ["-1.5", "0.0", "0.25", "1.0", "2.0", "2.75"],
    Type.DATE: ["2023-12-31", "2024-01-01", "2024-01-02", "2024-02-29", "2024-03-01", "2025-01-01"],
    Type.TIMESTAMP: [
        "2023-12-31 23:59:59.999999",
        "2024-01-01 00:00:00",
        "2024-01-01 10:30:00",
        "2024-02-29 12:00:00.5",
        "2024-03-01 00:00:00",
        "2025-01-01 08:00:00",
    ],
    Type.TEXT: ["", "1", "10", "A", "a", "a%", "ab", "b"],
    Type.BOOL: ["false", "true"],
}

# A name has the same type in every table and query. So the sides of a join share names, and shrinking can put a table
# in the place of a query.
NAMES = {
    Type.INT: ["a", "b", "id"],
    Type.DECIMAL: ["price", "total"],
    Type.FLOAT: ["weight"],
    Type.DATE: ["due"],
    Type.TIMESTAMP: ["seen"],
    Type.TEXT: ["tag"],
    Type.BOOL: ["ok"],
    Type.LIST: ["items"],
    Type.INEXACT: ["mean"],
}
TYPES = {name: type for type, names in NAMES.items() for name in names}

NULL = "NA"
# CSV holds no lists. This gives null and empty ones, and ones with nulls and repeats.
ITEMS = "array_slice([a, b, a], 1, b)"


@dataclass(frozen=True)
class Schema:
    columns: dict[str, str]
    rows: int
    files: int
    key: tuple[str, ...] = ()
    has_items: bool = False

    @property
    def names(self) -> list[str]:
        return [*self.columns, "items"] if self.has_items else list(self.columns)


TABLES = {
    "clients": Schema(
        {"id": "int32", "a": "int32?", "b": "int64", "price": "decimal(5, 2)?", "tag": "string?", "ok": "bool?"},
        rows=9,
        files=3,
        key=("id",),
    ),
    "orders": Schema(
        {"id": "int64", "a": "int32?", "b": "int64?", "total": "decimal(20, 2)?", "due": "date", "seen": "timestamp"},
        rows=24,
        files=4,
        key=("id",),
        has_items=True,
    ),
    "parts": Schema(
        {"a": "int32", "b": "int32", "total": "decimal(20, 2)", "weight": "float64?", "tag": "string", "ok": "bool"},
        rows=15,
        files=3,
        key=("a", "b"),
    ),
    "events": Schema(
        {"a": "int64?", "b": "int64?", "weight": "float64", "due": "date?", "seen": "timestamp?", "tag": "string?"},
        rows=16,
        files=4,
        has_items=True,
    ),
    "rates": Schema({"a": "int32?", "price": "decimal(5, 2)", "due": "date?"}, rows=8, files=2),
    "vacant": Schema({"id": "int32", "a": "int32?", "b": "int64", "tag": "string"}, rows=0, files=1, key=("id",)),
}


def generate_files(name: str, seed: int) -> list[list[list[str]]]:
    """The rows of each file of a table."""
    schema, random = TABLES[name], Random(f"{seed} {name}")
    if schema.key == ("id",):
        keys = [{"id": str(number + 1)} for number in range(schema.rows)]
    else:
        pairs = [dict.fromkeys(schema.key, a) | dict.fromkeys(schema.key[1:], b) for a, b in _pairs()]
        keys = [pairs[index] for index in sorted(random.sample(range(len(pairs)), schema.rows))]
    nullable = [column for column, declared in schema.columns.items() if declared.endswith("?")]
    size = schema.rows // schema.files
    files = []
    for number in range(schema.files):
        domains = {column: _file_domain(random, TYPES[column], column in nullable) for column in schema.columns}
        if number == 1:
            domains[random.choice(nullable)] = [NULL]
        rows = [
            [key.get(column) or random.choice(domain) for column, domain in domains.items()]
            for key in keys[number * size : (number + 1) * size]
        ]
        if not schema.key and number == 0:
            rows[1] = rows[0]
        random.shuffle(rows)
        files.append(rows)
    random.shuffle(files)
    return files


def _pairs() -> list[tuple[str, str]]:
    return [(a, b) for a in DOMAINS[Type.INT] for b in DOMAINS[Type.INT][1:5]]


def _file_domain(random: Random, type: Type, nullable: bool) -> list[str]:
    """Part of the type's values, so that files differ in their statistics. A single value is a constant to a scan."""
    domain = DOMAINS[type]
    width = min(len(domain), random.choice([1, 3, 4, 5, 5]))
    start = random.randint(0, len(domain) - width)
    return domain[start : start + width] + ([NULL] if nullable and random.random() < 0.7 else [])


def land(project: Project, seed: int) -> None:
    """Builds the tables in `silver`. Each run appends one file to each."""
    project.write("tables.elt", "".join(_declaration(name, schema) for name, schema in TABLES.items()))
    files = {name: generate_files(name, seed) for name in TABLES}
    for number in range(max(map(len, files.values()))):
        for name, schema in TABLES.items():
            if number < schema.files:
                lines = [list(schema.columns), *files[name][number]]
                project.write(f"in/{name}/{number}.csv", "".join(",".join(line) + "\n" for line in lines))
        project.succeed("run")


def _declaration(name: str, schema: Schema) -> str:
    columns = ", ".join(f"{column}: {declared}" for column, declared in schema.columns.items())
    return f"""
stream drop.{name} -> bronze {{
  path = '{name}/*.csv'
  format csv {{ nulls = ['{NULL}'] }}
  load files
  columns {{ {columns} }}
}}
l1 silver.{name} {{
  from drop.{name}
  {f"derive items = {ITEMS}" if schema.has_items else ""}
  {f"key {', '.join(schema.key)}" if schema.key else ""}
}}
"""
