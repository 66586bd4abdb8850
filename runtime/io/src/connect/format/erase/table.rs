//! Copies a file that has a schema to Parquet, with all its fields, and without the values of some rows.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Fields, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use super::search::FoundRecords;
use crate::connect::format::error::ReadError;
use crate::connect::format::guard::guarded;
use crate::connect::format::parquet::REWRITTEN_MARK;
use crate::connect::format::table::TableFile;

const NAME: &str = "rows that Parquet can store";
const MAX_ROW_GROUP_BYTES: usize = 32 << 20;

/// With placeholders, an erased row stays as a row of nulls, so that the others keep their numbers.
pub(super) fn without_rows(
    TableFile { fields, read }: TableFile,
    output: impl Write + Send,
    found: &FoundRecords,
    has_placeholders: bool,
) -> Result<(), ReadError> {
    let nullable: Fields = fields.iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
    let schema = Arc::new(Schema::new(nullable));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = guarded(NAME, || ArrowWriter::try_new(output, Arc::clone(&schema), Some(properties)))?;
    guarded(NAME, || writer.write_all(REWRITTEN_MARK))?;
    let mut first = 0;
    for rows in read(&Vec::from_iter(0..fields.len()))? {
        let rows = rows?;
        let kept = |row: u32| (!found.records.contains_key(&(first + u64::from(row)))).then_some(row);
        let all = (0..rows.num_rows() as u32).map(kept);
        let indices: UInt32Array = all.filter(|row| has_placeholders || row.is_some()).collect();
        first += rows.num_rows() as u64;
        let columns = rows.columns().iter().map(|column| take(column, &indices, None)).collect::<Result<_, _>>()?;
        let rows = RecordBatch::try_new(Arc::clone(&schema), columns)?;
        guarded(NAME, || writer.write(&rows))?;
        if writer.memory_size() >= MAX_ROW_GROUP_BYTES {
            guarded(NAME, || writer.flush())?;
        }
    }
    guarded(NAME, || writer.close()).map(drop)
}
