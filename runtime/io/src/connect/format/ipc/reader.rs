//! Opens an Arrow stream or file, and decodes the wanted fields in batches of a bounded size.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{read_dictionary, read_record_batch};

use super::layouts::plain_rows;
use super::messages::{IpcError, Messages};
use crate::connect::format::error::ReadError;
use crate::connect::format::guard::guarded;
use crate::connect::format::seekable::Seekable;
use crate::connect::format::table::{RecordBatches, TableFile, rows_per_piece};

const NAME: &str = "Arrow";

pub(in crate::connect::format) fn open(file: Seekable) -> Result<TableFile, ReadError> {
    let (schema, messages) = guarded(NAME, || Messages::open(file))?;
    let schema = Arc::new(schema);
    let empty = guarded(NAME, || plain_rows(&RecordBatch::new_empty(Arc::clone(&schema))))?;
    let (fields, rest) = (empty.schema().fields().clone(), empty);
    let read = move |wanted: &[usize]| {
        let (wanted, dictionaries) = (wanted.to_vec(), HashMap::new());
        let mut batches = Batches { messages, schema, wanted, dictionaries, rest, piece_rows: 1 };
        let next = move || guarded(NAME, || batches.next_piece()).transpose();
        Ok(Box::new(std::iter::from_fn(next)) as RecordBatches)
    };
    Ok(TableFile { fields, read: Box::new(read) })
}

struct Batches {
    messages: Messages,
    schema: SchemaRef,
    wanted: Vec<usize>,
    dictionaries: HashMap<i64, ArrayRef>,
    /// The rows of the current batch that have not been returned. A writer may put a whole table in one batch.
    rest: RecordBatch,
    piece_rows: usize,
}

impl Batches {
    fn next_piece(&mut self) -> Result<Option<RecordBatch>, IpcError> {
        while self.rest.num_rows() == 0 {
            let Some(message) = self.messages.next_message()? else { return Ok(None) };
            let (header, body) = (message.header()?, &message.body);
            if let Some(dictionary) = header.header_as_dictionary_batch() {
                read_dictionary(body, dictionary, &self.schema, &mut self.dictionaries, &header.version())?;
                continue;
            }
            let batch = header.header_as_record_batch().ok_or(IpcError::Inconsistent)?;
            let (schema, wanted) = (Arc::clone(&self.schema), Some(&self.wanted[..]));
            self.rest = read_record_batch(body, batch, schema, &self.dictionaries, wanted, &header.version())?;
            let size = |array: &ArrayRef| array.to_data().get_slice_memory_size();
            let bytes: usize = self.rest.columns().iter().map(size).sum::<Result<_, _>>()?;
            self.piece_rows = rows_per_piece((bytes / self.rest.num_rows().max(1)) as u64);
        }
        let count = self.piece_rows.min(self.rest.num_rows());
        let piece = self.rest.slice(0, count);
        self.rest = self.rest.slice(count, self.rest.num_rows() - count);
        Ok(Some(plain_rows(&piece)?))
    }
}
