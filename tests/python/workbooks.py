"""Writes the same sheets as `.xls`, `.ods` and `.xlsb`. No library writes `.xlsb`, so that one follows [MS-XLSB]."""

import io
import struct
import zipfile
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import xlwt
from odf import namespaces, opendocument, style, table, text

# LibreOffice marks an error with an attribute of its own.
CALC_EXTENSIONS = "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"
namespaces.nsdict[CALC_EXTENSIONS] = "calcext"


class DivisionByZero:
    pass


Cell = str | float | bool | datetime | timedelta | DivisionByZero | None


@dataclass
class Sheet:
    name: str
    rows: list[list[Cell]]
    # The first and last row, then the first and last column, from 0.
    merges: list[tuple[int, int, int, int]] = field(default_factory=list)
    is_hidden: bool = False


def days(value: datetime | timedelta) -> float:
    return (value - datetime(1899, 12, 30) if isinstance(value, datetime) else value) / timedelta(days=1)


def xls(sheets: list[Sheet]) -> bytes:
    book, file = xlwt.Workbook(), io.BytesIO()
    for sheet in sheets:
        page = book.add_sheet(sheet.name)
        page.visibility = int(sheet.is_hidden)
        for row, cells in enumerate(sheet.rows):
            for column, value in enumerate(cells):
                if isinstance(value, DivisionByZero):
                    page.row(row).set_cell_error(column, "#DIV/0!")
                elif isinstance(value, datetime | timedelta):
                    shown = "yyyy-mm-dd hh:mm" if isinstance(value, datetime) else "[h]:mm:ss"
                    page.write(row, column, days(value), xlwt.easyxf(num_format_str=shown))
                elif value is not None:
                    page.write(row, column, value)
        page.merged_ranges.extend(sheet.merges)
    book.save(file)
    return file.getvalue()


def ods_cell(value: Cell) -> Any:  # noqa: ANN401
    match value:
        case None:
            return table.TableCell()
        case bool():
            return table.TableCell(valuetype="boolean", booleanvalue=str(value).lower())
        case datetime():
            return table.TableCell(valuetype="date", datevalue=value.isoformat())
        case timedelta():
            return table.TableCell(valuetype="time", timevalue=f"PT{value // timedelta(hours=1)}H00M00S")
        case int() | float():
            return table.TableCell(valuetype="float", value=repr(value))
    cell = table.TableCell(valuetype="string")
    cell.addElement(text.P(text=value if isinstance(value, str) else "#DIV/0!"))
    if isinstance(value, DivisionByZero):
        cell.setAttrNS(CALC_EXTENSIONS, "value-type", "error")
    return cell


def ods(sheets: list[Sheet]) -> bytes:
    book, file = opendocument.OpenDocumentSpreadsheet(), io.BytesIO()
    hidden = style.Style(name="hidden", family="table")
    hidden.addElement(style.TableProperties(display="false"))
    book.automaticstyles.addElement(hidden)
    for sheet in sheets:
        page = table.Table(name=sheet.name, **({"stylename": hidden} if sheet.is_hidden else {}))
        spans = {(top, left): (bottom - top + 1, right - left + 1) for top, bottom, left, right in sheet.merges}
        for row, cells in enumerate(sheet.rows):
            page.addElement(line := table.TableRow())
            for column, value in enumerate(cells or [None]):
                line.addElement(cell := ods_cell(value))
                if span := spans.get((row, column)):
                    cell.setAttribute("numberrowsspanned", span[0])
                    cell.setAttribute("numbercolumnsspanned", span[1])
        book.spreadsheet.addElement(page)
    book.write(file)
    return file.getvalue()


def record(kind: int, data: bytes = b"") -> bytes:
    def short(number: int) -> bytes:
        return bytes([number] if number < 128 else [number & 127 | 128, number >> 7])

    return short(kind) + short(len(data)) + data


def wide(value: str) -> bytes:
    return struct.pack("<I", len(value)) + value.encode("utf-16-le")


def xlsb_cell(column: int, value: Cell) -> bytes:
    start = struct.pack("<II", column, {datetime: 1, timedelta: 2}.get(type(value), 0))
    match value:
        case None:
            return record(1, start)
        case DivisionByZero():
            return record(3, start + b"\7")
        case bool():
            return record(4, start + bytes([value]))
        case str():
            return record(6, start + wide(value))
    return record(5, start + struct.pack("<d", days(value) if isinstance(value, datetime | timedelta) else value))


def xlsb(sheets: list[Sheet]) -> bytes:
    file, listed, links = io.BytesIO(), b"", ""
    with zipfile.ZipFile(file, "w") as package:
        for number, sheet in enumerate(sheets):
            listed += record(156, struct.pack("<II", sheet.is_hidden, number) + wide(f"r{number}") + wide(sheet.name))
            links += f'<Relationship Id="r{number}" Target="worksheets/sheet{number}.bin"/>'
            part = record(129) + record(148, bytes(16)) + record(145)
            for row, cells in enumerate(sheet.rows):
                part += record(0, struct.pack("<I21x", row)) + b"".join(xlsb_cell(*cell) for cell in enumerate(cells))
            part += record(146) + b"".join(record(176, struct.pack("<4I", *merge)) for merge in sheet.merges)
            package.writestr(f"xl/worksheets/sheet{number}.bin", part + record(130))
        package.writestr("xl/workbook.bin", record(131) + record(143) + listed + record(144) + record(132))
        package.writestr("xl/_rels/workbook.bin.rels", f"<Relationships>{links}</Relationships>")
        # The built-in number formats for plain numbers, for dates with times, and for durations.
        styles = b"".join(record(47, struct.pack("<HH12x", 0, shown)) for shown in (0, 22, 46))
        package.writestr("xl/styles.bin", record(617, struct.pack("<I", 3)) + styles)
    return file.getvalue()
