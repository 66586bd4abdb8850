//! Brings new and stored rows to one schema: the rule's columns, and then tags that say where each row is from.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int8Array, Int64Array, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Schema, SchemaRef};
use elt_compiler::internal::KeyedNode;
use elt_io::base::{QuerySession, Result, Rows};
use elt_io::lake::table::DataFiles;
use elt_plan::{Keyed, VALID_FROM, VALID_TO};
use futures::StreamExt;

use super::row::{FILE_SHIFT, FROM_TABLE, RowKind};

/// The origin, position, kind and times of a row, as `row.rs` defines them.
pub(super) const TAGS: [(&str, DataType); 5] = [
    ("elt origin", DataType::Int64),
    ("elt place", DataType::Int64),
    ("elt mark", DataType::Int8),
    ("elt time", DataType::Int64),
    ("elt until", DataType::Int64),
];

/// The columns that a kept file has after the rule's.
pub(crate) const KEPT_COLUMNS: [(&str, DataType); 2] = [("_elt_time", DataType::Int64), ("_elt_mark", DataType::Int8)];

pub(crate) struct FoldSchemas {
    /// The number of the rule's columns.
    pub(super) width: usize,
    pub(super) key: Vec<usize>,
    pub(crate) tagged: SchemaRef,
    pub(crate) kept: SchemaRef,
    table: SchemaRef,
    /// The step's output.
    pub(super) result: SchemaRef,
}

impl FoldSchemas {
    /// `input` and `result` are the schemas of the step's input and output.
    pub(crate) fn new(keyed: &Keyed, input: &Schema, result: SchemaRef) -> Result<FoldSchemas> {
        let width = input.fields().len() - KeyedNode::MARKS;
        let extended = |extra: &[(&str, DataType)]| {
            let own = input.fields()[..width].iter().map(|field| (field.name().as_str(), field.data_type().clone()));
            let fields = own.chain(extra.iter().cloned()).map(|(name, data_type)| Field::new(name, data_type, true));
            Arc::new(Schema::new(Vec::from_iter(fields)))
        };
        let times =
            result.fields().get(width).map(|time| [VALID_FROM, VALID_TO].map(|name| (name, time.data_type().clone())));
        Ok(FoldSchemas {
            width,
            key: keyed.by.iter().map(|name| input.index_of(name)).collect::<Result<_, _>>()?,
            tagged: extended(&TAGS),
            kept: extended(&KEPT_COLUMNS),
            table: extended(times.as_ref().map_or(&[], |times| times)),
            result,
        })
    }

    pub(crate) fn key_schema(&self) -> Result<SchemaRef> {
        Ok(Arc::new(self.tagged.project(&self.key)?))
    }

    pub(crate) fn key_of(&self, rows: &RecordBatch) -> Vec<ArrayRef> {
        self.key.iter().map(|&index| Arc::clone(rows.column(index))).collect()
    }

    pub(crate) fn tag_new(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (mut columns, no_time) = (rows.columns().to_vec(), new_null_array(&DataType::Int64, rows.num_rows()));
        for &index in &self.key {
            columns[index] = without_negative_zero(&columns[index]);
        }
        columns[self.width + 2] = cast(&columns[self.width + 2], &DataType::Int8)?;
        columns.extend([Arc::clone(&no_time), no_time]);
        Ok(RecordBatch::try_new(Arc::clone(&self.tagged), columns)?)
    }

    /// Reads and tags some ranges of one file's rows, or all of them.
    pub(super) fn stored_rows(
        self: Arc<Self>,
        origin: i64,
        number: usize,
        files: &DataFiles,
        ranges: Option<Vec<Range<usize>>>,
        session: &QuerySession,
    ) -> Rows {
        let schema = if origin == FROM_TABLE { &self.table } else { &self.kept };
        let stored = match ranges.clone() {
            Some(ranges) => files.read_ranges(number, schema, ranges, session),
            None => files.read(number, schema, session),
        };
        let mut wanted = ranges.unwrap_or_else(|| Vec::from_iter(std::iter::once(0..usize::MAX))).into_iter().flatten();
        let tag = move |rows: Result<RecordBatch>| {
            let (rows, width) = (rows?, self.width);
            let count = rows.num_rows();
            let no_time = || new_null_array(&DataType::Int64, count);
            let time = |index: usize| {
                rows.columns().get(width + index).map_or_else(|| Ok(no_time()), |time| cast(time, &DataType::Int64))
            };
            let (kind, until): (ArrayRef, _) = match origin {
                FROM_TABLE => (Arc::new(Int8Array::from_value(RowKind::Present as i8, count)), time(1)?),
                _ => (Arc::clone(rows.column(width + 1)), no_time()),
            };
            let positions = wanted.by_ref().take(count).map(|row| ((number as i64) << FILE_SHIFT) + row as i64);
            let tags: [ArrayRef; 5] = [
                Arc::new(Int64Array::from_value(origin, count)),
                Arc::new(Int64Array::from(Vec::from_iter(positions))),
                kind,
                time(0)?,
                until,
            ];
            Ok(RecordBatch::try_new(Arc::clone(&self.tagged), [&rows.columns()[..width], &tags].concat())?)
        };
        stored.map(tag).boxed()
    }
}

/// In SQL, `-0.0` and `0.0` are the same key.
fn without_negative_zero(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Float32 => {
            Arc::new(column.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| value + 0.0))
        }
        DataType::Float64 => {
            Arc::new(column.as_primitive::<Float64Type>().unary::<_, Float64Type>(|value| value + 0.0))
        }
        _ => Arc::clone(column),
    }
}
