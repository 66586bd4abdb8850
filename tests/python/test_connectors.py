"""Singer and Airbyte sources, against a connector that prints what each test tells it to."""

import json
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest
from project import Project

Json = dict[str, Any]
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}, "v": {"type": ["null", "string"]}}}
TOKEN = "tok-5e1f77a0"


class Connector:
    """The source `c`, with the streams `a` and `b`."""

    def __init__(self, project: Project, kind: str, key: bool = True, load: str = "state") -> None:
        self.project = project
        project.variables["TOKEN"] = TOKEN
        run = f"['{sys.executable}', '-S', '{Path(__file__).with_name('scripted_connector.py')}']"
        streams = "".join(
            f"stream c.{name} -> bronze {{\n load {load}\n columns {{ id: int64, v: string? }}\n}}\n" for name in "ab"
        )
        settings = f"run = {run}, config = {{ token = secret('TOKEN') }}, retry 0 every 1s"
        project.declare(f"source c: {kind} {{ {settings} }}\n{streams}")
        names, self.streams = ["a", "b", "unused"], list[Json]()
        if kind == "singer":
            self.streams += [{"tap_stream_id": n, "schema": SCHEMA, "key_properties": ["id"] * key} for n in names]
            self.catalog: Json = {"streams": self.streams}
        else:
            common = {"json_schema": SCHEMA, "source_defined_primary_key": [["id"]] * key}
            modes = ["full_refresh", "incremental"]
            self.streams += [{"name": name, "supported_sync_modes": modes, **common} for name in names]
            self.catalog = {"type": "CATALOG", "catalog": {"streams": self.streams}}

    def prints(self, *lines: Json | str, status: int | str = 0, sleep: int = 0) -> None:
        (self.project.folder.parent / "calls.jsonl").write_text("")
        script = {"catalog": self.catalog, "lines": lines, "exit": status, "sleep": sleep}
        self.project.write("script.json", json.dumps(script))

    def run(self, *lines: Json | str, select: str = "*") -> dict[str, Json]:
        self.prints(*lines)
        return self.project.run("-s", select)

    def fail(self, *lines: Json | str, status: int | str = 0) -> str:
        self.prints(*lines, status=status)
        return self.project.fail("run")

    def calls(self) -> list[Json]:
        return [json.loads(line) for line in (self.project.folder.parent / "calls.jsonl").read_text().splitlines()]

    def states(self) -> list[Any]:
        return [json.loads(call.get("state", "null")) for call in self.calls()]

    def ids(self, stream: str = "a") -> list[int]:
        return self.project.column(f"select id from c.{stream} order by id")


def record(number: int, stream: str = "a", **fields: object) -> Json:
    return {"type": "RECORD", "stream": stream, "record": {"id": number, **fields}}


def state(**value: object) -> Json:
    return {"type": "STATE", "value": value}


def row(number: int, stream: str = "a") -> Json:
    return {"type": "RECORD", "record": {"stream": stream, "data": {"id": number}, "emitted_at": 0}}


def stream_state(stream: str, position: int) -> Json:
    return {"stream_descriptor": {"name": stream}, "stream_state": {"at": position}}


def checkpoint(stream: str, position: int) -> Json:
    return {"type": "STATE", "state": {"type": "STREAM", "stream": stream_state(stream, position)}}


def test_one_process_serves_the_selected_streams_with_their_own_bookmarks(project: Project) -> None:
    tap = Connector(project, "singer")
    tap.run(record(1), record(1, "b"), record(9, "unused"), state(bookmarks={"a": 1, "b": 1}, currently_syncing="b"))
    (call,) = tap.calls()
    entries = json.loads(call["catalog"])["streams"]
    assert [(own["tap_stream_id"], own["metadata"][0]["metadata"]["selected"]) for own in entries] == [
        ("a", True),
        ("b", True),
    ]
    assert (json.loads(call["config"]), call["mode"], "state" in call) == ({"token": TOKEN}, "0o600", False)
    assert not Path(call["path"]).parent.exists()

    tap.run(record(2), state(bookmarks={"a": 2}), select="c.a")
    assert tap.states() == [{"bookmarks": {"a": 1}}]
    tap.run(record(2, "b"), state(bookmarks={"a": 2, "b": 2}))
    assert tap.states() == [{"bookmarks": {"a": 2, "b": 1}}]
    assert (tap.ids("a"), tap.ids("b")) == ([1, 2], [1, 2])


def test_a_kill_between_two_manifests_loses_nothing(project: Project) -> None:
    tap = Connector(project, "singer")
    tap.run(record(1), record(1, "b"), state(last=1))
    tap.run(record(2), record(2, "b"), state(last=2))
    (project.folder / "lake/raw/c/b/_elt/0000000002.json").unlink()
    tap.run(record(2), record(2, "b"), state(last=2))
    # This state belongs to no one stream, so the two cannot share it. The older one goes first.
    assert tap.states() == [{"last": 1}, {"last": 2}]
    assert (tap.ids("a"), tap.ids("b")) == ([1, 2], [1, 2])
    # A stream without new rows keeps up with the state, so they go on sharing a process.
    assert tap.run(record(3), state(last=3))["c.b"]["state"] == "fresh"
    tap.run()
    assert tap.states() == [{"last": 3}]
    project.succeed("verify")


def test_a_full_stream_never_gets_a_state(project: Project) -> None:
    tap = Connector(project, "singer")
    project.edit("c.b -> bronze {\n load state", "c.b -> bronze {\n load full")
    tap.run(record(1), record(1, "b"), state(bookmarks={"a": 1, "b": 1}))
    tap.run(record(5, "b"), state(bookmarks={"a": 1, "b": 5}))
    assert (tap.states(), tap.ids("b")) == ([{"bookmarks": {"a": 1}}], [5])
    assert tap.run(record(5, "b"))["c.b"]["state"] == "fresh"
    tap.fail(record(6, "b"), state(), status=1)
    assert tap.ids("b") == [5]
    tap.run()
    assert tap.ids("b") == []


def test_a_child_stream_keeps_the_bookmark_of_its_parent(project: Project) -> None:
    tap = Connector(project, "singer")
    tap.streams[1]["metadata"] = [{"breadcrumb": [], "metadata": {"parent-tap-stream-id": "a"}}]
    tap.run(record(1), record(1, "b"), state(bookmarks={"a": 1}))
    tap.run(record(2), state(bookmarks={"a": 2}), select="c.a")
    tap.run()
    assert tap.states() == [{"bookmarks": {"a": 1}}, {"bookmarks": {"a": 2}}]


@pytest.mark.parametrize("key", [True, False])
def test_rows_after_the_last_state_land_once(project: Project, key: bool) -> None:
    tap = Connector(project, "singer", key)
    assert "the API is down" in tap.fail(record(1), state(last=1), record(2), status="the API is down")
    assert tap.ids() == [1] * key
    tap.run(*[record(1)] * (not key), record(2), state(last=2), record(3))
    assert tap.ids() == [1, 2, 3]
    assert tap.run(record(3))["c.a"]["state"] == "fresh"
    tap.run(record(3), record(4))
    tap.run(record(3), state(last=3), record(4), record(5))
    tap.run(record(4), record(5), state(last=5))
    assert tap.ids() == [1, 2, 3, 4, 5]


def test_equal_events_all_land_but_a_whole_table_does_not_land_again(project: Project) -> None:
    tap = Connector(project, "singer", key=False)
    tap.run(record(1), record(1, "b"), state(bookmarks={"a": 1, "b": {}}))
    tap.run(record(1), record(1, "b"), record(1, "b"), state(bookmarks={"a": 2, "b": {}}))
    tap.run(record(1), record(1, "b"), record(1, "b"), state(bookmarks={"a": 3, "b": {}}))
    assert (tap.ids("a"), tap.ids("b")) == ([1, 1, 1], [1, 1])


def test_rows_at_the_bookmark_are_left_out_and_changes_land(project: Project) -> None:
    tap = Connector(project, "singer")
    tap.run(record(1, v="x"), record(2, v="x"), state(last=1))
    report = tap.run(record(2, v="x"), record(1, v="y"), record(1, v="x"), state(last=2))
    assert report["c.a"]["rows"]["unchanged"] == 1
    assert project.rows("select id, v from c.a where _batch = 2") == [(1, "y"), (1, "x")]


def test_a_row_may_go_back_to_several_earlier_versions(project: Project) -> None:
    tap = Connector(project, "singer")
    # The last two runs start with repeats.
    for number, versions in enumerate(["xyz", "xy", "xyw", "wz"]):
        tap.run(*(record(1, v=version) for version in versions), state(last=number))
    assert project.column("select v from c.a order by _batch, v") == list("xyzxywz")


def test_an_event_may_equal_one_that_an_earlier_state_has_covered(project: Project) -> None:
    tap = Connector(project, "singer", key=False)
    tap.run(record(1), state(last=1), record(2))
    tap.run(record(2), state(last=2), record(3))
    tap.run(record(3), record(2), state(last=4))
    assert tap.ids() == [1, 2, 2, 3]


def test_a_key_that_is_not_declared_still_tells_rows_apart(project: Project) -> None:
    tap = Connector(project, "singer")
    project.edit("id: int64, v", "v")
    tap.run(record(1, v="x"), state(last=1))
    tap.run(record(1, v="x"), record(2, v="x"), state(last=2))
    assert project.column("select v from c.a") == ["x", "x"]


def test_reload_and_a_new_cursor_start_afresh(project: Project) -> None:
    tap = Connector(project, "singer")
    tap.run(record(1), record(3), state(bookmarks={"a": 3}))
    tap.prints(record(1), record(2), record(3), state(bookmarks={"a": 3}))
    project.succeed("reload", "c.a")
    assert (tap.states(), tap.ids()) == ([None], [1, 2, 3])
    project.edit("load state", "load state { cursor = 'id' }")
    tap.run(record(3), state(bookmarks={"a": 3}))
    assert (tap.states(), tap.ids()) == ([None], [1, 2, 3])
    project.succeed("discard", "c.a", "2")
    tap.run(record(2), record(4), state(bookmarks={"a": 4}))
    assert tap.ids() == [1, 3, 4]
    project.succeed("reload", "c.a", "--discarded")
    assert tap.ids() == [1, 2, 3, 4]


def test_numbers_keep_their_digits_and_secrets_are_not_stored(project: Project) -> None:
    tap = Connector(project, "singer")
    project.edit("v: string?", "v: decimal(38, 18)?, f: float64?, t: string?")
    exact = "12345678901234567890.123456789012345678"
    data = f'{{"id": 9007199254740993, "v": {exact}, "f": NaN, "t": "key={TOKEN}"}}'
    value = f'{{"at":{exact},"url":"/next?key={TOKEN}"}}'
    lines = [f'{{"type": "RECORD", "stream": "a", "record": {data}}}', f'{{"type": "STATE", "value": {value}}}']
    tap.run("INFO starting", "{'a': 1}", "", "[1]", {"type": "METRIC"}, *lines)
    found = project.rows("select id, cast(v as varchar), isnan(f), t from c.a")
    assert found == [(9007199254740993, exact, True, "key=***")]
    tap.run()
    assert json.loads(tap.calls()[0]["state"], parse_float=Decimal) == json.loads(value, parse_float=Decimal)
    assert not project.holds(TOKEN)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('progress{"type": "RECORD", "stream": "a", "record": {"id": 2}}', "line 3 of the connector's output"),
        ({"type": "RECORD", "stream": "a", "record": [2]}, "not a valid message"),
        ({"type": "BATCH", "stream": "a", "manifest": []}, "batch_config"),
    ],
)
def test_a_message_that_cannot_land_fails_the_stream(project: Project, line: Json | str, message: str) -> None:
    tap = Connector(project, "singer")
    assert message in tap.fail(record(1), state(last=1), line, state(last=2))
    tap.run()
    assert (tap.ids(), tap.states()) == ([1], [{"last": 1}])


def test_an_unknown_stream_fails_alone(project: Project) -> None:
    tap = Connector(project, "singer")
    tap.streams[1]["tap_stream_id"] = "public-b"
    assert "did you mean `table = 'public-b'`?" in tap.fail(record(1))
    assert tap.ids() == [1]


def test_a_timeout_keeps_the_rows_that_a_state_covers(project: Project) -> None:
    tap = Connector(project, "singer")
    project.edit("retry 0", "timeout = 2s, retry 0")
    tap.prints(record(1), state(last=1), record(2), sleep=600)
    assert "`timeout` of 2s" in project.fail("run")
    assert tap.ids() == [1]


def test_an_error_is_withheld_if_any_stream_has_a_label(project: Project) -> None:
    tap = Connector(project, "singer")
    project.write("more.elt", "stream c.unused -> bronze { load full, columns { v: string @pii } }")
    shown = tap.fail(status="cannot parse ann@example.com")
    assert "exit code 1" in shown
    assert "ann@" not in shown


def test_overlapping_runs_land_each_row_once(project: Project) -> None:
    tap = Connector(project, "singer")
    tap.prints(record(1), record(2), record(1, "b"), state(last=2))
    project.race(3)
    assert (tap.ids("a"), tap.ids("b")) == ([1, 2], [1])


def test_airbyte_states_of_streams_cover_only_their_own_rows(project: Project) -> None:
    source = Connector(project, "airbyte")
    log = {"type": "LOG", "log": {"level": "FATAL", "message": "out of quota"}}
    assert "out of quota" in source.fail(row(1), row(1, "b"), checkpoint("a", 1), log, status=1)
    assert (source.ids("a"), source.ids("b")) == ([1], [])
    source.run(row(1, "b"), checkpoint("b", 1))
    assert source.states() == [[checkpoint("a", 1)["state"]]]
    entries = json.loads(source.calls()[0]["catalog"])["streams"]
    assert [(own["stream"]["name"], own["sync_mode"]) for own in entries] == [(name, "incremental") for name in "ab"]
    source.run()
    assert source.states() == [[checkpoint(name, 1)["state"] for name in "ab"]]


def test_airbyte_global_and_legacy_states_come_back_as_they_were(project: Project) -> None:
    source = Connector(project, "airbyte")
    whole = {"shared_state": {"lsn": 7}, "stream_states": [stream_state(name, 1) for name in "ab"]}
    source.run(row(1), {"type": "STATE", "state": {"type": "GLOBAL", "global": whole}})
    source.run(row(2), {"type": "STATE", "state": {"data": {"a": {"at": 2}, "b": {"at": 1}}}})
    assert source.states() == [[{"type": "GLOBAL", "global": whole}]]
    source.run()
    assert source.states() == [{"a": {"at": 2}, "b": {"at": 1}}]


def test_airbyte_full_refresh_is_never_resumed(project: Project) -> None:
    source = Connector(project, "airbyte", key=False)
    source.streams[0]["supported_sync_modes"] = ["full_refresh"]
    source.run(row(1), checkpoint("a", 1))
    source.run(row(1), row(2), checkpoint("a", 2))
    assert (source.states(), source.ids()) == ([None], [1, 2])


def test_an_error_that_airbyte_reports_fails_its_stream_whatever_the_exit_code(project: Project) -> None:
    source = Connector(project, "airbyte", load="full")
    error = {"message": f"{TOKEN} may not read it", "stream_descriptor": {"name": "b"}}
    shown = source.fail(row(1), row(1, "b"), {"type": "TRACE", "trace": {"type": "ERROR", "error": error}})
    assert "*** may not read it" in shown
    assert (source.ids("a"), (project.folder / "lake/raw/c/b/_elt").exists()) == ([1], False)


def test_infer_prints_streams_that_compile(project: Project) -> None:
    tap = Connector(project, "singer")
    fields = {
        "id": {"type": "integer"},
        "Unit price": {"type": "number", "multipleOf": 0.01},
        "a.b": {"anyOf": [{"type": "string", "format": "date-time"}, {"type": "null"}]},
        "_file": {"type": ["string", "integer"]},
        "tags": {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "boolean"}}}},
    }
    tap.streams[2] |= {"tap_stream_id": "shop-Line Items", "schema": {"properties": fields}, "replication_key": "id"}
    data = {"Unit price": 1.25, "a.b": "2025-03-01T10:00:00Z", "_file": 7, "tags": [{"n": True}]}
    tap.prints(record(1, "shop-Line Items", **data))
    text = project.succeed("infer", "c", "shop*")
    assert "load state" in text
    assert "key id" in text
    project.write("inferred.elt", text)
    project.run()
    found = project.rows("select unit_price, year(a_b), file, tags from c.shop_line_items")
    assert found == [(Decimal("1.25"), 2025, "7", [{"n": True}])]
