//! Infers the header and the columns of a CSV file or a sheet.

use std::collections::BTreeSet;

use arrow::array::AsArray;
use elt_io::base::Result;
use elt_io::connect::format::{
    MAX_HEADER_LINES, Merged, OpenSheet, ParsedKind, PieceOptions, ReadError, Sheet, first_rows, fold_case, format,
    format_extension, has_lost_digits, headings, rounded_as_shown,
};
use elt_plan::{Column, CsvOptions, FileKind, FileOptions, FormatOptions, Origin, Type, excerpt};

use super::declaration::{InferredField, InferredShape, InferredType, StreamDraft};
use super::sample::SampleFile;
use super::scalar::ScalarStats;
use crate::commands::infer::quoting::{setting_literal, string_literal};

/// The line on which a record starts, and its fields.
type NumberedRow = (u64, Vec<String>);

pub(super) fn csv(sample: &SampleFile) -> Result<StreamDraft> {
    let mut options = CsvOptions::default();
    options.notation.nulls = vec![String::new()];
    match csv_with(sample, options.clone())? {
        // `infer` has no option for the encoding. So it tries the most common one after UTF-8, and adds a remark.
        Err(error) if error.is_not_utf8() => {
            let mut draft = csv_with(sample, CsvOptions { encoding: "windows-1252", ..options })?
                .map_err(|_| error.in_file(sample.name))?;
            draft.options.push("encoding = 'windows-1252'".to_owned());
            draft
                .remarks
                .push("The file is not UTF-8. Check that `encoding` is the one that it was written in.".to_owned());
            Ok(draft)
        }
        outcome => outcome.map_err(|error| error.in_file(sample.name)),
    }
}

fn csv_with(sample: &SampleFile, options: CsvOptions) -> Result<Result<StreamDraft, ReadError>> {
    let (start, whole) = (sample.content()?, sample.content()?);
    let survey = || {
        let mut draft = StreamDraft { format: "csv", ..StreamDraft::default() };
        let (delimiter, rows) = first_rows(sample.name, start, &options)?;
        let Some(mut grid) = GridStats::find_header(&rows) else { return Ok(draft) };
        let field =
            |position| Column { from: Some(Origin::Position(position)), ..Column::new("", Type::String(None), true) };
        let columns: Vec<Column> = (1..=grid.names.len()).map(field).collect();
        let options = CsvOptions {
            delimiter: Some(delimiter.to_owned()),
            header: grid.has_header,
            skip: grid.line - 1,
            ..options
        };
        for piece in format(FormatOptions::Csv(options), &columns)
            .open(sample.name, whole)?
            .into_iter()
            .flat_map(|opened| opened.pieces)
        {
            let chunk = piece?(PieceOptions::default())?;
            chunk.rejects.iter().for_each(|reject| draft.unreadable.add(reject.line));
            grid.rows += chunk.rows.num_rows() as u64;
            for (index, texts) in chunk.rows.columns().iter().enumerate() {
                texts.as_string::<i32>().iter().flatten().for_each(|text| grid.add(index, ParsedKind::Text, text));
            }
        }
        match delimiter {
            "," if grid.has_header => {}
            "\t" => draft.options.push("delimiter = tab".to_owned()),
            other => draft.options.push(format!("delimiter = '{other}'")),
        }
        Ok(grid.complete(draft))
    };
    Ok(survey())
}

pub(super) fn workbook(sample: &SampleFile, kind: FileKind, open: OpenSheet) -> Result<StreamDraft> {
    let (mut options, format) = (FileOptions::new(kind), workbook_format(sample.name));
    let first = sample.read(|name, content| open(content.into_seekable(name, None)?, &options))?;
    let names: Vec<String> = [first.name].into_iter().chain(first.others).collect();
    // A sheet with one column is usually a cover or a page of notes, so prefer a later sheet with more.
    let mut narrow = None;
    for name in &names {
        options.sheet = Some(name.clone());
        let mut draft =
            sample.read(|name, content| one_sheet(format, open(content.into_seekable(name, None)?, &options)?))?;
        if names.len() > 1 {
            let others: Vec<String> = names.iter().filter(|other| *other != name).map(|other| excerpt(other)).collect();
            draft.options.insert(0, format!("sheet = {}", setting_literal(name)));
            draft.remarks.push(format!("The workbook also has {}.", others.join(", ")));
        }
        match draft.columns.len() {
            0 => {}
            1 => narrow = narrow.or(Some(draft)),
            _ => return Ok(draft),
        }
    }
    Ok(narrow.unwrap_or_default())
}

/// All these formats read any workbook, but the file's own extension is the least surprising.
fn workbook_format(name: &str) -> &'static str {
    ["xls", "xlsb", "ods"].into_iter().find(|format| *format == format_extension(name)).unwrap_or("xlsx")
}

fn one_sheet(format: &'static str, mut sheet: Sheet) -> Result<StreamDraft, ReadError> {
    let mut draft = StreamDraft { format, ..StreamDraft::default() };
    let Some(first) = sheet.rows.next().transpose()? else { return Ok(draft) };
    let rows: Vec<NumberedRow> = first
        .records
        .iter()
        .take(MAX_HEADER_LINES as usize)
        .map(|row| (row.line, headings(&first, row.node)))
        .collect();
    let Some(mut grid) = GridStats::find_header(&rows) else { return Ok(draft) };
    // A header has several rows if its cells are merged downwards. Its last row has the names.
    let header_line = grid.line;
    for (record, (line, names)) in first.records.iter().zip(&rows).filter(|(record, _)| record.line > header_line) {
        if !grid.has_header || !first.children(record.node).any(|cell| Merged::of(&first, cell) == Merged::Down) {
            break;
        }
        (grid.line, grid.names) = (*line, names.iter().map(|name| name.trim().to_owned()).collect());
    }
    let (start, mut errors) = (grid.line + u64::from(grid.has_header), BTreeSet::new());
    for tree in [Ok(first)].into_iter().chain(sheet.rows) {
        let tree = tree?;
        for row in tree.records.iter().filter(|row| row.line >= start) {
            let mut is_unreadable = false;
            for (index, cell) in tree.cells(row.node) {
                match (tree.kind(cell), tree.text(cell)) {
                    (ParsedKind::Null, _) => {}
                    _ if Merged::of(&tree, cell) == Merged::Across
                        && grid.names.get(index).is_none_or(String::is_empty) => {}
                    (ParsedKind::CellError, code) => drop(errors.insert(setting_literal(code))),
                    (ParsedKind::Invalid, _) => is_unreadable = true,
                    // Adding an exponent makes the number count as a float, the only type that accepts it.
                    (ParsedKind::Number, text) if has_lost_digits(text) => {
                        grid.add(index, ParsedKind::Number, &format!("{text}e0"))
                    }
                    (ParsedKind::Number, text) => {
                        grid.add(index, ParsedKind::Number, rounded_as_shown(text).as_deref().unwrap_or(text))
                    }
                    (kind, text) => grid.add(index, kind, text),
                }
            }
            grid.rows += 1;
            if is_unreadable {
                draft.unreadable.add(row.line);
            }
        }
    }
    if !errors.is_empty() {
        draft.options.push(format!("nulls = ['', {}]", Vec::from_iter(errors).join(", ")));
    }
    Ok(grid.complete(draft))
}

struct GridStats {
    /// The line of the header, or of the first row if there is no header.
    line: u64,
    has_header: bool,
    names: Vec<String>,
    values: Vec<ScalarStats>,
    rows: u64,
}

impl GridStats {
    /// Skips title rows, which fill at most half of the fields. The next row is the header, unless it looks like data.
    fn find_header(rows: &[NumberedRow]) -> Option<GridStats> {
        let filled = |fields: &[String]| fields.iter().filter(|field| !field.trim().is_empty()).count();
        let most = rows.iter().map(|(_, fields)| filled(fields)).max()?;
        let is_title = |fields: &[String]| {
            let starts_blank = most == 2 && fields.len() == 2 && fields[0].is_empty();
            filled(fields) * 2 <= most && !starts_blank
        };
        let (line, fields) = rows.iter().find(|(_, fields)| !is_title(fields))?;
        let is_value = |field: &&String| {
            let mut scalars = ScalarStats::default();
            scalars.add(ParsedKind::Text, field.trim().trim_start_matches('0'));
            let is_digits =
                field.contains(|character: char| character.is_ascii_digit()) && !field.contains(char::is_alphabetic);
            is_digits || !matches!(scalars.shape('.'), InferredShape::Scalar { data_type: Type::String(_), .. })
        };
        let values: Vec<&String> = fields.iter().filter(is_value).collect();
        // A report often has periods such as `2023` and `2024` as its column names.
        let is_year = |field: &&String| {
            field.get(..4).and_then(|year| year.parse().ok()).is_some_and(|year| (1900..2100).contains(&year))
        };
        let are_periods =
            values.len() > 1 && values.len() < fields.len() && values.iter().all(is_year) && values.is_sorted();
        let is_in_rows = |field: &&String| {
            rows.iter().skip_while(|(other, _)| other <= line).any(|(_, others)| {
                others
                    .iter()
                    .zip(fields)
                    .any(|(other, own)| own == *field && other.len() == own.len() && is_year(&other))
            })
        };
        let has_header = values.is_empty() || are_periods && !values.iter().all(is_in_rows);
        let names =
            fields.iter().map(|field| if has_header { field.trim().to_owned() } else { String::new() }).collect();
        Some(GridStats { line: *line, has_header, names, values: Vec::new(), rows: 0 })
    }

    fn add(&mut self, index: usize, kind: ParsedKind, text: &str) {
        if !text.trim().is_empty() {
            self.values.resize_with(self.values.len().max(index + 1), ScalarStats::default);
            self.values[index].add(kind, text);
        }
    }

    fn complete(mut self, mut draft: StreamDraft) -> StreamDraft {
        let width = self.names.len().max(self.values.len());
        self.names.resize(width, String::new());
        self.values.resize_with(width, ScalarStats::default);
        let needs = |mark| self.values.iter().any(|values| values.needs(mark));
        let mark = if needs(',') && !needs('.') { ',' } else { '.' };
        if needs(',') && needs('.') {
            let remark = "Some numbers have a point and some a comma. If the point marks thousands, set `decimal` and `thousands`.";
            draft.remarks.push(remark.to_owned());
        }
        let folded: Vec<String> = self.names.iter().map(|name| fold_case(name)).collect();
        let mut has_names = false;
        for (index, (name, values)) in self.names.into_iter().zip(self.values).enumerate() {
            // Skip a column with no name and no values. It is a margin, or comes from a delimiter at the end of each
            // row.
            if (self.has_header || index > 0 && index + 1 == width) && name.is_empty() && values.count == 0 {
                continue;
            }
            let is_alone = !name.is_empty() && folded.iter().filter(|other| **other == folded[index]).count() == 1;
            let by_name = string_literal(&name).filter(|_| is_alone);
            has_names |= by_name.is_some();
            let by_position = if self.has_header { (index + 1).to_string() } else { String::new() };
            let value =
                InferredType { nullable: values.count < self.rows || values.count == 0, shape: values.shape(mark) };
            draft.columns.push(InferredField {
                is_found_by_name: is_alone,
                from: by_name.or(Some(by_position)),
                name,
                value,
            });
        }
        if !self.has_header {
            draft.options.push("header = false".to_owned());
            draft
                .remarks
                .push("The first row looks like data, so the columns go in order. Give them names.".to_owned());
        }
        if self.line > 1 && (!has_names || self.line > MAX_HEADER_LINES) {
            draft.options.push(format!("skip = {}", self.line - 1));
        }
        draft.options.extend((mark == ',').then(|| "decimal = ','".to_owned()));
        draft
    }
}
