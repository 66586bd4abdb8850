//! Chooses the sheet of a workbook, finds its header, and binds the declared columns to its cells.

use std::sync::Arc;

use elt_plan::{Column, FileOptions, excerpt};

use super::cells::open_sheet;
use super::error::SheetError;
use super::merges::{Merged, headings};
use crate::base::counted;
use crate::connect::format::content::Content;
use crate::connect::format::error::ReadError;
use crate::connect::format::header::{
    FieldList, absent_from_header, is_found_by_name, named_columns, shown_name, wanted_position,
};
use crate::connect::format::interface::{Format, OpenedFile, Piece, PieceOptions};
use crate::connect::format::limits::MAX_HEADER_LINES;
use crate::connect::format::names::{FieldNames, is_same_name};
use crate::connect::format::seekable::Seekable;
use crate::connect::format::tree::{ParsedRecord, Tree};
use crate::connect::format::typing::{ColumnTarget, PathMatch, RowTyper, ValueOrigin, first_present};
use crate::connect::format::untyped::Sheet;

const ALL_NAMES: usize = usize::MAX;

#[derive(Debug)]
pub(in crate::connect::format) struct Xlsx {
    options: FileOptions,
    columns: Vec<Column>,
    typer: Arc<RowTyper>,
}

impl Xlsx {
    pub(in crate::connect::format) fn new(options: FileOptions, columns: &[Column]) -> Xlsx {
        Xlsx {
            typer: Arc::new(RowTyper::new(columns, ValueOrigin::Sheet, &options.notation)),
            options,
            columns: columns.to_vec(),
        }
    }

    /// Finds the first row that has all the required names, or else the row that has the most. Returns its index, and
    /// either `ALL_NAMES` or the number of names that it has.
    fn header(&self, tree: &Tree) -> (usize, usize) {
        let columns = named_columns(&self.columns, self.options.header);
        let score = |row: usize| {
            let has = |name| tree.children(tree.records[row].node).any(|cell| is_same_name(tree.text(cell), name));
            let held = columns.iter().filter(|column| column.field_names().any(has)).count();
            let is_whole = held > 0 && columns.iter().all(|column| column.optional || column.field_names().any(has));
            (row, if is_whole { ALL_NAMES } else { held })
        };
        (0..tree.records.len().min(MAX_HEADER_LINES as usize))
            .rev()
            .map(score)
            .max_by_key(|(_, held)| *held)
            .unwrap_or((0, 0))
    }

    /// Opens the sheet to read. Returns it, its first tree, and whether a cover sheet was skipped. The first sheet is a
    /// cover if it has none of the declared names, and exactly one other sheet has them all.
    fn sheet(&self, file: &Seekable) -> Result<(Sheet, Option<Tree>, bool), ReadError> {
        let start = |options: &FileOptions| {
            let mut sheet = open_sheet(file.clone(), options)?;
            let first = sheet.rows.next().transpose()?;
            Ok::<_, ReadError>((first.as_ref().map_or(0, |first| self.header(first).1), sheet, first))
        };
        let (held, sheet, first) = start(&self.options)?;
        let has_names = self.columns.iter().any(|column| is_found_by_name(column, self.options.header));
        let mut found = Vec::new();
        for other in sheet.visible.iter().filter(|_| held == 0 && has_names && self.options.sheet.is_none()) {
            if let (ALL_NAMES, sheet, first) =
                start(&FileOptions { sheet: Some(other.clone()), ..self.options.clone() })?
            {
                found.push((sheet, first, true));
            }
            if found.len() > 1 {
                break;
            }
        }
        Ok(found.pop().filter(|_| found.is_empty()).unwrap_or((sheet, first, false)))
    }

    fn bind(&self, index: usize, column: &Column, header: &FieldList) -> Result<Vec<usize>, ReadError> {
        match is_found_by_name(column, self.options.header) {
            true => header.fields_of(column),
            false => Ok(vec![wanted_position(index, column) - 1]),
        }
    }
}

impl Format for Xlsx {
    fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
        let file = content.into_seekable(name, self.options.compression)?;
        if file.size() == 0 {
            return Ok(None);
        }
        let (Sheet { name: sheet, others, rows, .. }, first, skipped_cover_sheet) = self.sheet(&file)?;
        let others: Vec<String> =
            others.iter().filter(|_| self.options.sheet.is_none()).map(|other| excerpt(other)).collect();
        let advice =
            if others.is_empty() { String::new() } else { format!("; `sheet` can choose {}", others.join(" or ")) };
        let mut first = match first {
            Some(first) => first,
            None if others.is_empty() => return Ok(None),
            None => return Err(ReadError::new(None, SheetError::Empty { sheet }).followed_by(&advice)),
        };
        let (header, _) = self.header(&first);
        let (line, fields) = (first.records[header].line, headings(&first, first.records[header].node));
        let holder = format!("the header of {}", excerpt(&sheet));
        let columns = Vec::from_iter(&self.columns);
        let indexed = FieldNames::new(&fields);
        let names = FieldList { fields: &indexed, columns: &columns, holder: &holder };
        let bind = |(index, column)| {
            self.bind(index, column, &names).map_err(|error| error.at_line(line).followed_by(&advice))
        };
        let bindings: Arc<[Vec<usize>]> = self.columns.iter().enumerate().map(bind).collect::<Result<_, _>>()?;
        if bindings.iter().all(Vec::is_empty) {
            return Err(ReadError::new(None, SheetError::NoHeader { sheet }).followed_by(&advice));
        }
        // A header has several rows if the cell with a declared name is merged downwards.
        let continues_header = |record: &&ParsedRecord| {
            let mut cells = bindings.iter().flatten().filter_map(|&field| first.cell(record.node, field));
            cells.any(|cell| Merged::of(&first, cell) == Merged::Down)
        };
        let height = 1 + first.records[header + 1..].iter().take_while(continues_header).count();
        first.records.drain(..header + if self.options.header { height } else { 0 });

        let unread = fields
            .iter()
            .enumerate()
            .filter(|(index, field)| !bindings.iter().any(|bound| bound.contains(index)) && !field.trim().is_empty());
        let undeclared = Some(unread.map(|(index, field)| shown_name(index, field, self.options.header)).collect());
        let absent = absent_from_header(&self.columns, &bindings, self.options.header);
        let skipped =
            format!("skipped {} above the header", counted(line.saturating_sub(1 + self.options.skip), "row"));
        let chosen = skipped_cover_sheet.then(|| format!("read the sheet {}, which has the header", excerpt(&sheet)));
        let note = chosen
            .into_iter()
            .chain((header > 0).then_some(skipped))
            .reduce(|first, second| first + ", and " + &second);
        let typer = Arc::clone(&self.typer);
        let pieces = [Ok(first)].into_iter().chain(rows).map(move |tree| {
            let (tree, typer, bindings) = (tree?, Arc::clone(&typer), Arc::clone(&bindings));
            Ok(Box::new(move |wanted: PieceOptions| {
                let cells = |&field: &usize| -> Vec<PathMatch> {
                    let cell =
                        |record: &ParsedRecord| tree.cell(record.node, field).map_or(PathMatch::Absent, PathMatch::One);
                    tree.records.iter().map(cell).collect()
                };
                let column = |(target, fields): (&ColumnTarget, &Vec<usize>)| match fields.is_empty() {
                    true => vec![PathMatch::Absent; tree.records.len()],
                    false => first_present(target, &tree, fields.iter().map(cells)),
                };
                let values: Vec<_> = typer.columns.iter().zip(bindings.iter()).map(column).collect();
                typer.type_values(&tree, &values, wanted.lines)
            }) as Piece)
        });
        Ok(Some(OpenedFile { undeclared, absent, note, pieces: Box::new(pieces) }))
    }
}
