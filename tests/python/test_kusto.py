"""`kusto` sources, against a stand-in that answers in the frames of Azure Data Explorer's second REST version."""

import json
import re
import zlib
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import pytest
from project import Project
from standins import Reply, Request, serve

TOO_LARGE = {"error": {"code": "LimitsExceeded", "@message": "E_QUERY_RESULT_SET_TOO_LARGE", "@permanent": True}}


def table(kind: str, columns: dict[str, str], rows: list[Any]) -> dict[str, Any]:
    described = [{"ColumnName": name, "ColumnType": own} for name, own in columns.items()]
    return {"FrameType": "DataTable", "TableKind": kind, "TableName": kind, "Columns": described, "Rows": rows}


def frames(columns: dict[str, str], rows: list[Any], level: int = 4, **ending: object) -> list[Any]:
    return [
        {"FrameType": "DataSetHeader", "IsProgressive": False, "Version": "v2.0"},
        table("QueryProperties", {"Key": "string"}, [["Visualization"]]),
        table("PrimaryResult", columns, rows),
        table("QueryCompletionInformation", {"Level": "int", "StatusCodeName": "string"}, [[level, "E_RUNAWAY_QUERY"]]),
        {"FrameType": "DataSetCompletion", "HasErrors": False, "Cancelled": False, **ending},
    ]


def stream(project: Project, url: str, body: str) -> None:
    project.variables["TOKEN"] = "t0ken"
    project.declare(f"""
source adx: kusto {{ url = '{url}', database = 'logs', auth = bearer(secret('TOKEN')), retry 0 }}
stream adx.t -> bronze {{
  {body}
}}
l1 silver.t {{ from adx.t }}
""")


def test_values(project: Project) -> None:
    kinds = {"id": "long", "ok": "bool", "ratio": "real", "cost": "decimal", "at": "datetime", "bag": "dynamic"}
    rows = [
        [2**63 - 1, True, 0.1, "0.12345678901234567891", "2025-01-01T00:00:00.1234567Z", {"tags": ["a"]}],
        [1, 0, "-Infinity", None, "0001-01-01T00:00:00Z", None],
    ]
    columns = "id: int64, ok: bool, ratio: float64, cost: decimal(38, 20)?, at: timestamptz"
    columns += ", bag: struct { tags: list<string> }?"
    with serve(lambda _: frames(kinds, rows)) as server:
        stream(project, server.url, f"table = 'it''s'\n load full\n columns {{ {columns} }}")
        project.run()
    assert project.rows("select * from silver.t") == [
        (
            2**63 - 1,
            True,
            Decimal("0.1"),
            Decimal("0.12345678901234567891"),
            "2025-01-01T00:00:00.123456Z",
            {"tags": ["a"]},
        ),
        (1, False, "-Infinity", None, "0001-01-01T00:00:00Z", None),
    ]
    (request,) = server.requests
    assert (request.path, request.headers["Authorization"]) == ("/v2/rest/query", "Bearer t0ken")
    assert json.loads(request.body) == {
        "db": "logs",
        "csl": "['it\\'s']",
        "properties": {"Options": {"notruncation": True, "servertimeout": "00:10:00"}},
    }


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (frames({"id": "int"}, [[1], {"OneApiErrors": [TOO_LARGE]}]), "E_QUERY_RESULT_SET_TOO_LARGE"),
        (frames({"id": "int"}, [[1]], HasErrors=True, OneApiErrors=[TOO_LARGE]), "E_QUERY_RESULT_SET_TOO_LARGE"),
        (frames({"id": "int"}, [[1]], Cancelled=True), "cancelled"),
        (frames({"id": "int"}, [[1]], level=2), "E_RUNAWAY_QUERY"),
        (frames({"id": "int"}, [[1]])[:-1], "may not be whole"),
        (json.dumps(frames({"id": "int"}, [[1]])).encode()[:-30], "not a whole array"),
        (frames({"id": "int"}, [[1, 2]]), "does not match"),
        (Reply({"error": {"message": "Syntax error"}}, 400), "Syntax error"),
    ],
)
def test_a_partial_result_lands_nothing(project: Project, reply: object, words: str) -> None:
    with serve(lambda _: reply) as server:
        stream(project, server.url, "query = 'T | take 5'\n load full\n columns { id: int32 }")
        assert words in project.fail("run")
    assert [path for path in (project.folder / "lake").rglob("*") if path.is_file()] == []


def counts(query: str, times: list[str]) -> list[Any]:
    """Answers the query that counts rows by their time."""
    epoch = datetime.fromtimestamp(0, UTC)
    numbers = [(datetime.fromisoformat(time) - epoch) // timedelta(microseconds=1) for time in times]
    for sign, bound in re.findall(r"and n (>=|<) (\d+)", query):
        numbers = [number for number in numbers if (number >= int(bound)) == (sign == ">=")]
    [(modulus, width)] = re.findall(r"sum\(n % (\d+)\).* by bucket = n / (\d+)", query)
    groups: dict[int, list[int]] = {}
    for number in numbers:
        groups.setdefault(number // int(width), []).append(number)
    rows = [[len(own), sum(one % int(modulus) for one in own), min(own), max(own)] for own in groups.values()]
    return frames(dict.fromkeys(["row_count", "value_sum", "least_value", "greatest_value"], "long"), rows)


def test_a_watermark_in_windows(project: Project) -> None:
    rows = [[1, "2025-01-01T00:00:00.0000001Z"], [2, "2025-03-01T00:00:00.0000002Z"]]

    def answer(request: Request) -> object:
        query, found = json.loads(request.body)["csl"], rows
        for sign, bound in re.findall(r"\['at'\] (>=|<) datetime\((.*?)Z\)", query):
            found = [row for row in found if (str(row[1]) >= bound) == (sign == ">=")]
        if "row_count" in query:
            return counts(query, [str(row[1]) for row in rows])
        if "summarize" in query:
            return frames({"at": "datetime"}, [[min((str(row[1]) for row in found), default=None)]])
        return frames({"id": "int", "at": "datetime"}, found)

    with serve(answer) as server:
        stream(
            project,
            server.url,
            "table = 'T'\n load watermark at { window = 1d }\n columns { id: int32, at: timestamp }",
        )
        assert project.run()["adx.t"]["batches"] == 2
        rows += [[3, "2025-03-01T00:00:00.0000002Z"], [4, "2025-03-01T00:00:00.0000001Z"]]
        project.run()
        rows.append([5, "2025-02-01T00:00:00.0000000Z"])
        project.run()
        assert project.run()["adx.t"]["state"] == "fresh"
    assert project.column("select id from silver.t order by id") == [1, 2, 3, 4, 5]


def test_a_watermark_that_was_renamed(project: Project) -> None:
    with serve(lambda _: frames({"new": "long"}, [[1]])) as server:
        stream(
            project,
            server.url,
            "table = 'T'\n load watermark id { lookback = 1 }\n columns { id: int64 from 'old' or 'new' }",
        )
        project.run()
        project.run()
    assert "where column_ifexists('old', column_ifexists('new', long(null))) >= 0" in server.requests[-1].body


@pytest.mark.parametrize(("is_permanent", "requests"), [(False, 2), (True, 1)])
def test_a_520_is_tried_again_unless_it_is_permanent(project: Project, is_permanent: bool, requests: int) -> None:
    with serve(lambda _: Reply({"error": {"code": "Internal", "@permanent": is_permanent}}, 520)) as server:
        stream(project, server.url, "table = 'T'\n load full\n columns { id: int32 }")
        project.edit("retry 0", "retry 1 every 1ms, timeout = 2h")
        assert "answered 520: " in project.fail("run")
    assert len(server.requests) == requests and '"servertimeout":"01:00:00"' in server.requests[0].body


def test_a_compressed_reply_with_the_token_in_a_row(project: Project) -> None:
    packed = zlib.compress(json.dumps(frames({"line": "string"}, [["sent a-l0ng-token"]])).encode())
    with serve(lambda _: Reply(packed, headers={"Content-Encoding": "deflate"})) as server:
        stream(project, server.url, "table = 'T'\n load full\n columns { line: string }")
        project.variables["TOKEN"] = "a-l0ng-token"
        project.run()
    assert project.column("select line from silver.t") == ["sent ***"]
