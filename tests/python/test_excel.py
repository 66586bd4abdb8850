"""Formulas, merged cells and long numbers in workbooks."""

import io
import zipfile
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from project import Project
from test_formats import declare, workbook

SHEET = "xl/worksheets/sheet1.xml"
OPENPYXL_SETTINGS = '<calcPr calcId="124519" fullCalcOnLoad="1"/>'


def edited(content: bytes, part: str, old: str, new: str) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            text = source.read(name).decode().replace(" />", "/>").replace("<v></v>", "<v/>")
            assert name != part or old in text, text
            target.writestr(name, text.replace(old, new, 1) if name == part else text)
    return file.getvalue()


def merged(rows: list[list[Any]], ranges: Sequence[str]) -> bytes:
    cells = "".join(f'<mergeCell ref="{each}"/>' for each in ranges)
    return edited(workbook({"t": rows}), SHEET, "</sheetData>", f"</sheetData><mergeCells>{cells}</mergeCells>")


def read(project: Project, content: bytes, columns: str) -> list[tuple[Any, ...]]:
    project.write("in/t.xlsx", content)
    declare(project, "t.xlsx", "xlsx", columns)
    project.run()
    return project.rows("select * from drop.t")


@pytest.mark.parametrize(
    ("settings", "of_sheet", "is_calculated"),
    [
        (OPENPYXL_SETTINGS, "", False),
        ('<calcPr calcId="124519" calcMode="manual" calcOnSave="0"/>', "", False),
        ('<calcPr calcId="999999" calcCompleted="0"/>', "", False),
        ("", '<sheetCalcPr fullCalcOnLoad="true"/>', False),
        ('<calcPr calcId="191029"/>', "", True),
        ("", "", True),
    ],
)
def test_a_placeholder_is_not_a_result(project: Project, settings: str, of_sheet: str, is_calculated: bool) -> None:
    content = workbook({"t": [["id", "total"], [1, "=A2-1"], [2, "=A3*3"], [3, 0], [4, "=A5"]]})
    content = edited(edited(content, SHEET, "<v/>", "<v>0</v>"), SHEET, "<v/>", "<v>6</v>")
    content = edited(content, SHEET, "</sheetData>", "</sheetData>" + of_sheet)
    content = edited(content, "xl/workbook.xml", OPENPYXL_SETTINGS, settings)
    assert read(project, content, "id: int8, total: int8?") == [(1, 0)] * is_calculated + [(2, 6), (3, 0)]
    reasons = dict(project.rows("select line, reason from elt.rejects"))
    assert "no saved result" in reasons[5] and (is_calculated or "never calculated" in reasons[2])


def test_every_cell_of_an_array_formula_has_a_placeholder(project: Project) -> None:
    content = workbook({"t": [["total"], ["=B2:B3"], [0], [0]]})
    content = edited(content, SHEET, "<f>B2:B3</f><v/>", '<f t="array" ref="A2:A3">B2:B3</f><v>0</v>')
    assert read(project, content, "total: int8") == [(0,)]
    assert project.column("select line from elt.rejects") == [2, 3]


def test_merged_cells_cover_their_rows_and_columns(project: Project) -> None:
    rows: list[list[Any]] = [
        ["Sales by region"],
        ["region", "Quarters", None, "note"],
        [None, "q1", "q2"],
        ["north", 1, 2, "a"],
        [None, 3, None, "b"],
        ["hidden", 4, 5],
        [],
        ["south", 6, 7],
    ]
    content = merged(rows, ["A1:F1", "A2:A3", "B2:C2", "D2:E3", "A4:A7", "B5:C5", "D5:E6"])
    expected = [("north", 1, 2, "a"), ("north", 3, 3, "b"), ("north", 4, 5, "b"), ("south", 6, 7, None)]
    assert read(project, content, "region: string, q1: int8, q2: int8, note: string?") == expected
    assert read(project, content, "region: string") == [row[:1] for row in expected]
    inferred = " ".join(project.succeed("infer", "in/t.xlsx").split())
    assert "columns { region: string q1: int64 q2: int64 note: string? }" in inferred


def test_a_range_as_large_as_the_sheet_adds_no_rows(project: Project) -> None:
    content = merged([["id", "a", "b"], [1, "x"], [2], [3]], ["B2:XFD1048576"])
    assert read(project, content, "id: int8, a: string, b: string") == [(1, "x", "x"), (2, "x", "x"), (3, "x", "x")]


def test_a_number_has_the_15_digits_that_excel_keeps(project: Project) -> None:
    content = workbook({"t": [["v"], [1], [2], [3], [4]]})
    for old, new in enumerate([3 * 1.1, 100.1 - 0.2, 0.57 * 100, 1.005], 1):
        content = edited(content, SHEET, f'"n"><v>{old}</v>', f'"n"><v>{new!r}</v>')
    assert read(project, content, "v: decimal(9, 2)") == [(Decimal("3.3"),), (Decimal("99.9"),), (57,)]
    assert read(project, content, "v: int32") == [(57,)]
    assert read(project, content, "v: string") == [("3.3",), ("99.9",), ("57",), ("1.005",)]
    assert read(project, content, "v: float64")[0] == (Decimal("3.3000000000000003"),)
    assert "v: decimal(18, 3)" in project.succeed("infer", "in/t.xlsx")


def test_a_number_that_lost_digits_is_no_id(project: Project) -> None:
    content = workbook({"t": [["v"], [999999999999999], [4111111111111111], [4111111111111110], [2**60]]})
    assert read(project, content, "v: int64") == [(999999999999999,), (4111111111111111,)]
    assert all("only 15 digits" in reason for reason in project.column("select reason from elt.rejects"))
    assert "v: float64" in project.succeed("infer", "in/t.xlsx")


def test_days_may_count_from_1904(project: Project) -> None:
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.epoch = CALENDAR_MAC_1904
    for value in ["day", date(2024, 2, 29), date(9999, 12, 31), date(9999, 12, 30)]:
        book.worksheets[0].append([value])
    book.save(file)
    extension = '<extLst><ext xmlns:x15="urn:x"><x15:workbookPr chartTrackingRefBase="1"/></ext></extLst>'
    content = edited(file.getvalue(), "xl/workbook.xml", "</workbook>", extension + "</workbook>")
    content = edited(content, SHEET, "<v>2957002</v>", "<v>2957004</v>")
    assert read(project, content, "day: date") == [("2024-02-29",), ("9999-12-31",)]


def test_the_error_of_a_calculation_is_no_decimal_place(project: Project) -> None:
    noisy = [1234.56 - 1234, 0.3 - 0.2 - 0.1, 1234567 - 1234567.89]
    real = [0.565, 1234.565 - 1234, 1 / 3, 1.000000001]
    content = workbook({"t": [["amount"], *([number] for number in noisy + real)]})
    for column in "decimal(9, 2)", "decimal(38, 2)", "decimal(3, 2)":
        assert read(project, content, f"amount: {column}") == [(Decimal("0.56"),), (0,), (Decimal("-0.89"),)]
    assert read(project, workbook({"t": [["cents"], [noisy[0] * 100], [56.5]]}), "cents: int32") == [(56,)]
