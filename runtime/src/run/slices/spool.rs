//! Rows sorted into their slices, in a temporary file that has no name and so never outlives the run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;

use crate::engine::Rows;
use crate::error::{Context, Error, Result};

const LARGEST_BUFFER: usize = 32 << 20;
const PIECE_ROWS: usize = 8_192;
const FAILED: &str = "cannot keep the slices' rows in the temporary folder";

pub(super) struct Spool {
    schema: SchemaRef,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Debug, Default)]
struct Contents {
    file: Option<File>,
    /// Each slice's pieces, by offset and length.
    pieces: BTreeMap<i64, Vec<(u64, usize)>>,
}

impl Spool {
    /// `place` gives each slice that a row belongs in, with the row's index.
    pub(super) async fn fill(
        streams: Vec<Rows>,
        schema: SchemaRef,
        memory: usize,
        place: impl Fn(&RecordBatch) -> Vec<(i64, usize)> + Clone + Send + 'static,
    ) -> Result<Spool> {
        let (contents, mut tasks) = (Arc::new(Mutex::new(Contents::default())), JoinSet::new());
        let most = (memory / (4 * streams.len().max(1))).min(LARGEST_BUFFER);
        for mut rows in streams {
            let (contents, place) = (Arc::clone(&contents), place.clone());
            tasks.spawn(async move {
                let mut buffer = Buffer::default();
                while let Some(batch) = rows.try_next().await? {
                    buffer.add(place(&batch), batch);
                    if buffer.bytes > most {
                        std::mem::take(&mut buffer).flush(&contents)?;
                    }
                }
                buffer.flush(&contents)
            });
        }
        while let Some(filled) = tasks.join_next().await {
            filled??;
        }
        Ok(Spool { schema, contents })
    }

    /// One slice's rows, and their bytes.
    pub(super) fn part(&self, slice: i64) -> Result<(Arc<dyn TableProvider>, u64)> {
        let pieces = self
            .contents
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .pieces
            .get(&slice)
            .cloned()
            .unwrap_or_default();
        let bytes = pieces.iter().map(|(_, length)| *length as u64).sum();
        let part = Part { schema: Arc::clone(&self.schema), contents: Arc::clone(&self.contents), pieces };
        Ok((Arc::new(StreamingTable::try_new(Arc::clone(&self.schema), vec![Arc::new(part)])?), bytes))
    }
}

#[derive(Default)]
struct Buffer {
    batches: Vec<RecordBatch>,
    /// For each slice, its rows by batch and index.
    rows: BTreeMap<i64, Vec<(usize, usize)>>,
    bytes: usize,
}

impl Buffer {
    fn add(&mut self, places: Vec<(i64, usize)>, batch: RecordBatch) {
        if !places.is_empty() {
            self.bytes += batch.get_array_memory_size() + size_of_val(places.as_slice());
            places
                .into_iter()
                .for_each(|(slice, row)| self.rows.entry(slice).or_default().push((self.batches.len(), row)));
            self.batches.push(batch);
        }
    }

    fn flush(self, contents: &Mutex<Contents>) -> Result<()> {
        let batches: Vec<&RecordBatch> = self.batches.iter().collect();
        for (slice, rows) in
            self.rows.iter().flat_map(|(slice, rows)| rows.chunks(PIECE_ROWS).map(move |rows| (*slice, rows)))
        {
            let piece = interleave_record_batch(&batches, rows)?;
            let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
            let mut writer = StreamWriter::try_new_with_options(Vec::new(), piece.schema_ref(), options)?;
            writer.write(&piece)?;
            contents
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .append(slice, &writer.into_inner()?)
                .context(FAILED)?;
        }
        Ok(())
    }
}

impl Contents {
    fn file(&mut self) -> std::io::Result<&mut File> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        Ok(self.file.insert(file))
    }

    fn append(&mut self, slice: i64, bytes: &[u8]) -> std::io::Result<()> {
        let offset = self.file()?.seek(SeekFrom::End(0))?;
        self.pieces.entry(slice).or_default().push((offset, bytes.len()));
        self.file()?.write_all(bytes)
    }

    fn read(&mut self, (offset, length): (u64, usize)) -> std::io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file()?.seek(SeekFrom::Start(offset))?;
        self.file()?.read_exact(&mut bytes).map(|()| bytes)
    }
}

#[derive(Debug)]
struct Part {
    schema: SchemaRef,
    contents: Arc<Mutex<Contents>>,
    pieces: Vec<(u64, usize)>,
}

impl PartitionStream for Part {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, contents) = (Arc::clone(&self.schema), Arc::clone(&self.contents));
        let read = move |piece| {
            let bytes = contents.lock().unwrap_or_else(PoisonError::into_inner).read(piece).context(FAILED)?;
            let rows = StreamReader::try_new(bytes.as_slice(), None)?.next().ok_or_else(|| Error::new(FAILED))??;
            Ok::<_, Error>(RecordBatch::try_new(Arc::clone(&schema), rows.columns().to_vec())?)
        };
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            stream::iter(self.pieces.clone()).map(read).map_err(Into::into),
        ))
    }
}
