//! What `calamine` does not report about an OpenDocument spreadsheet: its merged cells, the cells that state no
//! type, and how many cells its repeated rows and columns expand to.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use calamine::{DataRef, Dimensions};
use chrono::{NaiveDateTime, NaiveTime, SubsecRound};
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

use super::error::{MAX_CELLS_IN_MEMORY, WorkbookError, library};
use super::rows::MAX_SHEET_COLUMNS;
use super::values::clock;
use crate::connect::format::limits::MAX_RECORD_BYTES;
use crate::connect::format::seekable::Seekable;

/// `calamine` would drop the rows after this one.
const MAX_SHEET_ROWS: u32 = 1 << 20;

/// One short element may stand for any number of spaces.
const MAX_SPACES: u32 = 32_767;

/// A cell's place and its text. A formula without a result has no text.
pub(super) type UntypedCell = ((u32, u32), Option<Arc<str>>);

/// Rows and columns count from 0.
#[derive(Default)]
pub(super) struct TableFacts {
    pub(super) name: String,
    pub(super) merges: Vec<Dimensions>,
    /// The cells that `calamine` takes for empty because they state no type, in order.
    pub(super) untyped: Vec<UntypedCell>,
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
                let mut text = None;
                if !is_empty && has_attribute(&element, "office:") {
                    inside_cell.clear();
                    reader.read_to_end_into(element.name(), &mut inside_cell).map_err(library)?;
                } else if !is_empty {
                    text = Some(cell_text(&mut reader)?);
                }
                survey.add_cell(&element, text.as_deref())?;
            }
            _ => {}
        }
    }
}

/// Reads to the end of a cell. Its notes and drawings are left out.
fn cell_text(reader: &mut Reader<impl BufRead>) -> Result<String, WorkbookError> {
    let (mut text, mut buffer, mut depth) = (String::new(), Vec::new(), 0_usize);
    while text.len() <= MAX_RECORD_BYTES {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer).map_err(library)?;
        match &event {
            Event::Start(element) if !element.name().into_inner().starts_with("text:") => {
                reader.read_to_end_into(element.name(), &mut Vec::new()).map_err(library)?;
            }
            Event::Start(element) | Event::Empty(element) => {
                match element.name().into_inner() {
                    "text:p" if !text.is_empty() => text.push('\n'),
                    "text:line-break" => text.push('\n'),
                    "text:tab" => text.push('\t'),
                    "text:s" => text.push_str(&" ".repeat(count(element, "text:c")?.min(MAX_SPACES) as usize)),
                    _ => {}
                }
                depth += usize::from(matches!(event, Event::Start(_)));
            }
            Event::Text(part) if depth > 0 => text.push_str(&part.xml10_content()),
            Event::GeneralRef(name) => match name.resolve_char_ref().map_err(library)? {
                Some(character) => text.push(character),
                None => text.push_str(resolve_xml_entity(name).ok_or_else(|| library("it has an unknown entity"))?),
            },
            Event::End(_) if depth > 0 => depth -= 1,
            Event::End(_) | Event::Eof => return Ok(text),
            _ => {}
        }
    }
    Err(WorkbookError::RowTooLarge)
}

fn has_attribute(element: &BytesStart, start: &str) -> bool {
    element.attributes().flatten().any(|found| found.key.into_inner().starts_with(start))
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

    /// `text` is the content of a cell without a type. A formula whose result is empty text has an empty one.
    fn add_cell(&mut self, cell: &BytesStart, text: Option<&str>) -> Result<(), WorkbookError> {
        let columns = self.column..self.column.saturating_add(count(cell, "table:number-columns-repeated")?);
        self.column = columns.end;
        let (has_value, has_text) = (has_attribute(cell, "office:"), text.is_some_and(|text| !text.is_empty()));
        if !has_value && !has_text && !has_attribute(cell, "table:formula") {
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
        if has_text || !has_value && text.is_none() {
            let text: Option<Arc<str>> = text.map(Arc::from);
            self.table.untyped.extend(places.map(|place| (place, text.clone())));
        }
        Ok(())
    }

    fn finish(mut self) -> Vec<TableFacts> {
        self.finished.push(self.table);
        self.finished.iter_mut().for_each(|table| table.untyped.sort_unstable_by_key(|cell| cell.0));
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
