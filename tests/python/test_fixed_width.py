"""Fixed-width files."""

from decimal import Decimal

import pytest
from project import Project
from test_formats import declare

COLUMNS = "id: int32 from 1..4, total: decimal(6, 2)? from 11..17, name: string from 5..10, note: string? from 18..21"


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("windows-1252", "\r\n"), ("utf-16le", "\r")])
def test_positions_count_characters(project: Project, encoding: str, end: str) -> None:
    lines = [
        "Report, with a title that is longer than a record",
        "0001Zoë   0012,50ok  filler",
        "",
        "   2  Ümit   -0,5é",
        "0003Al",
        "0004Bo    N/A    ",
        "0005Cy    001",
        "000xDi    0000,01",
        "0007      0000,01",
        "\x1a",
    ]
    project.write("in/t.txt", end.join(lines).encode(encoding))
    options = f"skip = 1, encoding = '{encoding}', decimal = ',', nulls = ['', 'N/A']"
    declare(project, "t.txt", f"fixed {{ {options} }}", COLUMNS)
    project.run()
    assert project.rows("select * from silver.t order by id") == [
        (1, Decimal("12.50"), "Zoë", "ok"),
        (2, Decimal("-0.50"), "Ümit", "é"),
        (3, None, "Al", None),
        (4, None, "Bo", None),
    ]
    rejects = project.rows("select line, column_name, record from elt.rejects order by line")
    assert rejects == [(7, "total", lines[6]), (8, "id", lines[7]), (9, "name", lines[8])]
    assert "ends at character 13, inside the field 11..17" in project.column("select reason from elt.rejects")[0]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("ab  0012\n\fcd  1234\n\f\n\ufeffef  5678\n", [("ab", 12), ("cd", 1234), ("ef", 5678)]),
        ("ab\0\0" + "\0" * 4 + "\n" + "\0" * 8, [("ab", None)]),
        ("ab  0012" + " " * 8, [("ab", 12)]),
        ("ab  0012a filler\n", [("ab", 12)]),
    ],
)
def test_page_breaks_and_padding(project: Project, content: str, rows: list[tuple[str, int | None]]) -> None:
    project.write("in/t.txt", content)
    declare(project, "t.txt", "fixed", "name: string from 1..4, id: int32? from 5..8")
    assert project.rows("select * from drop.t order by name") == rows


def test_lines_are_counted_across_blocks(project: Project) -> None:
    # The first block of 512 KiB ends between a CR and its LF.
    project.write("in/t.txt", "title!!\r\n" + "".join(f"{number:06}\r\n" for number in range(150_000)) + "x")
    declare(project, "t.txt", "fixed { skip = 1 }", "id: int32 from 1..6, last: int8 from 6")
    project.run()
    assert project.rows("select count(*), sum(id), sum(last) from silver.t") == [(150_000, 11_249_925_000, 675_000)]
    assert project.column("select line from elt.rejects") == [150_002]


def test_what_would_lose_data_is_refused(project: Project) -> None:
    declare(project, "t.txt", "fixed", "id: int32 from 1..4", "extra_columns = fail")
    for content, message in [
        (b"000100020003", "12 characters and no line end"),
        (b"0001" * 2_000 + b"\r\n", "8000 characters and no line end"),
        (b"0001  \n0002 x\n", "the characters after 4"),
        (b"0001\n\xff002\n", "t.txt, line 2: these bytes are not UTF-8"),
    ]:
        project.write("in/t.txt", content)
        assert message in project.fail("query", "select * from drop.t")
