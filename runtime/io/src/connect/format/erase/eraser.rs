//! A stream's format together with its erased values.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use elt_plan::{Column, Dataset, FileKind, FileOptions, FormatOptions, Node, Origin, Type, ValueNotation};

use crate::base::{Error, Result, Settings};
use crate::connect::format::archive::Archive;
use crate::connect::format::content::Content;
use crate::connect::format::error::ReadError;
use crate::connect::format::interface::{Chunk, Format, PieceOptions};
use crate::connect::format::options::format_options;
use crate::connect::format::registry::format;
use crate::connect::format::reject::Reject;
use crate::connect::format::table::{RecordBatches, TableFile};
use crate::connect::format::typing::{RowTyper, ValueOrigin};
use crate::lake::raw::{ErasedValues, is_field_separator};

#[derive(Clone)]
pub struct RecordEraser {
    /// For archives, the options of their entries, and the pattern that chooses those.
    pub(super) options: FormatOptions,
    pub(super) member: Option<String>,
    /// The declared columns, and then those erased ones that are no longer declared.
    pub(super) columns: Vec<Column>,
    pub(super) erased: Vec<ErasedValues>,
    /// For each of `erased`, the index of its column.
    pub(super) indices: Vec<usize>,
}

/// A file that can be read several times. Reading blocks.
#[derive(Clone, Copy)]
pub struct RawContent<'a> {
    /// Its name in the source.
    pub name: &'a str,
    pub open: &'a dyn Fn() -> Result<Content>,
}

impl RecordEraser {
    /// Returns `None` if no value has been erased.
    pub fn new(settings: &Settings, node: &Node, erased: &[ErasedValues]) -> Result<Option<RecordEraser>> {
        let Some(dataset) = node.dataset().filter(|_| !erased.is_empty()) else { return Ok(None) };
        let ((options, member), mut columns) = (resolved_options(settings, node, dataset)?, node.columns.clone());
        let index = |values: &ErasedValues| {
            let then = &values.column;
            let is_same = |(index, own): (usize, &Column)| {
                let own = pinned(&options, index, own);
                own.name == then.name && own.from == then.from && own.data_type == then.data_type
            };
            columns.iter().enumerate().position(is_same).unwrap_or_else(|| {
                let from = then.from.clone().or_else(|| Some(Origin::Name(then.name.clone())));
                columns.push(Column { name: format!("elt erased {}", columns.len()), from, ..lenient(then) });
                columns.len() - 1
            })
        };
        let indices = erased.iter().map(index).collect();
        Ok(Some(RecordEraser { options, member, columns, erased: erased.to_vec(), indices }))
    }

    /// A declared column, in the form in which an erasure stores it.
    pub fn stored_column(settings: &Settings, node: &Node, index: usize) -> Result<Column> {
        let dataset = node.dataset().ok_or_else(|| Error::bug("only a stream has erased values"))?;
        Ok(pinned(&resolved_options(settings, node, dataset)?.0, index, &node.columns[index].as_read()))
    }

    pub fn erased(&self) -> &[ErasedValues] {
        &self.erased
    }

    pub(super) fn kind(&self) -> Option<FileKind> {
        if let FormatOptions::File(options) = &self.options { Some(options.kind) } else { None }
    }

    /// Calls `work` with each of an archive's entries that the stream reads, and with its index in the archive.
    pub(super) fn each_entry(
        &self,
        file: RawContent,
        work: &mut dyn FnMut(usize, RawContent) -> Result<()>,
    ) -> Result<()> {
        let in_file = |error: ReadError| error.in_file(file.name);
        let (Some(archive), Some(member)) = (Archive::open(file.name, (file.open)()?).map_err(in_file)?, &self.member)
        else {
            return Ok(());
        };
        let (entries, archive) = (archive.matching(member).map_err(in_file)?, RefCell::new(archive));
        entries.iter().try_for_each(|entry| {
            let open = || archive.borrow_mut().content(entry).map_err(in_file);
            work(entry.index, RawContent { name: &entry.name, open: &open })
        })
    }

    pub(super) fn whole_format(&self) -> Arc<dyn Format> {
        format(self.options.clone(), &self.columns)
    }

    /// A reader that rejects a record only for the column at `index`, and that column's index in its rows.
    pub(super) fn format_for(&self, index: usize) -> (Arc<dyn Format>, usize) {
        if !matches!(self.options, FormatOptions::Csv(_)) {
            return (format(self.options.clone(), &[lenient(&pinned(&self.options, index, &self.columns[index]))]), 0);
        }
        // The other columns stay, since they help to find the header and the delimiter.
        let as_text = |(own, column): (usize, &Column)| match own == index {
            true => lenient(column),
            false => Column { data_type: Type::String(None), format: None, nullable: true, ..column.clone() },
        };
        (format(self.options.clone(), &Vec::from_iter(self.columns.iter().enumerate().map(as_text))), index)
    }

    /// A bit for each row of a database, set if it has an erased value.
    pub fn matches(&self, rows: &RecordBatch) -> Result<BooleanBuffer> {
        let mut all = BooleanBuffer::new_unset(rows.num_rows());
        for (values, &index) in self.erased.iter().zip(&self.indices) {
            let column = [lenient(&self.columns[index])];
            let typer = Arc::new(RowTyper::new(&column, ValueOrigin::Table, &ValueNotation::default()));
            let own = rows.clone();
            let read = move |wanted: &[usize]| Ok(Box::new([Ok(own.project(wanted)?)].into_iter()) as RecordBatches);
            let file = TableFile { fields: rows.schema_ref().fields().clone(), read: Box::new(read) };
            let in_rows = |error: ReadError| error.in_file("the source's rows");
            let mut found = BooleanBufferBuilder::new(rows.num_rows());
            for piece in file.bind_columns(&typer).map_err(in_rows)?.pieces {
                let chunk = piece.and_then(|piece| piece(PieceOptions::default())).map_err(in_rows)?;
                let good = values.matches(chunk.rows.column(0))?;
                for record in records(&chunk) {
                    found.append(record.map_or_else(|reject| mentions(values, &reject.record), |row| good.value(row)));
                }
            }
            all = &all | &found.finish();
        }
        Ok(all)
    }
}

fn resolved_options(settings: &Settings, node: &Node, dataset: &Dataset) -> Result<(FormatOptions, Option<String>)> {
    let (options, member) = match format_options(settings, node, dataset)? {
        FormatOptions::Zip { member, entries } => (*entries, Some(member)),
        other => (other, None),
    };
    Ok(match options {
        FormatOptions::Parquet => (FormatOptions::File(FileOptions::new(FileKind::Parquet)), member),
        other => (other, member),
    })
}

fn lenient(column: &Column) -> Column {
    Column { nullable: true, optional: true, ..column.clone() }
}

/// The column with its position stated, if it is found by its place among the declared ones.
fn pinned(options: &FormatOptions, index: usize, column: &Column) -> Column {
    let has_names = match options {
        FormatOptions::Csv(options) => options.header,
        FormatOptions::File(options) => options.header && options.kind != FileKind::Rcfile,
        _ => true,
    };
    Column { from: column.from.clone().or((!has_names).then_some(Origin::Position(index + 1))), ..column.clone() }
}

/// Each record of a chunk, in order: the index of its row, or its reject.
pub(super) fn records(chunk: &Chunk) -> impl Iterator<Item = Result<usize, &Reject>> {
    let (mut rejects, mut rows) = (chunk.rejects.iter().peekable(), 0);
    (0..chunk.rows.num_rows() + chunk.rejects.len()).map(move |position| {
        rejects.next_if(|reject| reject.position == position).map_or_else(
            || {
                rows += 1;
                Ok(rows - 1)
            },
            Err,
        )
    })
}

/// Whether a record that gives its column no value has a distinctive value in any field, or any value after the name of
/// the column's field.
pub(super) fn mentions(values: &ErasedValues, record: &str) -> bool {
    values.among_fields(record).into_iter().any(|found| {
        let label = record[..found.start].rsplit(is_field_separator).map(str::trim).find(|part| !part.is_empty());
        let is_labelled = values.column.field_names().any(|name| label == Some(name));
        is_labelled || values.is_distinctive(&record[found])
    })
}

/// Passes each chunk of a file to `take`. The inner error says that the file cannot be read in this format.
pub(super) fn read_chunks(
    format: &dyn Format,
    file: RawContent,
    take: &mut dyn FnMut(&Chunk) -> Result<()>,
) -> Result<Result<()>> {
    let content = (file.open)()?;
    let failure = content.failure();
    let unreadable = |error: ReadError| match failure.get() {
        Some(failure) => Err(failure),
        None => Ok(Err(error.in_file(file.name))),
    };
    let opened = match format.open(file.name, content) {
        Ok(opened) => opened,
        Err(error) => return unreadable(error),
    };
    for piece in opened.into_iter().flat_map(|opened| opened.pieces) {
        match piece.and_then(|piece| piece(PieceOptions { lines: true, ..PieceOptions::default() })) {
            Ok(chunk) => take(&chunk)?,
            Err(error) => return unreadable(error),
        }
    }
    failure.get().map_or(Ok(Ok(())), Err)
}
