//! The shared part of formats that have a schema and are read as Arrow batches, such as Parquet and ORC.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Fields, Schema};
use elt_plan::{Column, Compression, FileOptions, PathStep};

use super::content::Content;
use super::error::ReadError;
use super::interface::{Chunk, Format, OpenedFile, Piece, PieceOptions};
use super::names::FieldNames;
use super::seekable::Seekable;
use super::typing::{
    BoundField, DeclaredPaths, RejectedRows, RowTyper, ValueOrigin, absent_from_schema, bind_to_schema, fit_bound,
};
use crate::base::{Value, values};
use crate::lake::raw::{COMMITTED_AT, OPERATION};

pub(super) type RecordBatches = Box<dyn Iterator<Item = Result<RecordBatch, ReadError>> + Send>;

/// A file whose schema has been read.
pub(super) struct TableFile {
    pub(super) fields: Fields,
    pub(super) read: ReadFields,
}

/// Starts reading. It takes the indexes of the wanted fields, in ascending order.
type ReadFields = Box<dyn FnOnce(&[usize]) -> Result<RecordBatches, ReadError>>;

pub(super) type OpenTableFile = fn(Seekable) -> Result<TableFile, ReadError>;

/// Implements `Format` for any function that opens a `TableFile`.
#[derive(Debug)]
pub(super) struct TableFormat {
    open: OpenTableFile,
    compression: Option<Compression>,
    typer: Arc<RowTyper>,
}

impl TableFormat {
    pub(super) fn new(open: OpenTableFile, options: &FileOptions, columns: &[Column]) -> TableFormat {
        let typer = Arc::new(RowTyper::new(columns, ValueOrigin::Table, &options.notation));
        TableFormat { open, compression: options.compression, typer }
    }
}

impl Format for TableFormat {
    fn open(&self, name: &str, content: Content) -> Result<Option<OpenedFile>, ReadError> {
        let selection = content.selection.clone();
        let mut file = content.into_seekable(name, self.compression)?;
        file.selection = selection.clone();
        if file.size() == 0 { Ok(None) } else { (self.open)(file)?.bind_selected(&self.typer, selection).map(Some) }
    }
}

impl TableFile {
    /// Finds each declared column in the schema, and starts reading only the fields that are needed.
    pub(super) fn bind_columns(self, typer: &Arc<RowTyper>) -> Result<OpenedFile, ReadError> {
        self.bind_selected(typer, None)
    }

    /// As `bind_columns`, for a file whose reader returns only the rows of `selection`.
    fn bind_selected(self, typer: &Arc<RowTyper>, selection: Option<BooleanBuffer>) -> Result<OpenedFile, ReadError> {
        let (mut declared, mut bindings) = (DeclaredPaths::default(), Vec::new());
        // The last two fields of a file of changes are not the source's, so no message names them.
        let of_source = match &self.fields[..] {
            [own @ .., operation, time] if operation.name() == OPERATION && time.name() == COMMITTED_AT => own.into(),
            _ => self.fields.clone(),
        };
        let (own_names, source_names) = (FieldNames::of_schema(&self.fields), FieldNames::of_schema(&of_source));
        for target in &typer.columns {
            let is_own = target.column.field_names().any(|name| [OPERATION, COMMITTED_AT].contains(&name));
            let binding = bind_to_schema(
                target,
                &typer.columns,
                if is_own { (&self.fields, &own_names) } else { (&of_source, &source_names) },
                "the table",
            )?;
            for BoundField { field, path } in &binding {
                declared.add(&[&[PathStep::Name(self.fields[*field].name().clone())], &path[..]].concat(), target);
            }
            bindings.push(binding);
        }
        let mut undeclared = Vec::new();
        declared.search_type(&DataType::Struct(of_source.clone()), "", &mut undeclared);

        let absent = absent_from_schema(&typer.columns, &of_source, "");

        let mut wanted: Vec<usize> = bindings.iter().flatten().map(|bound| bound.field).collect();
        wanted.sort_unstable();
        wanted.dedup();
        // Some readers cannot count the rows without reading at least one column.
        if wanted.is_empty() && !self.fields.is_empty() {
            wanted.push(0);
        }
        bindings
            .iter_mut()
            .flatten()
            .for_each(|BoundField { field, .. }| *field = wanted.partition_point(|other| other < field));
        let binding = Arc::new(BoundColumns { typer: Arc::clone(typer), fields: bindings });
        // Convert an empty batch, so that a missing field of a struct is reported even if the file has no rows.
        let schema = Schema::new(wanted.iter().map(|&field| Arc::clone(&self.fields[field])).collect::<Fields>());
        binding.chunk(&RecordBatch::new_empty(Arc::new(schema)), &|_| 0, false)?;

        let mut earlier = 0;
        let pieces = (self.read)(&wanted)?.map(move |rows| {
            let (rows, binding, before) = (rows?, Arc::clone(&binding), earlier);
            let selected = selection.as_ref().map_or(Vec::new(), |selection| {
                selection.slice(before, selection.len() - before).set_indices().take(rows.num_rows()).collect()
            });
            earlier += selected.last().map_or(rows.num_rows(), |last| last + 1);
            let line = move |row: usize| (before + selected.get(row).unwrap_or(&row) + 1) as u64;
            Ok(Box::new(move |wanted: PieceOptions| binding.chunk(&rows, &line, wanted.lines)) as Piece)
        });
        Ok(OpenedFile { undeclared: Some(undeclared), absent, note: None, pieces: Box::new(pieces) })
    }
}

struct BoundColumns {
    typer: Arc<RowTyper>,
    /// For each column, its fields. Their indexes count only the fields that are read.
    fields: Vec<Vec<BoundField>>,
}

impl BoundColumns {
    /// These files have no lines or text. So a reject's line is its row number, and its record is the row as JSON.
    fn chunk(&self, rows: &RecordBatch, line: &dyn Fn(usize) -> u64, with_lines: bool) -> Result<Chunk, ReadError> {
        let name = |field: usize| rows.schema_ref().field(field).name();
        let columns = self.typer.columns.iter().zip(&self.fields).map(|(target, binding)| {
            fit_bound(target, binding, rows.num_rows(), |field| {
                Ok((name(field).as_str(), Arc::clone(rows.column(field))))
            })
        });
        let text = |row| {
            let value = |array: &ArrayRef| values(&array.slice(row, 1)).ok().and_then(|mut values| values.pop());
            let value = |array| value(array).unwrap_or_else(|| Value::Other("out of range".to_owned()));
            let fields = rows.columns().iter().enumerate().map(|(field, array)| (name(field).clone(), value(array)));
            Value::Struct(fields.collect()).to_json()
        };
        self.typer.assemble(columns.collect::<Result<_, _>>()?, RejectedRows::new(), with_lines, line, text)
    }
}

/// Aims at 8 MiB and at most 8,192 rows in a piece, so that long rows do not fill the memory.
pub(super) fn rows_per_piece(bytes_in_row: u64) -> usize {
    ((8 << 20) / bytes_in_row.max(1)).clamp(1, 8192) as usize
}
