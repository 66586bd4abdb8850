//! Finds a file's header and delimiter, and binds the declared columns to its fields.

use std::collections::HashSet;

use elt_plan::{Column, CsvOptions};

use super::blocks::after_lines;
use super::error::CsvError;
use super::records::{CsvRecords, CsvSyntax, QuoteError};
use super::width::RowWidth;
use crate::connect::format::encoding::count_lines;
use crate::connect::format::error::ReadError;
use crate::connect::format::header::{FieldList, is_found_by_name, named_columns, shown_name, wanted_position};
use crate::connect::format::limits::MAX_HEADER_LINES;
use crate::connect::format::names::FieldNames;
use crate::connect::format::names::{fold_case, similar_name};

pub(super) const DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];

#[derive(Debug)]
pub(super) struct CsvLayout {
    pub(super) syntax: CsvSyntax,
    pub(super) width: RowWidth,
    /// For each column, the indexes of its fields. A column with several names may have several, and an optional column
    /// may have none.
    pub(super) bindings: Vec<Vec<usize>>,
    pub(super) undeclared: Vec<String>,
    /// The offset at which the data starts.
    pub(super) start: usize,
    /// The number of lines above the header, or 0 if none of them has text.
    pub(super) skipped_lines: u64,
}

/// A record that may be the header, or the first row.
struct HeaderCandidate {
    syntax: CsvSyntax,
    fields: Vec<String>,
    start: usize,
    end: usize,
    quote_error: Option<QuoteError>,
}

/// The first lines of a file, with the options and columns that they must match.
pub(super) struct LayoutSearch<'a> {
    pub(super) text: &'a str,
    /// The line on which `text` starts.
    pub(super) line: u64,
    pub(super) options: &'a CsvOptions,
    pub(super) columns: &'a [Column],
}

impl LayoutSearch<'_> {
    pub(super) fn layout(&self) -> Result<CsvLayout, ReadError> {
        let named = named_columns(self.columns, self.options.header);
        let mut first = if named.is_empty() { self.first_record()? } else { self.header(&named)? };
        let line = self.line_at(first.start);
        if let Some(QuoteError::UnclosedQuote(_)) = first.quote_error {
            return Err(ReadError::new(line, CsvError::UnclosedQuote));
        }
        let width = match self.options.header {
            true => RowWidth::under_header(&first.fields, &self.text[first.end..], &first.syntax),
            false => RowWidth::exactly(first.fields.len()),
        };
        first.fields.resize(width.fields, String::new());
        let columns = Vec::from_iter(self.columns);
        let names = FieldNames::new(&first.fields);
        let header = FieldList { fields: &names, columns: &columns, holder: "the header" };
        let bind = |(index, column)| self.bind(index, column, &header).map_err(|error| error.at_line(line));
        let bindings: Vec<_> = self.columns.iter().enumerate().map(bind).collect::<Result<_, _>>()?;
        let mut taken = vec![false; first.fields.len()];
        bindings.iter().flatten().for_each(|&field| taken[field] = true);
        // If every row ends with a delimiter, the empty last field must not be reported as undeclared.
        if !self.options.header && width.ends_blank(self.text, &first.syntax) {
            taken[width.fields - 1] = true;
        }
        let name = |(index, field): (usize, &String)| shown_name(index, field, self.options.header);
        let undeclared = first.fields.iter().enumerate().filter(|(index, _)| !taken[*index]).map(name);
        Ok(CsvLayout {
            width,
            undeclared: undeclared.filter(|name| !name.is_empty()).collect(),
            start: if self.options.header { first.end } else { 0 },
            skipped_lines: if self.text[..first.start].contains(char::is_alphanumeric) { line - self.line } else { 0 },
            bindings,
            syntax: first.syntax,
        })
    }

    fn line_at(&self, offset: usize) -> u64 {
        self.line + count_lines(&self.text.as_bytes()[..offset])
    }

    fn syntax(&self, delimiter: &str) -> CsvSyntax {
        CsvSyntax { delimiter: delimiter.into(), quote: self.options.quote, escape: self.options.escape }
    }

    fn delimiters(&self) -> Vec<&str> {
        self.options.delimiter.as_deref().map_or(DELIMITERS.to_vec(), |stated| vec![stated])
    }

    fn candidate(&self, offset: usize, delimiter: &str) -> Option<HeaderCandidate> {
        let syntax = self.syntax(delimiter);
        let mut records = CsvRecords::new(&self.text[offset..], &syntax);
        let record = records.next()?;
        let fields = records.texts(&record).map(str::to_owned).collect();
        let (start, end) = (offset + record.bytes.start, offset + records.position);
        Some(HeaderCandidate { fields, start, end, quote_error: record.quote_error, syntax })
    }

    /// Finds the first line that has the declared names. Each line is parsed on its own, because a title above the
    /// header may have an unmatched quote.
    fn header(&self, columns: &[&Column]) -> Result<HeaderCandidate, ReadError> {
        let mut closest: Option<(usize, HeaderCandidate)> = None;
        let mut offset = 0;
        let names = || columns.iter().flat_map(|column| column.field_names());
        for _ in 0..MAX_HEADER_LINES {
            for candidate in self.delimiters().into_iter().filter_map(|delimiter| self.candidate(offset, delimiter)) {
                let fields: HashSet<String> = candidate.fields.iter().map(|field| fold_case(field)).collect();
                let holds = |column: &Column| column.field_names().any(|name| fields.contains(&fold_case(name)));
                let held = columns.iter().filter(|column| holds(column)).count();
                if held > 0 && columns.iter().all(|column| column.optional || holds(column)) {
                    return Ok(candidate);
                }
                if closest.as_ref().is_none_or(|(most, other)| {
                    held > *most || held == *most && other.fields.len() == 1 && candidate.fields.len() > 1
                }) {
                    closest = Some((held, candidate));
                }
            }
            offset += after_lines(&self.text.as_bytes()[offset..], 1);
        }
        match closest {
            // Return the closest line, so that binding reports which names it lacks.
            Some((held, candidate))
                if held > 0 || names().any(|name| similar_name(name, &candidate.fields).is_some()) =>
            {
                Ok(candidate)
            }
            _ => {
                let names = names().take(5).map(str::to_owned).collect();
                if self.text.contains('\0') {
                    return Err(ReadError::new(None, CsvError::NoHeaderInBinaryData { names }));
                }
                let first_line = self.text.trim_start().lines().next().unwrap_or_default().to_owned();
                Err(ReadError::new(None, CsvError::NoHeader { names, first_line }))
            }
        }
    }

    /// Used when no column is found by name. Chooses the delimiter that gives enough fields, and the same number in
    /// each row.
    fn first_record(&self) -> Result<HeaderCandidate, ReadError> {
        let positions = self.columns.iter().enumerate().filter(|(_, column)| !column.optional);
        let needed = positions.map(|(index, column)| wanted_position(index, column)).max().unwrap_or(1);
        let all = self.delimiters();
        let mut fitting: Vec<HeaderCandidate> =
            all.iter().filter_map(|delimiter| self.candidate(0, delimiter)).collect();
        fitting.retain(|candidate| needed > 1 && candidate.fields.len() >= needed);
        let notation = &self.options.notation;
        let is_in_numbers =
            |delimiter: &[u8]| delimiter == b"," && (notation.decimal == ',' || notation.thousands == Some(','));
        let fallback = all.iter().find(|delimiter| !is_in_numbers(delimiter.as_bytes())).unwrap_or(&all[0]);
        if fitting.len() > 1 {
            let is_steady = |first: &HeaderCandidate| {
                CsvRecords::new(self.text, &first.syntax)
                    .take(20)
                    .all(|record| record.quote_error.is_none() && record.fields.len() == first.fields.len())
            };
            fitting.retain(|candidate| !is_in_numbers(&candidate.syntax.delimiter) && is_steady(candidate));
            if fitting.len() != 1 {
                return Err(ReadError::new(self.line, CsvError::AmbiguousDelimiter));
            }
        }
        fitting
            .pop()
            .or_else(|| self.candidate(0, fallback))
            .ok_or_else(|| ReadError::new(self.line, CsvError::TooManyBlankLines))
    }

    fn bind(&self, index: usize, column: &Column, header: &FieldList) -> Result<Vec<usize>, ReadError> {
        if is_found_by_name(column, self.options.header) {
            return header.fields_of(column);
        }
        match wanted_position(index, column) {
            position if (1..=header.fields.len()).contains(&position) => Ok(vec![position - 1]),
            _ if column.optional => Ok(Vec::new()),
            position => {
                let (column, fields) = (column.name.clone(), header.fields.len());
                Err(ReadError::new(None, CsvError::TooFewFields { column, position, fields }))
            }
        }
    }
}
