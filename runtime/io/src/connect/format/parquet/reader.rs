//! Opens a Parquet file, and decodes the wanted fields as Arrow batches.

use std::io::BufReader;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Fields, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::ColumnDescriptor;

use super::spark::LegacyCalendar;
use crate::connect::format::error::ReadError;
use crate::connect::format::guard::guarded;
use crate::connect::format::leaves::{map_leaf_types, map_leaves, uuids};
use crate::connect::format::seekable::Seekable;
use crate::connect::format::table::{RecordBatches, TableFile, rows_per_piece};

const NAME: &str = "Parquet";

/// Each message completes "this cannot be read as Parquet (…)".
#[derive(Debug, thiserror::Error)]
enum RowGroupError {
    #[error(transparent)]
    Decoder(#[from] arrow::error::ArrowError),
    #[error("it states {stated} rows, and has {found}")]
    WrongRowCount { stated: i128, found: i128 },
}

pub(in crate::connect::format) fn open(file: Seekable) -> Result<TableFile, ReadError> {
    // Ignore the writer's Arrow schema. It only selects other in-memory layouts for the same values.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = guarded(NAME, || ArrowReaderMetadata::load(&file, options))?;
    // INT96 is decoded as nanoseconds by default, which overflow before 1677 and after 2262.
    let is_int96 = |leaf: &ColumnDescriptor| leaf.physical_type() == Physical::INT96;
    let decoded = with_leaves(&plain, is_int96, &DataType::Timestamp(TimeUnit::Microsecond, None));
    let metadata = match decoded == *plain.schema().fields() {
        true => plain,
        false => {
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(decoded)));
            guarded(NAME, || ArrowReaderMetadata::try_new(Arc::clone(plain.metadata()), options))?
        }
    };
    let fields = with_leaves(&metadata, |leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid), &DataType::Utf8);
    let all = fields.clone();
    let read = move |wanted: &[usize]| {
        let fields: Fields = wanted.iter().map(|&field| Arc::clone(&all[field])).collect();
        let rows = rows_per_piece(metadata.metadata().row_groups().iter().map(row_size).max().unwrap_or(0));
        let mask = ProjectionMask::roots(metadata.parquet_schema(), wanted.iter().copied());
        let legacy = LegacyCalendar::of(metadata.metadata().file_metadata(), &mask);
        let is_as_stored = legacy.is_none() && all == *metadata.schema().fields();
        let mut stated: i128 = metadata.metadata().row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
        let selection = file.selection.clone().filter(|selection| selection.count_set_bits() < selection.len());
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        if let Some(selection) = selection {
            stated = selection.count_set_bits() as i128;
            let (groups, rows) = selected_groups(builder.metadata().row_groups(), &selection);
            builder = builder.with_row_groups(groups).with_row_selection(rows);
        }
        let mut reader = guarded(NAME, || builder.with_projection(mask).with_batch_size(rows).build())?;
        let mut found = 0;
        let next = move || {
            let rows = guarded(NAME, || match reader.next().transpose()? {
                None if found != stated => Err(RowGroupError::WrongRowCount { stated, found }),
                rows => Ok(rows.inspect(|rows| found += rows.num_rows() as i128)),
            });
            let convert = |rows: RecordBatch| {
                let mut leaves = 0..;
                map_leaves(rows, &fields, &mut |array, to| match (&legacy, leaves.next()) {
                    _ if array.data_type() != to => Ok(uuids(array)),
                    (Some(legacy), Some(leaf)) => legacy.rebased(leaf, array),
                    _ => Ok(Arc::clone(array)),
                })
            };
            rows.transpose().map(|rows| if is_as_stored { rows } else { convert(rows?) })
        };
        Ok(Box::new(std::iter::from_fn(next)) as RecordBatches)
    };
    Ok(TableFile { fields, read: Box::new(read) })
}

/// The mean size of a row once it is decoded. A dictionary stores a repeated value once, so this is too small for a
/// file whose writer does not state the size of its texts.
fn row_size(group: &RowGroupMetaData) -> u64 {
    let columns = group.columns().iter();
    let texts = columns.filter_map(|column| column.unencoded_byte_array_data_bytes()).fold(0, i64::saturating_add);
    group.total_byte_size().max(texts).unsigned_abs() / group.num_rows().max(1).unsigned_abs()
}

/// The row groups that have selected rows, and those rows. To skip any other, the reader would decode its dictionaries.
fn selected_groups(groups: &[RowGroupMetaData], selection: &BooleanBuffer) -> (Vec<usize>, RowSelection) {
    let (mut indices, mut filters, mut start) = (Vec::new(), Vec::new(), 0);
    for (index, group) in groups.iter().enumerate() {
        let rows = selection.slice(start, (group.num_rows().max(0) as usize).min(selection.len() - start));
        start += rows.len();
        if rows.count_set_bits() > 0 {
            indices.push(index);
            filters.push(BooleanArray::from(rows));
        }
    }
    (indices, RowSelection::from_filters(&filters))
}

/// The file's fields, in which the leaves that `is_chosen` accepts have the type `to`.
fn with_leaves(metadata: &ArrowReaderMetadata, is_chosen: fn(&ColumnDescriptor) -> bool, to: &DataType) -> Fields {
    let mut leaves = metadata.parquet_schema().columns().iter();
    let mut change = |own: &DataType| if leaves.next().is_some_and(|leaf| is_chosen(leaf)) { to } else { own }.clone();
    metadata.schema().fields().iter().map(|field| map_leaf_types(field, &mut change)).collect()
}

impl Length for Seekable {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Seekable {
    type T = BufReader<Seekable>;

    /// This is used for page headers, which are read a byte at a time, so the buffer is small.
    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::with_capacity(512, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        Ok(self.range(start, length as u64)?)
    }
}
