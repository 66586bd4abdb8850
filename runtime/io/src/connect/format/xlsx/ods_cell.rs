//! Reads one cell of an OpenDocument spreadsheet. Section 19.385 of the standard (1.2) lists the types.

use std::io::BufRead;

use calamine::{CellErrorType, DataRef};
use chrono::{NaiveDateTime, NaiveTime, SubsecRound};
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::error::{WorkbookError, library};
use super::values::clock;
use crate::connect::format::limits::MAX_RECORD_BYTES;

/// One short element may stand for any number of spaces.
const MAX_SPACES: u32 = 32_767;

pub(super) enum CellContent {
    Value(DataRef<'static>),
    FormulaWithoutResult,
}

/// Reads to the end of the cell, if it `has_children`. Returns `None` for an empty cell.
pub(super) fn read_cell(
    cell: &BytesStart,
    has_children: bool,
    reader: &mut Reader<impl BufRead>,
) -> Result<Option<CellContent>, WorkbookError> {
    let (mut stated, mut own_type, mut is_error, mut is_formula) = (None, None, false, false);
    for found in cell.attributes().with_checks(false) {
        let found = found.map_err(library)?;
        let text = || found.normalized_value(XmlVersion::Implicit1_0).map_err(library);
        match found.key.into_inner() {
            "office:value-type" => own_type = Some(text()?),
            // LibreOffice gives an error the type `string`, and marks it here.
            "calcext:value-type" => is_error = text()? == "error",
            "table:formula" => is_formula = true,
            _ if stated.is_some() => {}
            "office:value" => stated = Some(DataRef::Float(text()?.parse().map_err(library)?)),
            "office:boolean-value" => stated = Some(DataRef::Bool(text()?.eq_ignore_ascii_case("true"))),
            "office:string-value" => stated = Some(DataRef::String(text()?.into_owned())),
            "office:date-value" => stated = Some(date_or_time(text()?.into_owned())),
            "office:time-value" => stated = Some(duration(text()?.into_owned())),
            _ => {}
        }
    }
    let shown = if has_children { cell_text(reader)? } else { String::new() };
    let error = |code: String| DataRef::Error(code.parse().unwrap_or(CellErrorType::Other(code)));
    is_error |= own_type.as_deref() == Some("error");
    Ok(Some(CellContent::Value(match (stated, own_type.as_deref()) {
        (Some(DataRef::String(code)), _) if is_error => error(if code.is_empty() { shown } else { code }),
        (Some(value), _) => value,
        (None, _) if is_error => error(shown),
        (None, Some("string")) => DataRef::String(shown),
        (None, None) if !shown.is_empty() => DataRef::String(shown),
        // A formula whose result is empty text has an empty paragraph.
        (None, None) if is_formula && !has_children => return Ok(Some(CellContent::FormulaWithoutResult)),
        (None, _) => return Ok(None),
    })))
}

/// Reads to the end of a cell. Its notes and drawings are left out.
fn cell_text(reader: &mut Reader<impl BufRead>) -> Result<String, WorkbookError> {
    let (mut text, mut buffer, mut depth) = (String::new(), Vec::new(), 0_usize);
    let mut has_paragraph = false;
    while text.len() <= MAX_RECORD_BYTES {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer).map_err(library)?;
        match &event {
            Event::Start(element) if !element.name().into_inner().starts_with("text:") => {
                reader.read_to_end_into(element.name(), &mut Vec::new()).map_err(library)?;
            }
            Event::Start(element) | Event::Empty(element) => {
                match element.name().into_inner() {
                    "text:p" if std::mem::replace(&mut has_paragraph, true) => text.push('\n'),
                    "text:line-break" => text.push('\n'),
                    "text:tab" => text.push('\t'),
                    "text:s" => text.push_str(&" ".repeat(count(element, "text:c")?.min(MAX_SPACES) as usize)),
                    _ => {}
                }
                depth += usize::from(matches!(event, Event::Start(_)));
            }
            Event::Text(part) if depth > 0 => text.push_str(&part.xml10_content()),
            Event::CData(part) if depth > 0 => text.push_str(&part.xml10_content()),
            Event::GeneralRef(name) => match name.resolve_char_ref().map_err(library)? {
                Some(character) => text.push(character),
                None => text.push_str(resolve_xml_entity(name).ok_or_else(|| library("it has an unknown entity"))?),
            },
            Event::End(_) if depth > 0 => depth -= 1,
            Event::End(_) => return Ok(text),
            Event::Eof => return Err(ends_early()),
            _ => {}
        }
    }
    Err(WorkbookError::RowTooLarge)
}

pub(super) fn ends_early() -> WorkbookError {
    library("it ends within a sheet")
}

pub(super) fn attribute(element: &BytesStart, name: &str) -> Result<Option<String>, WorkbookError> {
    let Some(found) = element.try_get_attribute(name).map_err(library)? else { return Ok(None) };
    Ok(Some(found.normalized_value(XmlVersion::Implicit1_0).map_err(library)?.into_owned()))
}

pub(super) fn count(element: &BytesStart, name: &str) -> Result<u32, WorkbookError> {
    attribute(element, name)?.map_or(Ok(1), |count| count.parse().map_err(library))
}

/// OpenDocument stores times in ISO 8601. This rewrites them as those of other workbooks are read.
fn date_or_time(text: String) -> DataRef<'static> {
    let Ok(time) = text.parse::<NaiveDateTime>().map(|time| time.round_subsecs(3)) else {
        return DataRef::DateTimeIso(text);
    };
    DataRef::DateTimeIso(time.format(if time.time() == NaiveTime::MIN { "%F" } else { "%FT%T%.f" }).to_string())
}

fn duration(text: String) -> DataRef<'static> {
    DataRef::String(seconds(&text).map_or(text, |seconds| clock(seconds / 86_400.0)))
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
