"""Avro files from fastavro and Polars, and Arrow files from PyArrow and Polars."""

import io
import json
import random
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import fastavro
import polars
import pyarrow as pa
import pytest
from project import Project
from test_formats import ALL_COLUMNS, ALL_TYPES, declare, stored

ID = uuid.UUID("12345678-1234-5678-1234-567812345678")
NOON = datetime(2024, 2, 29, 12, 0, 0, 123000)


def avro(types: dict[str, Any], rows: list[dict[str, Any]], codec: str = "null") -> bytes:
    fields = [{"name": name, "type": of} for name, of in types.items()]
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "shop.Row", "fields": fields}, rows, codec=codec)
    return file.getvalue()


def arrow(table: pa.Table, kind: str = "stream", compression: str | None = None) -> bytes:
    file, new = io.BytesIO(), pa.ipc.new_stream if kind == "stream" else pa.ipc.new_file
    with new(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return file.getvalue()


def logical(of: str, meaning: str, **more: object) -> dict[str, object]:
    return {"type": of, "logicalType": meaning, **more}


def inferred_rows(project: Project, name: str, content: bytes) -> list[dict[str, Any]]:
    project.write(f"in/{name}", content)
    project.declare(project.succeed("infer", f"in/{name}") + "l1 silver.t { from drop.t }")
    return stored(project)


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_codecs(project: Project, codec: str) -> None:
    rows = [{"id": number, "pad": "x" * 30} for number in range(50_000 if codec == "null" else 2_000)]
    project.write("in/t.avro", avro({"pad": "string", "id": "long"}, [*rows, {"id": 2**40, "pad": ""}], codec))
    declare(project, "t.avro", "avro", "id: int32")
    project.run()
    assert project.rows("select count(*), sum(id) from silver.t") == [(len(rows), sum(range(len(rows))))]
    assert project.column("select line from elt.rejects") == [len(rows) + 1]


def test_avro_types_are_inferred_and_read(project: Project) -> None:
    place = {"type": "record", "name": "Place", "fields": [{"name": "city", "type": "string"}]}
    same: dict[str, tuple[Any, Any]] = {
        "flag": ("boolean", True),
        "small": ("int", -(2**31)),
        "large": ("long", -(2**63)),
        "single": ("float", 0.5),
        "wide": ("double", 0.1),
        "text": ("string", "Zoë"),
        "raw": ("bytes", b"\xff\0"),
        "hash": ({"type": "fixed", "name": "Hash", "size": 2}, b"ab"),
        "suit": ({"type": "enum", "name": "Suit", "symbols": ["A", "B"]}, "B"),
        "amount": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-12.34")),
        "price": (logical("fixed", "decimal", name="Price", size=16, precision=38, scale=9), Decimal("1.5")),
        "day": (logical("int", "date"), date(1, 1, 1)),
        "millis": (logical("long", "timestamp-millis"), NOON.replace(tzinfo=UTC)),
        "micros": (logical("long", "timestamp-micros"), NOON.replace(tzinfo=UTC)),
        "local": (logical("long", "local-timestamp-micros"), NOON),
        "unknown": (logical("long", "shoe-size"), 44),
        "home": (place, {"city": "Oslo"}),
        "visits": ({"type": "array", "items": ["null", "Place"]}, [{"city": "Rome"}, None]),
    }
    types = {name: ["null", of] for name, (of, _) in same.items()}
    rows = [{name: value for name, (_, value) in same.items()}, dict.fromkeys(same)]
    assert inferred_rows(project, "t.avro", avro(types, rows)) == rows


def test_avro_types_that_arrow_lacks(project: Project) -> None:
    node = {"type": "record", "name": "Node", "fields": [{"name": "n", "type": "int"}]}
    node["fields"] = [*node["fields"], {"name": "next", "type": ["null", "Node"]}]
    cases: dict[str, tuple[Any, Any, str, Any]] = {
        "clock": (logical("int", "time-millis"), time(1, 2, 3), "time", "01:02:03"),
        "nanos": (logical("long", "local-timestamp-nanos"), 86_400 * 10**9, "date", "1970-01-02"),
        "id": (logical("fixed", "uuid", name="Id", size=16), ID.bytes, "string", str(ID)),
        "huge": (
            logical("bytes", "decimal", precision=76, scale=38),
            Decimal("-1.5"),
            "decimal(3, 1)",
            Decimal("-1.5"),
        ),
        "own": (logical("bytes", "big-decimal"), b"\x02\x7b\x04", "decimal(3, 2)", Decimal("1.23")),
        "span": (logical("fixed", "duration", name="Span", size=12), b"\1\0\0\0" * 3, "int8 from 'span.days'", 1),
        "tags": ({"type": "map", "values": "int"}, {"a": 1}, "list<struct { key: string }>", [{"key": "a"}]),
        "either": (["null", "string", "long"], 7, "int8", 7),
        "other": (["long", "string"], "007", "string", "007"),
        "chain": (
            node,
            {"n": 1, "next": {"n": 2, "next": None}},
            "struct { next: struct { n: int8 } }",
            {"next": {"n": 2}},
        ),
        "shape": (["string", "Node"], {"n": 3, "next": None}, "struct { n: int8 }", {"n": 3}),
    }
    row = {name: case[1] for name, case in cases.items()}
    project.write("in/t.avro", avro({name: case[0] for name, case in cases.items()}, [row]))
    declare(project, "t.avro", "avro", ", ".join(f"{name}: {case[2]}" for name, case in cases.items()), "")
    assert project.rows("select * from drop.t") == [tuple(case[3] for case in cases.values())]


def test_avro_limits(project: Project) -> None:
    def long(number: int) -> bytes:
        fastavro.schemaless_writer(file := io.BytesIO(), "long", number)
        return file.getvalue()

    def record(name: str, *types: object) -> dict[str, object]:
        return {"type": "record", "name": name, "fields": [{"name": f"f{n}", "type": of} for n, of in enumerate(types)]}

    doubling = [record("R0", "null"), *(record(f"R{n + 1}", f"R{n}", f"R{n}") for n in range(60))]
    declare(project, "t.avro", "avro", "v: string? from 1")
    for schema, data, message in [
        (record("R", ["null", "R"]), b"\2" * 99_999, "nested more than 128 deep"),
        ({"type": "array", "items": "null"}, long(2**60), "more than 4 million values"),
        (record("R", *doubling), b"", "more than 100,000 parts"),
    ]:
        text, marker = json.dumps(schema).encode(), b"m" * 16
        header = b"Obj\1\2\x16avro.schema" + long(len(text)) + text + b"\0" + marker
        project.write("in/t.avro", header + long(1) + long(len(data)) + data + marker)
        assert message in project.fail("query", "select * from drop.t")


@pytest.mark.parametrize(("kind", "compression"), [("stream", None), ("stream", "zstd"), ("file", "lz4")])
def test_arrow_reads_back_exactly(project: Project, kind: str, compression: str | None) -> None:
    project.write("in/t", arrow(ALL_TYPES, kind, compression))
    declare(project, "t", "arrow", ALL_COLUMNS, "")
    assert stored(project) == ALL_TYPES.to_pylist()


def test_arrow_layouts_in_a_batch_of_several_pieces(project: Project) -> None:
    numbers = range(9_000)
    texts, lists = [str(number // 7) for number in numbers], [[number, None] for number in numbers]
    same = {
        "large": pa.array(texts, pa.large_string()),
        "view": pa.array(texts, pa.string_view()),
        "coded": pa.array(texts).dictionary_encode(),
        "runs": pa.RunEndEncodedArray.from_arrays([5, 8_500, 9_000], ["a", None, "c"]),
        "lists": pa.array(lists, pa.large_list(pa.int32())),
        "pairs": pa.array(lists, pa.list_(pa.int32(), 2)),
        "views": pa.array(lists, pa.list_view(pa.int32())),
        "inner": pa.array([{"texts": [text]} for text in texts], pa.struct({"texts": pa.list_(pa.large_string())})),
        "cents": pa.array(numbers, pa.int16()).cast(pa.decimal128(19, 2)).cast(pa.decimal64(9, 2)),
        "day": pa.array([date(2024, 1, 2)] * len(numbers), pa.date64()),
    }
    branches = pa.array([number % 2 for number in numbers], pa.int8())
    changed = {
        "tags": pa.array([[("k", number)] for number in numbers], pa.map_(pa.string(), pa.int32())),
        "either": pa.UnionArray.from_sparse(branches, [pa.array(numbers), pa.array(texts)]),
        "id": pa.array([ID.bytes] * len(numbers), pa.uuid()),
    }
    assert inferred_rows(project, "t.arrow", arrow(pa.table(same | changed), "file")) == [
        row | {"tags": [{"key": "k", "value": n}], "either": texts[n] if n % 2 else str(n), "id": str(ID)}
        for n, row in enumerate(pa.table(same).to_pylist())
    ]


@pytest.mark.parametrize("format", ["avro", "feather"])
def test_files_from_polars(project: Project, format: str) -> None:
    frame, file = polars.DataFrame({"id": [1, 2], "name": ["a", None], "tags": [["x"], []]}), io.BytesIO()
    frame.write_avro(file, "snappy") if format == "avro" else frame.write_ipc(file)
    assert inferred_rows(project, f"t.{format}", file.getvalue()) == frame.to_dicts()


@pytest.mark.parametrize("kind", ["avro", "stream", "file"])
def test_a_damaged_file_fails_with_its_name(project: Project, kind: str) -> None:
    rows = [{"id": 1, "tags": ["a", "b"]}] * 20
    if kind == "avro":
        whole = avro({"id": "long", "tags": ["null", {"type": "array", "items": "string"}]}, rows)
    else:
        whole = arrow(pa.Table.from_pylist(rows), kind, "zstd")
    declare(project, "damaged", "avro" if kind == "avro" else "arrow", "id: int64, tags: list<string>")
    for content in [b"id\n1\n", whole[:-20], whole[:-1], whole + whole[:30]]:
        project.write("in/damaged", content)
        assert "damaged: this cannot be read as" in project.fail("query", "select * from drop.t")
    survives_changed_bytes(project, whole)


def survives_changed_bytes(project: Project, whole: bytes) -> None:
    chance = random.Random(7)
    for _ in range(12):
        changed = bytearray(whole)
        changed[chance.randrange(len(whole))] = chance.randrange(256)
        project.write("in/damaged", bytes(changed))
        with project.start("query", "select count(*) from drop.t") as process:
            _, err = process.communicate()
        assert "panicked" not in err and (process.returncode == 0 or (process.returncode == 1 and "damaged" in err)), (
            err
        )
