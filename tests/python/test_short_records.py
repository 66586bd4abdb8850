"""A `records` that stops short of the records gives an error with their path, and no rows of nulls."""

import pytest
from project import Project
from test_formats import declare

COLUMNS = "id: int8?, name: string?, city: string?"


@pytest.mark.parametrize(
    ("format", "text", "advice"),
    [
        ("json", '[null, {"item": {"id": 1}}]', "`from 'item.id'`"),
        ("json", '[{"id": 7, "node": {"name": "a", "city": "b"}}]', "`from 'node.name'`"),
        ("json", '[{"a.b": {"c": {"id": 1}}}]', "`from '\"a.b\".c.id'`"),
        ("json", '{"data": {"rows": [{"id": 1}]}}', "`records = 'data.rows'`"),
        ("json { records = 'data' }", '{"data": {"rows": [{"id": 1}]}}', "`records = 'data.rows'`"),
        ("json { records = 'a' }", '{"a": [{"rows": [{"id": 1}]}]}', "inside their 'rows'; declare that as a list"),
        ("jsonl", '{"at": 1, "payload": {"id": 1}}', "`records = 'payload'`"),
        ("jsonl { records = 'a' }", '{"a": {"b": [{"id": 1}]}}', "`records = 'a.b'`"),
        ("jsonl { records = 'a' }", '{"a": [{"b": {"id": 1}}]}', "`from 'b.id'`"),
        ("xml { records = 'a/b' }", "<a><b><row id='1'/></b></a>", "`records = 'a/b/row'`"),
        ("xml { records = 'a' }", "<a><b><c><name>x</name></c></b></a>", "`records = 'a/b/c'`"),
        ("json", '[{"error": "try later"}]', "none of the declared fields, only 'error'"),
    ],
)
def test_the_error_names_the_likely_path(project: Project, format: str, text: str, advice: str) -> None:
    project.write("in/t", text)
    declare(project, "t", format, COLUMNS)
    assert advice in project.fail("run")


@pytest.mark.parametrize(
    ("format", "text", "columns", "ids"),
    [
        ("json", '[{"row": {"id": 5}}, {"id": 1}]', "id: int8?", [None, 1]),
        ("jsonl", '{"id": 1, "owner": {"name": "a"}}', COLUMNS, [1]),
        ("jsonl", "{}", COLUMNS, [None]),
        ("jsonl", '{"other": 1}', "id: int8? optional", [None]),
        ("xml { records = 'a/b' }", "<a><b><row/></b><b id='1'/></a>", COLUMNS, [None, 1]),
    ],
)
def test_sparse_records_are_read(project: Project, format: str, text: str, columns: str, ids: list[int | None]) -> None:
    project.write("in/t", text)
    declare(project, "t", format, columns)
    assert project.column("select id from drop.t") == ids


def test_an_attribute_from_above_does_not_hide_it(project: Project) -> None:
    project.write("in/t", "<a day='1'><b><row id='1'/></b></a>")
    declare(project, "t", "xml { records = 'a/b' }", "id: int8?, day: int8 from '../@day'")
    assert "`records = 'a/b/row'`" in project.fail("run")


@pytest.mark.parametrize(
    ("format", "text", "columns", "path"),
    [
        (
            "json",
            '[{"id": 1, "type": "u", "attributes": {"name": "a", "city": "b"}}]',
            COLUMNS + ", type: string",
            "attributes.",
        ),
        (
            "jsonl",
            '{"id": 1, "type": "u", "attributes": {"name": "a"}}',
            "id: int8, type: string, name: string?",
            "attributes.",
        ),
        ("json", '[{"id": 1, "person": {"name": "a"}}]', "id: int8, name: string?", "person."),
        ("json", '[{"id": 1, "data": {"id": 2, "name": "a", "city": "b"}}]', COLUMNS, "data."),
        ("xml { records = 'a/b' }", "<a><b id='1'><c><name>a</name></c></b></a>", "id: int8, name: string?", "c/"),
    ],
)
def test_a_likely_wrapper_is_refused_with_both_ways_out(
    project: Project, format: str, text: str, columns: str, path: str
) -> None:
    project.write("in/t", text)
    declare(project, "t", format, columns)
    error = project.fail("run")
    assert f"`from '{path}name'`" in error and "`optional`" in error
    declare(project, "t", format, columns.replace("string?", "string? optional"))
    assert project.rows("select id, name from drop.t") == [(1, None)]
    declare(
        project,
        "t",
        format,
        columns.replace("name: string?", f"name: string? from '{path}name'").replace(
            "city: string?", f"city: string? from '{path}city'"
        ),
    )
    assert project.rows("select id, name from drop.t") == [(1, "a")]


@pytest.mark.parametrize(
    "inner",
    [
        '"parent": {"id": 7, "name": "a", "city": "b"}',
        '"parent": {"id": 7, "profile": {"name": "a", "city": "b"}}',
        '"children": [{"id": 7, "name": "a"}, {"id": 8, "city": "b"}]',
    ],
)
def test_another_entity_inside_a_sparse_record_is_no_wrapper(project: Project, inner: str) -> None:
    project.write("in/t", f'[{{"id": 1, {inner}}}]')
    declare(project, "t", "json", COLUMNS)
    assert project.rows("select * from drop.t") == [(1, None, None)]
