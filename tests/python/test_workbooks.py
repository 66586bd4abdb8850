"""`.xls`, `.xlsb` and `.ods` workbooks read as `.xlsx` ones do."""

from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from project import Project
from test_avro_and_arrow import survives_changed_bytes
from test_excel import edited
from test_formats import declare
from workbooks import DivisionByZero, Sheet, ods, xls, xlsb

WRITERS = {"xls": xls, "xlsb": xlsb, "ods": ods}
SHEETS = [
    Sheet("Old", [["region", "id"], ["x", 9]], is_hidden=True),
    Sheet("Cover", [["Read me"]]),
    Sheet(
        "Orders",
        [
            [],
            [None, "Orders in May"],
            [None, "Region", "Id", "Total", "Paid", "Day", "At", "Took"],
            [None, "Nörd", 1, 3 * 1.1, True, datetime(2024, 5, 1), datetime(2024, 5, 1, 9, 30), timedelta(hours=30)],
            [None, None, 2, 5, False],
            [],
            [None, "South", 3, DivisionByZero(), True],
        ],
        merges=[(1, 1, 1, 4), (3, 4, 1, 1)],
    ),
]
COLUMNS = "region: string, id: int8, total: decimal(4, 1)?, paid: bool, day: date?, at: timestamp?, took: string?"


@pytest.mark.parametrize("format", WRITERS)
def test_sheets_titles_dates_merges_and_errors(project: Project, format: str) -> None:
    project.write(f"in/t.{format}", WRITERS[format](SHEETS))
    declare(project, f"t.{format}", format, COLUMNS)
    assert "read the sheet 'Orders', which has the header, and skipped 2 rows" in str(project.run())
    assert project.rows("select * from silver.t order by id") == [
        ("Nörd", 1, Decimal("3.3"), True, "2024-05-01", "2024-05-01T09:30:00", "30:00:00"),
        ("Nörd", 2, Decimal("5.0"), False, None, None, None),
    ]
    assert project.rows("select line, reason like '%#DIV/0!%' from elt.rejects") == [(7, True)]

    inferred = project.succeed("infer", f"in/t.{format}")
    assert f"format {format} {{ sheet = 'Old'" in inferred


def test_one_stream_reads_every_kind(project: Project) -> None:
    for number, write in enumerate(WRITERS.values()):
        project.write(f"in/{number}.xls", write([Sheet("t", [["id"], [number]])]))
    declare(project, "*", "excel", "id: int8")
    assert project.column("select id from drop.t order by id") == [0, 1, 2]


def test_repeated_cells_and_formulas_in_ods(project: Project) -> None:
    def read(cells: str, repeats: int) -> None:
        row = f'<table:table-row table:number-rows-repeated="{repeats}">{cells}</table:table-row></table:table>'
        project.write("in/t.ods", edited(ods([Sheet("t", [["a", "b"]])]), "content.xml", "</table:table>", row))

    seven = '<table:table-cell office:value-type="float" office:value="7" table:number-columns-repeated="{}"/>'
    declare(project, "t.ods", "ods", "a: int8, b: int8?")
    read(seven.format(2), 3)
    assert project.rows("select * from drop.t") == [(7, 7)] * 3
    read(seven.format(1) + '<table:table-cell table:formula="of:=1+1"/>', 1)
    project.run()
    assert "no saved result" in project.column("select reason from elt.rejects")[0]
    read(seven.format(9_000), 9_000)
    assert "more than 20 million cells" in project.fail("query", "select * from drop.t")


def test_an_ods_cell_without_a_type_is_text(project: Project) -> None:
    note = "<office:annotation><text:p>note</text:p></office:annotation>"
    contents = [
        ("<text:p>7</text:p>", f'{note} <text:p>a<text:s text:c="2"/>&amp;</text:p> <text:p>&#233;</text:p>'),
        ("<text:p><text:span>8</text:span></text:p>", note),
    ]
    cell, row = "<table:table-cell>{}</table:table-cell>", "<table:table-row>{}</table:table-row>"
    rows = "".join(row.format("".join(map(cell.format, cells))) for cells in contents)
    book = edited(ods([Sheet("t", [["a", "b"]])]), "content.xml", "</table:table>", rows + "</table:table>")
    project.write("in/t.ods", book)
    declare(project, "t.ods", "ods", "a: int8, b: string?")
    assert project.rows("select * from drop.t order by a") == [(7, "a  &\né"), (8, None)]


@pytest.mark.parametrize("format", WRITERS)
def test_a_damaged_workbook_fails_with_its_name(project: Project, format: str) -> None:
    whole = WRITERS[format](SHEETS)
    declare(project, "damaged", format, COLUMNS)
    for content in [b"<html><table></table></html>", whole[: len(whole) // 2]]:
        project.write("in/damaged", content)
        assert "damaged: this cannot be read as a workbook" in project.fail("query", "select * from drop.t")
    survives_changed_bytes(project, whole)
