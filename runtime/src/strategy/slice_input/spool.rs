//! Rows sorted into their slices, in a temporary file that has no name and so never outlives the run. For a cluster
//! it is then copied to the lake.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use elt_io::base::{Context, Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use super::column::{sliced_column, streams};
use crate::exec::operators::partition;
use crate::exec::read::Portion;
use crate::exec::task::{Task, TaskEnv};

const MAX_BUFFER_BYTES: usize = 32 << 20;
const PIECE_ROWS: usize = 8_192;
const PIECE_BYTES: usize = 2 << 20;
const FAILED: &str = "cannot keep the slices' rows in the temporary folder";

#[derive(Serialize, Deserialize)]
pub(crate) struct SpoolTask {
    pub(super) input: String,
    pub(super) portion: Portion,
    pub(super) due: BTreeSet<i64>,
    /// The node in whose work folder the spool is stored, if other processes will read it.
    pub(super) owner: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Spool {
    /// `None` until the first piece is written.
    location: Option<SpoolFile>,
    /// The byte ranges of each slice's pieces. A piece is one record batch.
    pieces: BTreeMap<i64, Vec<Range<u64>>>,
}

#[derive(Clone, Serialize, Deserialize)]
enum SpoolFile {
    Lake {
        owner: String,
        name: String,
    },
    #[serde(skip)]
    Temporary(Arc<Mutex<File>>),
}

/// One slice's pieces of one spool.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SpooledSlice(SpoolFile, Vec<Range<u64>>);

impl Task for SpoolTask {
    type Output = Spool;

    async fn run(&self, env: &TaskEnv, spool: &mut Spool) -> Result<()> {
        let ((slicing, column), input) = (sliced_column(env, &self.input)?, env.workspace.node(&self.input)?);
        let (table, _) = self.portion.open(&env.workspace, input, None)?;
        let names = Vec::from_iter(table.schema().fields().iter().map(|field| field.name().clone()));
        let (index, calendar, overlap) = (table.schema().index_of(column)?, slicing.calendar(), slicing.overlap);
        let streams = streams(env, table, &names, self.portion.size()).await?;
        let (filling, mut tasks) = (Arc::new(Mutex::new(Spool::default())), JoinSet::new());
        let limit = (env.workspace.engine.memory / (4 * streams.len().max(1))).min(MAX_BUFFER_BYTES);
        for mut rows in streams {
            let (filling, due) = (Arc::clone(&filling), self.due.clone());
            tasks.spawn(async move {
                let mut buffer = Buffer::default();
                while let Some(batch) = rows.try_next().await? {
                    let readers = calendar.readers_of(batch.column(index), overlap).into_iter().enumerate();
                    let places = readers.flat_map(|(row, readers)| readers.map(move |slice| (slice, row)));
                    buffer.add(places.filter(|(slice, _)| due.contains(slice)).collect(), batch);
                    if buffer.bytes > limit {
                        std::mem::take(&mut buffer).flush(&filling)?;
                    }
                }
                buffer.flush(&filling)
            });
        }
        while let Some(filled) = tasks.join_next().await {
            filled??;
        }
        let mut filled = std::mem::take(&mut *filling.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(owner) = &self.owner {
            filled = filled.share(env, owner).await?;
        }
        *spool = filled;
        Ok(())
    }
}

impl Spool {
    pub(super) fn part(&self, slice: i64) -> Option<SpooledSlice> {
        Some(SpooledSlice(self.location.clone()?, self.pieces.get(&slice)?.clone()))
    }

    pub(super) fn name_in_lake(&self) -> Option<&str> {
        if let Some(SpoolFile::Lake { name, .. }) = &self.location { Some(name) } else { None }
    }

    fn append(&mut self, slice: i64, bytes: &[u8]) -> std::io::Result<()> {
        let file = match &self.location {
            Some(SpoolFile::Temporary(file)) => Arc::clone(file),
            _ => Arc::new(Mutex::new(tempfile::tempfile()?)),
        };
        self.location = Some(SpoolFile::Temporary(Arc::clone(&file)));
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        let offset = file.seek(SeekFrom::End(0))?;
        self.pieces.entry(slice).or_default().push(offset..offset + bytes.len() as u64);
        file.write_all(bytes)
    }

    async fn share(self, env: &TaskEnv, owner: &str) -> Result<Spool> {
        let Some(SpoolFile::Temporary(file)) = &self.location else { return Ok(self) };
        // A retry may divide its pieces differently, so it must not write to the same name.
        let name = format!("{}.arrows", elt_io::base::unique_name());
        let mut source = file.lock().unwrap_or_else(PoisonError::into_inner).try_clone().context(FAILED)?;
        source.rewind().context(FAILED)?;
        let target = env.work(owner)?.file(&name)?;
        let (mut source, mut writer) = (tokio::fs::File::from_std(source), target.writer());
        let copy = async { tokio::io::copy(&mut source, &mut writer).await.and(writer.shutdown().await) };
        copy.await.context(format_args!("cannot write {target}"))?;
        Ok(Spool { location: Some(SpoolFile::Lake { owner: owner.to_owned(), name }), ..self })
    }
}

impl SpooledSlice {
    pub(super) fn size(&self) -> u64 {
        self.1.iter().map(|piece| piece.end - piece.start).sum()
    }

    pub(super) fn table(parts: &[SpooledSlice], env: &TaskEnv, schema: &SchemaRef) -> Result<Arc<dyn TableProvider>> {
        let mut partitions = Vec::new();
        for part in parts {
            let SpooledSlice(location, pieces) = part.clone();
            let shared =
                if let SpoolFile::Lake { owner, name } = &location { Some(env.work(owner)?.file(name)?) } else { None };
            let own = Arc::clone(schema);
            let read = move |piece: Range<u64>| {
                let (location, shared, schema) = (location.clone(), shared.clone(), Arc::clone(&own));
                async move {
                    let bytes = match (shared, location) {
                        (Some(file), _) => {
                            file.store.get_range(&file.path, piece).await.context(format_args!("cannot read {file}"))?
                        }
                        (None, SpoolFile::Temporary(file)) => read_piece(&file, piece).context(FAILED)?,
                        (None, SpoolFile::Lake { .. }) => Bytes::new(),
                    };
                    let rows = StreamReader::try_new(&bytes[..], None)?.next().ok_or_else(|| Error::new(FAILED))??;
                    Ok(RecordBatch::try_new(schema, rows.columns().to_vec())?)
                }
            };
            partitions
                .push(partition(schema, move || stream::iter(pieces.clone()).map(read.clone()).buffered(4).boxed()));
        }
        partitions.extend(parts.is_empty().then(|| partition(schema, || stream::empty().boxed())));
        Ok(Arc::new(StreamingTable::try_new(Arc::clone(schema), partitions)?))
    }
}

fn read_piece(file: &Mutex<File>, piece: Range<u64>) -> std::io::Result<Bytes> {
    let (mut file, mut bytes) =
        (file.lock().unwrap_or_else(PoisonError::into_inner), vec![0; (piece.end - piece.start) as usize]);
    file.seek(SeekFrom::Start(piece.start))?;
    file.read_exact(&mut bytes).map(|()| bytes.into())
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

    fn flush(self, spool: &Mutex<Spool>) -> Result<()> {
        let batches: Vec<&RecordBatch> = self.batches.iter().collect();
        let row_bytes = self.bytes / batches.iter().map(|batch| batch.num_rows()).sum::<usize>().max(1);
        let piece_rows = (PIECE_BYTES / row_bytes.max(1)).clamp(1, PIECE_ROWS);
        for (slice, rows) in
            self.rows.iter().flat_map(|(slice, rows)| rows.chunks(piece_rows).map(move |rows| (*slice, rows)))
        {
            let piece = interleave_record_batch(&batches, rows)?;
            let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
            let mut writer = StreamWriter::try_new_with_options(Vec::new(), piece.schema_ref(), options)?;
            writer.write(&piece)?;
            spool
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .append(slice, &writer.into_inner()?)
                .context(FAILED)?;
        }
        Ok(())
    }
}
