//! Opens an Avro file, and gathers the records of its blocks into batches.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;

use super::arrays::columns;
use super::container::{Block, Container};
use super::datum::Decoder;
use super::error::AvroError;
use super::schema::AvroSchema;
use crate::connect::format::error::ReadError;
use crate::connect::format::guard::guarded;
use crate::connect::format::seekable::Seekable;
use crate::connect::format::table::{RecordBatches, TableFile};

const NAME: &str = "Avro";

/// Blocks are often small, so a batch takes the records of several.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_VALUES: usize = 1 << 17;

pub(in crate::connect::format) fn open(file: Seekable) -> Result<TableFile, ReadError> {
    let (schema, container) = guarded(NAME, || Container::open(file))?;
    let (fields, _) = guarded(NAME, || columns(&schema, &schema.root, 0..schema.root.fields.len(), &[]))?;
    let read = move |wanted: &[usize]| {
        let mut batches = Batches { schema, container, wanted: wanted.to_vec(), pending: VecDeque::new() };
        let next = move || guarded(NAME, || batches.next_batch()).transpose();
        Ok(Box::new(std::iter::from_fn(next)) as RecordBatches)
    };
    Ok(TableFile { fields, read: Box::new(read) })
}

struct Batches {
    schema: AvroSchema,
    container: Container,
    wanted: Vec<usize>,
    /// The blocks that still have records, each with the offset of its next one.
    pending: VecDeque<(Block, usize)>,
}

impl Batches {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>, AvroError> {
        self.read_blocks()?;
        if self.pending.is_empty() {
            return Ok(None);
        }
        let (mut records, mut values, mut size) = (Vec::new(), 0, 0);
        for (Block { bytes, records: remaining }, offset) in &mut self.pending {
            let mut decoder = Decoder::new(&self.schema, &bytes[*offset..]);
            while *remaining > 0 && values < BATCH_VALUES && size < BATCH_BYTES {
                records.push(decoder.next_record()?);
                let end = bytes.len() - decoder.rest.len();
                (values, size) = (values + 1 + decoder.values, size + end - *offset);
                (*remaining, *offset) = (*remaining - 1, end);
            }
            if *remaining == 0 && *offset < bytes.len() {
                return Err(AvroError::DamagedBlock);
            }
        }
        let (fields, arrays) =
            columns(&self.schema, &self.schema.root, self.wanted.iter().copied(), &Vec::from_iter(&records))?;
        let options = RecordBatchOptions::new().with_row_count(Some(records.len()));
        drop(records);
        self.pending.retain(|(block, _)| block.records > 0);
        Ok(Some(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?))
    }

    fn read_blocks(&mut self) -> Result<(), AvroError> {
        // Even an empty block counts, so that a long run of them does not fill the memory.
        let size = |(block, offset): &(Block, usize)| block.bytes.len() - offset + size_of::<Block>();
        let mut total: usize = self.pending.iter().map(size).sum();
        while total < BATCH_BYTES
            && let Some(block) = self.container.next_block()?
        {
            let unread = (block, 0);
            total += size(&unread);
            self.pending.push_back(unread);
        }
        Ok(())
    }
}
