//! Fetches the parts of a table's Parquet file, and checks each against its checksum before it is decoded.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};

use super::checksums;
use crate::base::{Context, Error, Result};
use crate::storage::{File, OnDamage, Store, checksum};

/// Enough for most footers, so that one request fetches them.
const TAIL_BYTES: usize = 64 << 10;

/// The remedy in a query's error, where the table is not known. `elt verify` prints the exact command.
pub(crate) const REMEDY: &str =
    "`elt run --rebuild` builds a table again, and `elt verify` lists all damage with its remedy";

#[derive(Clone)]
pub struct ParquetReader {
    file: File,
    size: u64,
    footer: Option<Arc<Footer>>,
}

struct Footer {
    metadata: Arc<ParquetMetaData>,
    /// By the byte range of each column chunk. Files of the first release and of other engines have no checksums.
    checksums: Option<HashMap<Range<u64>, u32>>,
}

impl ParquetReader {
    pub fn new(file: File, size: u64) -> ParquetReader {
        ParquetReader { file, size, footer: None }
    }

    pub async fn metadata(&mut self) -> Result<Arc<ParquetMetaData>> {
        Ok(Arc::clone(&self.footer().await?.metadata))
    }

    /// Fetches and checks column chunks. Each range must be exactly one chunk.
    pub(super) async fn chunks(&mut self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let (footer, chunks) = (self.footer().await?, self.fetch(ranges).await?);
        let Some(checksums) = &footer.checksums else { return Ok(chunks) };
        for (range, bytes) in ranges.iter().zip(&chunks) {
            let stated = checksums.get(range).ok_or_else(|| Error::bug("a read splits a chunk"))?;
            if checksum(&[bytes]) != *stated {
                return Err(self.file.mismatched());
            }
        }
        Ok(chunks)
    }

    /// Checks the whole file. A file without checksums is decoded instead, which detects only some kinds of damage.
    pub async fn verify(mut self) -> Result<()> {
        self.file.check_size(self.size).await?;
        let footer = self.footer().await?;
        if self.fetch(std::slice::from_ref(&(0..4))).await?.concat() != b"PAR1" {
            return Err(self.file.damaged("it does not start as a Parquet file"));
        }
        if footer.checksums.is_some() {
            for group in footer.metadata.row_groups() {
                self.chunks(&chunk_ranges(group)).await?;
            }
            return Ok(());
        }
        let file = self.file.clone();
        let decoding = async {
            let batches = ParquetRecordBatchStreamBuilder::new(self).await?.build()?;
            batches.try_for_each(|_| async { Ok(()) }).await
        };
        match AssertUnwindSafe(decoding).catch_unwind().await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(ParquetError::External(error))) if error.is::<Error>() => {
                Err(ParquetError::External(error)).context(format_args!("cannot check {file}"))
            }
            _ => Err(file.damaged("its rows cannot be decoded")),
        }
    }

    async fn footer(&mut self) -> Result<Arc<Footer>> {
        let footer = match &self.footer {
            Some(footer) => return Ok(Arc::clone(footer)),
            None => Arc::new(self.read_footer().await?),
        };
        Ok(Arc::clone(self.footer.insert(footer)))
    }

    async fn read_footer(&self) -> Result<Footer> {
        let unreadable = || self.file.damaged("its footer cannot be read");
        let mut tail = self.tail(Bytes::new(), TAIL_BYTES).await?;
        let length = checksums::footer_length(&tail).filter(|&length| length as u64 <= self.size);
        let length = length.ok_or_else(unreadable)?;
        tail = self.tail(tail, length + checksums::TRAILER_BYTES).await?;
        let footer = tail.slice(tail.len() - length..);
        let stated = match checksums::length(&tail[..tail.len() - length]) {
            Some(own) if own as u64 <= self.size - length as u64 => {
                tail = self.tail(tail, own + length).await?;
                let bytes = &tail[tail.len() - length - own..tail.len() - length];
                Some(checksums::decode(bytes, &footer).ok_or_else(|| self.file.mismatched())?)
            }
            _ if checksums::is_marked(&tail) => return Err(unreadable()),
            _ => None,
        };
        let thrift = &footer[..length - checksums::END_BYTES];
        let decoded = catch_unwind(|| ParquetMetaDataReader::decode_metadata(thrift).ok());
        let metadata = Arc::new(decoded.ok().flatten().ok_or_else(unreadable)?);
        let checksums = stated.map(|stated| metadata.row_groups().iter().flat_map(chunk_ranges).zip(stated).collect());
        tracing::debug!(rows = metadata.file_metadata().num_rows(), bytes = self.size, "opened a parquet file");
        Ok(Footer { metadata, checksums })
    }

    /// Returns at least the file's last `length` bytes, or the whole file if it is shorter. `known` is the end of the
    /// file as far as it has been fetched.
    async fn tail(&self, known: Bytes, length: usize) -> Result<Bytes> {
        let range = self.size.saturating_sub(length as u64)..self.size;
        if known.len() as u64 >= range.end - range.start {
            return Ok(known);
        }
        self.fetch(&[range]).await.and_then(only_part)
    }

    async fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.end > self.size) {
            return Err(self.file.damaged("it points past its own end"));
        }
        let is_whole = |parts: &[Bytes]| {
            parts.iter().map(|part| part.len() as u64).eq(ranges.iter().map(|range| range.end - range.start))
        };
        let fetched = self.file.store.get_ranges(&self.file.path, ranges).await;
        let error = match fetched.context(format_args!("cannot read {}", self.file)) {
            Ok(parts) if is_whole(&parts) => return Ok(parts),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => error,
            Ok(_) => self.file.damaged("it ends too early"),
        };
        self.file.check_size(self.size).await.and(Err(error))
    }
}

pub(super) fn chunk_ranges(group: &RowGroupMetaData) -> Vec<Range<u64>> {
    group.columns().iter().map(|column| column.byte_range()).map(|(start, length)| start..start + length).collect()
}

fn only_part(mut parts: Vec<Bytes>) -> Result<Bytes> {
    parts.pop().ok_or_else(|| Error::bug("a read of one range returned nothing"))
}

fn for_datafusion<T>(result: Result<T>) -> parquet::errors::Result<T> {
    result.advise(REMEDY).map_err(|error| ParquetError::External(Box::new(error)))
}

/// Without a page index, which is never loaded, the library asks only for whole column chunks.
impl AsyncFileReader for ParquetReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        async move { for_datafusion(self.chunks(&[range]).await.and_then(only_part)) }.boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, parquet::errors::Result<Vec<Bytes>>> {
        async move { for_datafusion(self.chunks(&ranges).await) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        async move { for_datafusion(self.metadata().await) }.boxed()
    }
}

/// Makes DataFusion read the files of one store through `ParquetReader`.
#[derive(Debug)]
pub(crate) struct ReaderFactory(pub(crate) Store);

impl ParquetFileReaderFactory for ReaderFactory {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let meta = file.object_meta;
        Ok(Box::new(ParquetReader::new(File { store: self.0.clone(), path: meta.location }, meta.size)))
    }
}
