//! Streams the sheets of an OpenDocument spreadsheet. `calamine` would hold all of them in memory, with every empty
//! cell between their values.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use calamine::{Dimensions, Sheet, SheetType, SheetVisible};
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use super::error::{MAX_CELLS, NO_RESULT, WorkbookError, library};
use super::ods_cell::{CellContent, attribute, count, ends_early, read_cell};
use super::rows::{MAX_SHEET_COLUMNS, RowSender};
use crate::connect::format::seekable::Seekable;

const MAX_SHEET_ROWS: u32 = 1 << 20;
const MEDIA_TYPE: &str = "application/vnd.oasis.opendocument.spreadsheet";

type Package = ZipArchive<BufReader<Seekable>>;

pub(super) struct Ods {
    package: Package,
    pub(super) sheets: Vec<Sheet>,
}

impl Ods {
    pub(super) fn open(mut package: Package) -> Result<Ods, WorkbookError> {
        if start_of(&mut package, "META-INF/manifest.xml")?.contains("manifest:encryption-data") {
            return Err(WorkbookError::Password);
        } else if !start_of(&mut package, "mimetype")?.starts_with(MEDIA_TYPE) {
            return Err(WorkbookError::UnknownKind);
        }
        let sheets = list_sheets(&mut content(&mut package)?)?;
        Ok(Ods { package, sheets })
    }

    pub(super) fn read_sheet(mut self, name: &str, rows: &mut RowSender) -> Result<(), WorkbookError> {
        let (mut reader, mut buffer) = (content(&mut self.package)?, Vec::new());
        loop {
            buffer.clear();
            match reader.read_event_into(&mut buffer).map_err(library)? {
                Event::Start(table) if table.name().into_inner() == "table:table" => {
                    if attribute(&table, "table:name")?.as_deref() == Some(name) {
                        return read_rows(&mut reader, rows);
                    }
                    reader.read_to_end_into(table.name(), &mut Vec::new()).map_err(library)?;
                }
                // The sheet's element is an empty one.
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }
}

fn start_of(package: &mut Package, part: &str) -> Result<String, WorkbookError> {
    let mut start = Vec::new();
    package.by_name(part).map_err(library)?.take(1 << 20).read_to_end(&mut start).map_err(library)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

fn content(package: &mut Package) -> Result<Reader<impl BufRead>, WorkbookError> {
    Ok(Reader::from_reader(BufReader::new(package.by_name("content.xml").map_err(library)?)))
}

fn list_sheets(reader: &mut Reader<impl BufRead>) -> Result<Vec<Sheet>, WorkbookError> {
    let (mut sheets, mut hidden_styles, mut style, mut buffer) = (Vec::new(), HashSet::new(), None, Vec::new());
    loop {
        buffer.clear();
        let (element, has_children) = match reader.read_event_into(&mut buffer).map_err(library)? {
            Event::Start(element) => (element, true),
            Event::Empty(element) => (element, false),
            Event::Eof => return Ok(sheets),
            _ => continue,
        };
        match element.name().into_inner() {
            "style:style" => style = attribute(&element, "style:name")?,
            "style:table-properties" if attribute(&element, "table:display")?.as_deref() == Some("false") => {
                hidden_styles.extend(style.take());
            }
            "table:table" => {
                let is_hidden =
                    attribute(&element, "table:style-name")?.is_some_and(|own| hidden_styles.contains(&own));
                let visible = if is_hidden { SheetVisible::Hidden } else { SheetVisible::Visible };
                let name = attribute(&element, "table:name")?;
                sheets.extend(name.map(|name| Sheet { name, typ: SheetType::WorkSheet, visible }));
                if has_children {
                    reader.read_to_end_into(element.name(), &mut Vec::new()).map_err(library)?;
                }
            }
            _ => {}
        }
    }
}

/// Reads to the end of a sheet. Rows and columns count from 0.
fn read_rows(reader: &mut Reader<impl BufRead>, sender: &mut RowSender) -> Result<(), WorkbookError> {
    let (mut row, mut buffer) = (RepeatedRow::default(), Vec::new());
    while sender.is_wanted() {
        buffer.clear();
        let (element, has_children) = match reader.read_event_into(&mut buffer).map_err(library)? {
            Event::Start(element) => (element, true),
            Event::Empty(element) => (element, false),
            Event::End(element) if element.name().into_inner() == "table:table" => return row.send(sender),
            Event::Eof => return Err(ends_early()),
            _ => continue,
        };
        match element.name().into_inner() {
            "table:table-row" => {
                row.send(sender)?;
                row.rows = row.rows.end..row.rows.end.saturating_add(count(&element, "table:number-rows-repeated")?);
                row.column = 0;
            }
            "table:table-cell" | "table:covered-table-cell" => {
                row.add(&element, read_cell(&element, has_children, reader)?)?;
            }
            // A drawing may have a table of its own.
            "table:shapes" if has_children => {
                reader.read_to_end_into(element.name(), &mut Vec::new()).map_err(library)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// The element of a row, which may stand for many equal rows.
#[derive(Default)]
struct RepeatedRow {
    rows: Range<u32>,
    cells: Vec<RepeatedCell>,
    /// That of the next cell.
    column: u32,
    /// The number of cells with values in the whole sheet so far.
    total: usize,
}

struct RepeatedCell {
    columns: Range<u32>,
    content: CellContent,
    /// How many further rows and columns it is merged with.
    merged: (u32, u32),
}

impl RepeatedRow {
    fn add(&mut self, cell: &BytesStart, content: Option<CellContent>) -> Result<(), WorkbookError> {
        let columns = self.column..self.column.saturating_add(count(cell, "table:number-columns-repeated")?);
        self.column = columns.end;
        let Some(content) = content.filter(|_| !columns.is_empty()) else { return Ok(()) };
        self.total = self.total.saturating_add(self.rows.len().saturating_mul(columns.len()));
        if self.rows.end > MAX_SHEET_ROWS || columns.end > MAX_SHEET_COLUMNS || self.total > MAX_CELLS {
            return Err(WorkbookError::TooManyCells);
        }
        let further = |name| count(cell, name).map(|spanned| spanned.saturating_sub(1));
        let merged = (further("table:number-rows-spanned")?, further("table:number-columns-spanned")?);
        self.cells.push(RepeatedCell { columns, content, merged });
        Ok(())
    }

    fn send(&mut self, sender: &mut RowSender) -> Result<(), WorkbookError> {
        let cells = std::mem::take(&mut self.cells);
        for row in self.rows.clone().take_while(|_| !cells.is_empty()) {
            for &RepeatedCell { ref columns, ref content, merged: (down, across) } in &cells {
                for start in columns.clone().map(|column| (row, column)) {
                    if down > 0 || across > 0 {
                        let end = (row.saturating_add(down), start.1.saturating_add(across));
                        sender.add_merge(Dimensions { start, end });
                    }
                    match content {
                        CellContent::Value(value) => sender.add(start, value)?,
                        CellContent::FormulaWithoutResult => sender.add_invalid(start, NO_RESULT)?,
                    }
                }
            }
        }
        Ok(())
    }
}
