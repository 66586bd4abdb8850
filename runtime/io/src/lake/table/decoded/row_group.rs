//! Lists the row groups of a table's files, and reads some columns of one.

use std::collections::HashMap;
use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray, new_empty_array};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::DataFusionError;
use futures::{StreamExt, stream};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;

use super::cache::ChunkCache;
use super::chunk::DecodedChunk;
use super::{dictionary, narrow};
use crate::base::Result;
use crate::lake::table::parquet::{ParquetReader, REMEDY, is_written_by_us, some_texts};
use crate::lake::table::scan::ParquetFiles;
use crate::storage::{File, OnDamage, Store};

/// All footers are read before the first row, and stay in memory.
const MAX_FILES: usize = 1024;
const MAX_CONCURRENT_READS: usize = 16;

#[derive(Clone)]
pub struct RowGroup {
    file: Arc<OpenFile>,
    index: usize,
}

struct OpenFile {
    file: File,
    url: Arc<str>,
    reader: ParquetReader,
    footer: ArrowReaderMetadata,
    /// Each wanted column, and its number among the file's leaves.
    columns: Vec<(Field, usize)>,
}

/// Each array has one value, which is null if the file does not state it.
pub struct ChunkStatistics {
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    pub nulls: ArrayRef,
}

impl ParquetFiles {
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The row groups of all files, in order. `None` unless we wrote every file, and each stores all of `columns` as
    /// they are. If a footer cannot be read, the ordinary scan says why.
    pub async fn row_groups(&self, columns: &Schema) -> Option<Vec<RowGroup>> {
        let mut files = Vec::new();
        for (store, listed) in &self.files {
            files.extend(listed.iter().map(|file| OpenFile::open(store, file, columns)));
        }
        if files.len() > MAX_FILES || columns.fields().iter().any(|field| field.data_type().is_nested()) {
            return None;
        }
        let (mut opened, mut groups) = (stream::iter(files).buffered(MAX_CONCURRENT_READS), Vec::new());
        while let Some(file) = opened.next().await {
            let file = Arc::new(file?);
            let indices = 0..file.footer.metadata().num_row_groups();
            groups.extend(indices.map(|index| RowGroup { file: Arc::clone(&file), index }));
        }
        Some(groups)
    }
}

impl OpenFile {
    async fn open(store: &Store, listed: &PartitionedFile, wanted: &Schema) -> Option<OpenFile> {
        // An extension selects some of the rows.
        if !listed.extensions.is_empty() || !listed.partition_values.is_empty() {
            return None;
        }
        let file = File { store: store.clone(), path: listed.object_meta.location.clone() };
        let mut reader = ParquetReader::new(file.clone(), listed.object_meta.size);
        let footer = reader.metadata().await.ok().filter(|footer| is_written_by_us(footer.file_metadata()))?;
        let footer = ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new()).ok()?;
        let (layout, stored) = (footer.parquet_schema(), footer.schema().fields());
        let leaves = (0..layout.num_columns()).filter_map(|leaf| {
            let field = stored.get(layout.get_column_root_idx(leaf))?;
            Some((field.name(), (field.data_type(), leaf)))
        });
        let leaves = HashMap::<_, _>::from_iter(leaves);
        let columns = wanted.fields().iter().map(|field| {
            let (data_type, leaf) = leaves.get(field.name())?;
            (*data_type == field.data_type()).then(|| (Field::clone(field), *leaf))
        });
        let (columns, url) = (columns.collect::<Option<_>>()?, format!("{}{}", store.key, file.path).into());
        Some(OpenFile { file, url, reader, footer, columns })
    }
}

/// A column is given by its number among those that were passed to `row_groups`.
impl RowGroup {
    pub fn rows(&self) -> usize {
        self.metadata().num_rows() as usize
    }

    /// The bytes of all its columns in the file.
    pub fn stored_size(&self) -> usize {
        self.metadata().compressed_size() as usize
    }

    /// The bytes of the wanted columns, once they are decompressed.
    pub fn read_size(&self) -> usize {
        (0..self.file.columns.len()).map(|column| self.chunk(column).uncompressed_size() as usize).sum()
    }

    pub fn statistics(&self, column: usize) -> Option<ChunkStatistics> {
        let ((field, leaf), group) = (self.file.columns.get(column)?, [self.metadata()]);
        let converter = StatisticsConverter::from_column_index(*leaf, field, self.file.footer.parquet_schema()).ok()?;
        let converter = converter.with_missing_null_counts_as_zero(false);
        Some(ChunkStatistics {
            least: converter.row_group_mins(group).ok()?,
            greatest: converter.row_group_maxes(group).ok()?,
            nulls: Arc::new(converter.row_group_null_counts(group).ok()?),
        })
    }

    /// Tells the cache that a query is going to scan this row group.
    pub fn announce(&self, cache: &ChunkCache) {
        if self.index == 0 {
            cache.count_scan(&self.file.url);
        }
    }

    /// One chunk for each wanted column.
    pub async fn read(&self, cache: &ChunkCache) -> Result<Vec<Arc<DecodedChunk>>> {
        let key = |column: usize| (Arc::clone(&self.file.url), self.chunk(column).byte_range().0);
        let mut chunks = Vec::from_iter((0..self.file.columns.len()).map(|column| cache.get(&key(column))));
        let missing = Vec::from_iter((0..chunks.len()).filter(|&column| chunks[column].is_none()));
        if !missing.is_empty() {
            for (&column, bytes) in missing.iter().zip(self.fetch(&missing).await?) {
                chunks[column] = Some(cache.offer(key(column), self.decoded(column, bytes)?));
            }
        }
        Ok(chunks.into_iter().flatten().collect())
    }

    /// The wanted columns of some ascending rows, for each `batch_rows` of them. It decodes one column at a time, so that
    /// each reuses the memory of the one before it.
    pub(in crate::lake::table) async fn take(&self, rows: &[u32], batch_rows: usize) -> Result<Vec<Vec<ArrayRef>>> {
        let (columns, mut batches) =
            (Vec::from_iter(0..self.file.columns.len()), vec![Vec::new(); rows.len().div_ceil(batch_rows)]);
        let all_taken = Vec::from_iter(0..rows.len() as u32);
        for (column, bytes) in self.fetch(&columns).await?.into_iter().enumerate() {
            let (chunk, rows) = match self.some_texts(column, &bytes, rows) {
                Some(texts) => (DecodedChunk::Plain(Arc::new(texts)), &all_taken[..]),
                None => (self.decoded(column, bytes)?, rows),
            };
            for (batch, rows) in batches.iter_mut().zip(rows.chunks(batch_rows)) {
                batch.push(chunk.take(rows)?);
            }
        }
        Ok(batches)
    }

    async fn fetch(&self, columns: &[usize]) -> Result<Vec<ChunkBytes>> {
        let places = || columns.iter().map(|&column| self.chunk(column).byte_range());
        let ranges = places().map(|(start, length)| start..start + length).collect();
        let fetched = self.file.reader.clone().get_byte_ranges(ranges).await.map_err(DataFusionError::from)?;
        Ok(places().zip(fetched).map(|((start, _), bytes)| ChunkBytes { start, bytes }).collect())
    }

    /// `None` unless the column has texts without a dictionary.
    fn some_texts(&self, column: usize, bytes: &ChunkBytes, rows: &[u32]) -> Option<StringArray> {
        let (chunk, (field, _)) = (self.chunk(column), &self.file.columns[column]);
        let applies = *field.data_type() == DataType::Utf8 && chunk.dictionary_page_offset().is_none();
        let pages = applies.then(|| SerializedPageReader::new(Arc::new(bytes.clone()), chunk, self.rows(), None))?;
        some_texts(pages.ok()?, chunk.column_descr().max_def_level() > 0, rows)
    }

    fn decoded(&self, column: usize, bytes: ChunkBytes) -> Result<DecodedChunk> {
        self.decode(column, bytes).ok_or_else(|| self.file.file.damaged("its rows cannot be decoded")).advise(REMEDY)
    }

    fn decode(&self, column: usize, bytes: ChunkBytes) -> Option<DecodedChunk> {
        let ((field, leaf), chunk, footer) = (&self.file.columns[column], self.chunk(column), &self.file.footer);
        let pages = || SerializedPageReader::new(Arc::new(bytes.clone()), chunk, self.rows(), None).ok();
        let (layout, data_type) = (chunk.column_descr(), field.data_type());
        let decoded = match chunk.dictionary_page_offset() {
            Some(_) => dictionary::decode(pages()?, layout, data_type, self.rows()),
            None if narrow::applies(chunk, data_type) => {
                narrow::decode(pages()?, layout.max_def_level() > 0, data_type, self.rows())
            }
            None => None,
        };
        if decoded.is_some() {
            return decoded;
        }
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, footer.clone())
            .with_row_groups(vec![self.index])
            .with_projection(ProjectionMask::leaves(footer.parquet_schema(), [*leaf]))
            .with_batch_size(self.rows());
        let values = match reader.build().ok()?.next() {
            Some(rows) => Arc::clone(rows.ok()?.columns().first()?),
            None => new_empty_array(field.data_type()),
        };
        (values.len() == self.rows()).then_some(DecodedChunk::Plain(values))
    }

    fn metadata(&self) -> &RowGroupMetaData {
        self.file.footer.metadata().row_group(self.index)
    }

    fn chunk(&self, column: usize) -> &ColumnChunkMetaData {
        self.metadata().column(self.file.columns[column].1)
    }
}

/// One column chunk, which the library reads by its offsets in the file.
#[derive(Clone)]
struct ChunkBytes {
    start: u64,
    bytes: Bytes,
}

impl ChunkBytes {
    fn rest(&self, offset: u64) -> parquet::errors::Result<Bytes> {
        let skipped = offset.checked_sub(self.start).filter(|&skipped| skipped <= self.bytes.len() as u64);
        let skipped = skipped.ok_or_else(|| ParquetError::EOF("a page is outside its column chunk".to_owned()))?;
        Ok(self.bytes.slice(skipped as usize..))
    }
}

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for ChunkBytes {
    type T = Cursor<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Cursor<Bytes>> {
        self.rest(start).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.rest(start)?.get_bytes(0, length)
    }
}
