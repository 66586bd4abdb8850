//! Parses an API's reply into its records.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take;
use bytes::Bytes;

use crate::base::{Result, Rows, from_thread};
use crate::connect::format::{Chunk, Content, Format, PieceOptions, ReadError, read_whole};
use crate::storage::File;

/// A larger file is read piece by piece.
pub(crate) const MAX_BYTES_IN_MEMORY: u64 = 16 << 20;

/// The column that holds the value of `for_each`.
pub(crate) const EACH_COLUMN: &str = "elt each";

/// The column that holds the text of a record that does not fit its columns.
pub(crate) const REJECT_COLUMN: &str = "elt reject";

/// Returns one row for each record, in order. A record that does not fit the declared columns has nulls in them, and
/// its text in `REJECT_COLUMN`.
pub(crate) fn reply_records(
    format: &dyn Format,
    name: &str,
    bytes: Bytes,
    each: Option<&str>,
) -> Result<Vec<RecordBatch>> {
    let chunks = tokio::task::block_in_place(|| read_whole(format, name, bytes))?;
    chunks.into_iter().map(|chunk| records_of(chunk, each)).collect()
}

/// As `reply_records`, in bounded memory.
pub(crate) async fn file_records(
    format: &Arc<dyn Format>,
    name: &str,
    file: &File,
    each: Option<&str>,
) -> Result<Rows> {
    let (format, name, each) = (Arc::clone(format), name.to_owned(), each.map(str::to_owned));
    let content = Content::stored(file).await?;
    Ok(from_thread(2, move |send| {
        let failure = content.failure();
        let explain = |error: ReadError| failure.get().unwrap_or_else(|| error.in_file(&name));
        for piece in format.open(&name, content).map_err(explain)?.into_iter().flat_map(|opened| opened.pieces) {
            let chunk = piece.and_then(|piece| piece(PieceOptions::default())).map_err(explain)?;
            send(records_of(chunk, each.as_deref())?)?;
        }
        failure.get().map_or(Ok(()), Err)
    }))
}

fn records_of(Chunk { rows, rejects, .. }: Chunk, each: Option<&str>) -> Result<RecordBatch> {
    let count = rows.num_rows() + rejects.len();
    let mut texts = vec![None; count];
    rejects.iter().for_each(|reject| texts[reject.position] = Some(reject.record.as_str()));
    let mut next = 0..;
    let indices: UInt32Array = texts.iter().map(|text| text.is_none().then(|| next.next())?).collect();
    let mut columns = Vec::new();
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        columns.push((field.name().as_str(), take(column, &indices, None)?));
    }
    columns.push((REJECT_COLUMN, Arc::new(StringArray::from(texts)) as ArrayRef));
    columns.push((EACH_COLUMN, Arc::new(StringArray::from(vec![each; count]))));
    Ok(RecordBatch::try_from_iter(columns)?)
}
