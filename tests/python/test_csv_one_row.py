"""A file of one row, which has a field more than its header and ends with a delimiter."""

import pytest
from project import Project
from test_formats import declare


@pytest.mark.parametrize(
    ("row", "values"),
    [
        ("1,Smith, John,", None),
        ("1,Smith,John,", ("Smith", "John")),
        ("1,Smith,,", ("Smith", None)),
        ('1,Smith," John",', ("Smith", " John")),
        ("1, Smith, John,", (" Smith", " John")),
        ("1,pen, 5,", ("pen", " 5")),
    ],
)
def test_only_a_split_text_is_a_reject(project: Project, row: str, values: tuple[str, str | None] | None) -> None:
    project.write("in/t.csv", f"id,a,b\n{row}\n")
    declare(project, "t.csv", "csv", "id: int8, a: string?, b: string?")
    project.run()
    assert project.rows("select a, b from silver.t") == ([values] if values else [])
