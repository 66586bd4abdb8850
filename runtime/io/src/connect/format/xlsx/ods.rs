//! What `calamine` does not report about an OpenDocument spreadsheet: its merged cells, the formulas that have no
//! result, and how many cells its repeated rows and columns expand to.

use std::io::BufReader;

use calamine::{DataRef, Dimensions};
use chrono::{NaiveDateTime, NaiveTime, SubsecRound};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

use super::error::{MAX_CELLS_IN_MEMORY, WorkbookError, library};
use super::rows::MAX_SHEET_COLUMNS;
use super::values::clock;
use crate::connect::format::seekable::Seekable;

/// `calamine` would drop the rows after this one.
const MAX_SHEET_ROWS: u32 = 1 << 20;

/// Rows and columns count from 0.
#[derive(Default)]
pub(super) struct TableFacts {
    pub(super) name: String,
    pub(super) merges: Vec<Dimensions>,
    /// The cells with a formula and no result, in order.
    pub(super) without_result: Vec<(u32, u32)>,
}

pub(super) fn table_facts(package: &mut ZipArchive<BufReader<Seekable>>) -> Result<Vec<TableFacts>, WorkbookError> {
    let manifest = std::io::read_to_string(std::io::Read::take(
        package.by_name("META-INF/manifest.xml").map_err(library)?,
        1 << 20,
    ));
    if manifest.is_ok_and(|manifest| manifest.contains("manifest:encryption-data")) {
        return Err(WorkbookError::Password);
    }
    let mut reader = Reader::from_reader(BufReader::new(package.by_name("content.xml").map_err(library)?));
    let (mut survey, mut buffer, mut inside_cell) = (Survey::default(), Vec::new(), Vec::new());
    loop {
        buffer.clear();
        let (element, is_empty) = match reader.read_event_into(&mut buffer).map_err(library)? {
            Event::Start(element) => (element, false),
            Event::Empty(element) => (element, true),
            Event::Eof => return Ok(survey.finish()),
            _ => continue,
        };
        match element.name().into_inner() {
            "table:table" => survey.start_table(attribute(&element, "table:name")?.unwrap_or_default()),
            "table:table-row" => survey.start_row(count(&element, "table:number-rows-repeated")?),
            "table:table-cell" | "table:covered-table-cell" => {
                survey.add_cell(&element, is_empty)?;
                if !is_empty {
                    inside_cell.clear();
                    reader.read_to_end_into(element.name(), &mut inside_cell).map_err(library)?;
                }
            }
            _ => {}
        }
    }
}

fn attribute(element: &BytesStart, name: &str) -> Result<Option<String>, WorkbookError> {
    let Some(found) = element.try_get_attribute(name).map_err(library)? else { return Ok(None) };
    Ok(Some(found.normalized_value(XmlVersion::Implicit1_0).map_err(library)?.into_owned()))
}

fn count(element: &BytesStart, name: &str) -> Result<u32, WorkbookError> {
    attribute(element, name)?.map_or(Ok(1), |count| count.parse().map_err(library))
}

#[derive(Default)]
struct Survey {
    finished: Vec<TableFacts>,
    finished_cells: usize,
    table: TableFacts,
    /// The table's size so far, up to its last cells with values.
    height: u32,
    width: u32,
    /// One element may stand for many equal rows.
    rows: std::ops::Range<u32>,
    column: u32,
}

impl Survey {
    fn start_table(&mut self, name: String) {
        self.finished.push(std::mem::replace(&mut self.table, TableFacts { name, ..TableFacts::default() }));
        self.finished_cells += self.height as usize * self.width as usize;
        (self.height, self.width, self.rows) = (0, 0, 0..0);
    }

    fn start_row(&mut self, repeats: u32) {
        (self.rows, self.column) = (self.rows.end..self.rows.end.saturating_add(repeats), 0);
    }

    /// A formula whose result is empty text has no type either, but it has an empty paragraph.
    fn add_cell(&mut self, cell: &BytesStart, is_empty: bool) -> Result<(), WorkbookError> {
        let columns = self.column..self.column.saturating_add(count(cell, "table:number-columns-repeated")?);
        self.column = columns.end;
        let has = |start: &str| cell.attributes().flatten().any(|found| found.key.into_inner().starts_with(start));
        let has_value = has("office:");
        if !has_value && !has("table:formula") {
            return Ok(());
        }
        (self.height, self.width) = (self.rows.end, self.width.max(columns.end));
        if self.height > MAX_SHEET_ROWS
            || self.width > MAX_SHEET_COLUMNS
            || self.finished_cells + self.height as usize * self.width as usize > MAX_CELLS_IN_MEMORY
        {
            return Err(WorkbookError::TooManyCells);
        }
        let places = self.rows.clone().flat_map(|row| columns.clone().map(move |column| (row, column)));
        let down = count(cell, "table:number-rows-spanned")?.saturating_sub(1);
        let across = count(cell, "table:number-columns-spanned")?.saturating_sub(1);
        if down > 0 || across > 0 {
            let end = |(row, column): (u32, u32)| (row.saturating_add(down), column.saturating_add(across));
            self.table.merges.extend(places.clone().map(|start| Dimensions { start, end: end(start) }));
        }
        if !has_value && is_empty {
            self.table.without_result.extend(places);
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<TableFacts> {
        self.finished.push(self.table);
        self.finished.iter_mut().for_each(|table| table.without_result.sort_unstable());
        self.finished
    }
}

/// OpenDocument stores times in ISO 8601. This rewrites them as those of other workbooks are read.
pub(super) fn with_usual_times(cell: DataRef) -> DataRef {
    match cell {
        DataRef::DateTimeIso(text) if let Ok(time) = text.parse::<NaiveDateTime>() => {
            let time = time.round_subsecs(3);
            let pattern = if time.time() == NaiveTime::MIN { "%F" } else { "%FT%T%.f" };
            DataRef::DateTimeIso(time.format(pattern).to_string())
        }
        DataRef::DurationIso(text) if let Some(seconds) = seconds(&text) => DataRef::String(clock(seconds / 86_400.0)),
        other => other,
    }
}

/// The length of a duration such as `PT30H00M00S`.
fn seconds(duration: &str) -> Option<f64> {
    let (sign, duration) = duration.strip_prefix('-').map_or((1.0, duration), |rest| (-1.0, rest));
    let duration = duration.strip_prefix('P')?;
    let (days, time) = duration.split_once('T').unwrap_or((duration, ""));
    let mut total = if days.is_empty() { 0.0 } else { days.strip_suffix('D')?.parse::<f64>().ok()? * 86_400.0 };
    for part in time.split_inclusive(['H', 'M', 'S']) {
        let mut units = [('H', 3_600.0), ('M', 60.0), ('S', 1.0)].into_iter();
        let (number, unit) = units.find_map(|(letter, unit)| Some((part.strip_suffix(letter)?, unit)))?;
        total += number.parse::<f64>().ok()? * unit;
    }
    Some(sign * total)
}
