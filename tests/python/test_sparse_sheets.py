"""Sheets with a value in their last column, far from the others."""

import io

import openpyxl
import pytest
from project import Project
from test_excel import edited
from test_formats import declare
from workbooks import Sheet, ods

LAST_COLUMN = 16_384
# With their empty cells, these rows have more than 20 million.
ROWS: list[tuple[int | str, int | str]] = [("id", "last"), *((id, id * 2) for id in range(1_300)), ("bad", 1)]


def xlsx_file() -> bytes:
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row, (first, last) in enumerate(ROWS, 1):
        book.worksheets[0].cell(row, 1, first)
        book.worksheets[0].cell(row, LAST_COLUMN, last)
    book.save(file)
    return file.getvalue()


def ods_file() -> bytes:
    cell = "<table:table-cell><text:p>{}</text:p></table:table-cell>"
    row = f'<table:table-row>{cell}<table:table-cell table:number-columns-repeated="{LAST_COLUMN - 2}"/>{cell}'
    rows = "".join(row.format(*values) + "</table:table-row>" for values in ROWS)
    return edited(ods([Sheet("t", [[]])]), "content.xml", "</table:table>", rows + "</table:table>")


@pytest.mark.parametrize("format", ["xlsx", "ods"])
def test_cells_keep_their_columns_across_a_gap(project: Project, format: str) -> None:
    project.write(f"in/t.{format}", xlsx_file() if format == "xlsx" else ods_file())
    declare(project, f"t.{format}", format, "id: int64, gap: string? from 9000, last: int64")
    project.run()
    assert project.rows("select count(*), count(gap), sum(last - id * 2) from silver.t") == [(1_300, 0, 0)]
    assert project.column("select record from elt.rejects") == ["bad,…,1"]
