//! Opens a workbook of any kind. Its content decides the kind, since senders often use the wrong extension.

use std::io::BufReader;

use calamine::{Data, DataRef, Range, Reader, Sheet, Xls, XlsOptions, Xlsb, Xlsx, XlsxError};
use zip::ZipArchive;

use super::error::{MAX_CELLS, NO_RESULT, WorkbookError, library};
use super::ods::Ods;
use super::parts::{SheetFacts, sheet_facts};
use super::rows::RowSender;
use crate::connect::format::seekable::Seekable;

const ZIP_START: &[u8] = b"PK";
const COMPOUND_FILE_START: &[u8] = b"\xd0\xcf";

type Input = BufReader<Seekable>;

pub(super) enum Workbook {
    Xlsx(Xlsx<Input>, Seekable),
    Xlsb(Xlsb<Input>),
    Xls(Xls<Input>),
    Ods(Ods),
}

impl Workbook {
    pub(super) fn open(file: Seekable) -> Result<Workbook, WorkbookError> {
        let input = || BufReader::new(file.at(0));
        let start = file.range(0, file.size().min(2)).map_err(library)?;
        if start == COMPOUND_FILE_START {
            // A newer workbook with a password is also stored in the container of an `.xls` file.
            if let Err(XlsxError::Password) = Xlsx::new(input()) {
                return Err(WorkbookError::Password);
            }
            let mut options = XlsOptions::default();
            options.max_cells = MAX_CELLS;
            return Xls::new_with_options(input(), options).map(Workbook::Xls).map_err(library);
        }
        let package = match ZipArchive::new(input()) {
            Ok(package) => package,
            Err(error) if start == ZIP_START => return Err(library(error)),
            Err(_) => return Err(WorkbookError::UnknownKind),
        };
        if package.file_names_raw().any(|name| name.eq_ignore_ascii_case(b"xl/workbook.bin")) {
            Xlsb::new(input()).map(Workbook::Xlsb).map_err(library)
        } else if package.index_for_name("mimetype").is_some() {
            Ods::open(package).map(Workbook::Ods)
        } else {
            Ok(Workbook::Xlsx(Xlsx::new(input()).map_err(library)?, file))
        }
    }

    pub(super) fn sheets(&self) -> &[Sheet] {
        match self {
            Workbook::Xlsx(workbook, _) => workbook.sheets_metadata(),
            Workbook::Xlsb(workbook) => workbook.sheets_metadata(),
            Workbook::Xls(workbook) => workbook.sheets_metadata(),
            Workbook::Ods(workbook) => &workbook.sheets,
        }
    }

    /// Passes a sheet's cells to `rows` in order, until that has no receiver.
    pub(super) fn read_sheet(self, sheet: &str, rows: &mut RowSender) -> Result<(), WorkbookError> {
        match self {
            Workbook::Xlsx(workbook, file) => {
                read_xlsx(workbook, sheet, &sheet_facts(file, sheet).map_err(library)?, rows)
            }
            Workbook::Xlsb(mut workbook) => {
                rows.start(workbook.merge_cells_by_sheet_name(sheet).map_err(library)?, workbook.has_1904_epoch());
                let mut cells = workbook.worksheet_cells_reader(sheet).map_err(library)?;
                while let Some(cell) = cells.next_cell().map_err(library)?.filter(|_| rows.is_wanted()) {
                    rows.add(cell.get_position(), cell.get_value())?;
                }
                Ok(())
            }
            Workbook::Xls(mut workbook) => {
                rows.start(workbook.merge_cells_by_sheet_name(sheet).map_err(library)?, workbook.has_1904_epoch());
                let range = workbook.worksheet_range(sheet).map_err(library)?;
                drop(workbook);
                used_cells(&range).try_for_each(|(place, cell)| rows.add(place, &borrowed(cell)))
            }
            Workbook::Ods(workbook) => workbook.read_sheet(sheet, rows),
        }
    }
}

fn read_xlsx(
    mut workbook: Xlsx<Input>,
    sheet: &str,
    facts: &SheetFacts,
    rows: &mut RowSender,
) -> Result<(), WorkbookError> {
    let merges = if facts.may_have_merges { workbook.merge_cells_by_sheet_name(sheet) } else { Ok(Vec::new()) };
    rows.start(merges.map_err(library)?, workbook.has_1904_epoch());
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(library)?;
    // Only the slower method reports every cell of an array formula. That is needed if those cells have placeholders.
    let mut next_cell = || match facts.is_uncalculated {
        true => {
            cells.next_cell_with_formula().map(|cell| cell.map(|cell| (cell.pos, cell.value, cell.formula.is_some())))
        }
        false => cells
            .next_cell_with_formula_metadata()
            .map(|cell| cell.map(|cell| (cell.pos, cell.value, cell.formula.is_some()))),
    };
    while let Some((place, content, is_formula)) = next_cell().map_err(library)?.filter(|_| rows.is_wanted()) {
        match is_formula.then(|| missing_result(&content, facts)).flatten() {
            Some(reason) => rows.add_invalid(place, reason)?,
            None => rows.add(place, &content)?,
        }
    }
    Ok(())
}

/// If a formula's cell has no real result, returns the reason.
fn missing_result(result: &DataRef, facts: &SheetFacts) -> Option<&'static str> {
    let is_placeholder = match result {
        DataRef::Empty => return Some(NO_RESULT),
        DataRef::Int(number) => *number == 0,
        DataRef::Float(number) => *number == 0.0,
        DataRef::DateTime(time) => time.as_f64() == 0.0,
        DataRef::String(text) => text.is_empty() || text == "0",
        _ => false,
    };
    (is_placeholder && facts.is_uncalculated).then_some(
        "its formula was never calculated, and has only a placeholder for its result; open the workbook in a \
         spreadsheet, recalculate it, and save it",
    )
}

/// The cells that have values, with their rows and columns in the sheet.
fn used_cells(range: &Range<Data>) -> impl Iterator<Item = ((u32, u32), &Data)> {
    let (top, left) = range.start().unwrap_or_default();
    range.used_cells().map(move |(row, column, cell)| ((top + row as u32, left + column as u32), cell))
}

fn borrowed(cell: &Data) -> DataRef<'_> {
    match cell {
        Data::Empty => DataRef::Empty,
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::Bool(flag) => DataRef::Bool(*flag),
        Data::String(text) => DataRef::SharedString(text),
        Data::DateTime(time) => DataRef::DateTime(*time),
        Data::DateTimeIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::DurationIso(text) => DataRef::DurationIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
    }
}
