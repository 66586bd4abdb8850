"""A labelled value that a parser takes for a key, a tag or a heading is withheld, and the message stays whole."""

import pytest
from project import Project
from test_formats import declare, workbook

VALUE = "QX771"
XML = "xml { records = 'r/x' }"


@pytest.mark.parametrize(
    ("format", "content", "message"),
    [
        (XML, f"<r><x><id>1</id><e>Ann <{VALUE}@x.com></e></x></r>", "its tags do not match"),
        (XML, f"<r><x><id>1</id><e>a&{VALUE};b</e></x></r>", "a name after `&` is not one of XML's own entities"),
        ("json", f'{{"{VALUE}@x.com": {{"id": 1, "e": "a"}}}}', "inside their '***'"),
        ("json", f'{{"{VALUE}@x.com": 1, "total": 1}}', "only '***, total'"),
        ("json", f'[{{"{VALUE}@x.com": 1}}]', "only '***'"),
        ("json { records = 'data' }", f'{{"{VALUE}@x.com": 1}}', "no key `data`, only '***'"),
        ("csv", f"1,{VALUE}\n", "is a header with `id`, `e`, `n`: check `delimiter`"),
        ("csv", f"id,{VALUE},4\n", "has no field `e`, and may be a row of values"),
        ("xlsx", workbook({"t": [[1, VALUE]]}), "the header of 't' has no field `id`, and may be a row of values"),
    ],
    ids=range(9),
)
def test_an_error_withholds_it(project: Project, format: str, content: str | bytes, message: str) -> None:
    project.write("in/t", content)
    declare(project, "t", format, "id: int8?, e: string? @pii, n: int8?")
    error = project.fail("run")
    assert VALUE not in error and message in error
    declare(project, "t", format, "id: int8?, e: string?, n: int8?")
    assert VALUE in project.fail("run")


def test_the_keys_of_a_labelled_struct_are_withheld(project: Project) -> None:
    project.declare("""
        stream drop.s -> bronze {
          path = '*', format jsonl, load files
          columns { contacts: struct { main: string? }? @pii }
        }
        l1 silver.t { from drop.s }""")
    project.write("in/1", '{"contacts": {"main": "a"}}')
    project.run()
    project.write("in/2", f'{{"contacts": {{"{VALUE}": "a"}}}}')
    [note] = project.run()["drop.s"]["notes"]
    assert VALUE not in note and "`contacts.***`" in note and "from 'main' or 'NEW NAME'" in note
    project.edit("load files", "load files, extra_columns = fail")
    error = project.fail("run", "--rebuild", "-s", "silver.t")
    assert VALUE not in error and "`contacts.***`" in error
