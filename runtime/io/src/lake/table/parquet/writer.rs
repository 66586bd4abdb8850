//! Writes one Parquet file. One row group is encoded on another thread while the rows of the next are collected.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use object_store::buffered::BufWriter;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::basic::Compression;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinHandle;

use super::pages::{MAX_LONG_BYTES, pages};
use super::reader::{self, ParquetReader};
use super::row_group::{ColumnRows, EncodedChunk, EncodedRowGroup, columns_of, encode, moved_to_start};
use super::{checksums, values};
use crate::base::{Context, Error, Result, own_bytes, unique_name};
use crate::lake::table::data_file::DataFile;
use crate::lake::table::statistics::statistics;
use crate::storage::{File, Folder, checksum};

const ROW_GROUP_ROWS: usize = 128 << 10;
/// Measured in memory, before encoding.
const ROW_GROUP_BYTES: usize = 32 << 20;
/// A file that has reached this size is full.
pub const FILE_BYTES: u64 = 64 << 20;

pub(crate) fn is_written_by_us(file: &FileMetaData) -> bool {
    file.created_by() == Some(&checksums::created_by())
}

/// The pages of the next row group, and their totals.
#[derive(Default)]
struct BufferedPages {
    pages: Vec<RecordBatch>,
    count: usize,
    bytes: usize,
    /// The bytes of long columns.
    long_bytes: usize,
}

/// The file appears only when the writer is closed. Dropping the writer leaves no file.
pub struct ParquetWriter {
    writer: SerializedFileWriter<Vec<u8>>,
    encoders: ArrowRowGroupWriterFactory,
    buffered: BufferedPages,
    encoding: Option<JoinHandle<EncodedRowGroup>>,
    upload: BufWriter,
    file: File,
    path: String,
    schema: SchemaRef,
    hasher: Option<blake3::Hasher>,
    /// The checksum of each column chunk so far, or `None` for a file without checksums.
    checksums: Option<Vec<u32>>,
}

impl ParquetWriter {
    /// Writes a table's data file, with checksums. Its name is `prefix` and a unique id.
    pub fn new(folder: &Folder, prefix: &str, schema: &SchemaRef) -> Result<ParquetWriter> {
        ParquetWriter::with_checksums(folder, format!("{prefix}{}.parquet", unique_name()), schema)
    }

    pub(crate) fn with_checksums(folder: &Folder, path: String, schema: &SchemaRef) -> Result<ParquetWriter> {
        ParquetWriter::create(folder, path, schema, true)
    }

    /// Writes a plain Parquet file, without checksums.
    pub fn named(folder: &Folder, path: String, schema: &SchemaRef) -> Result<ParquetWriter> {
        ParquetWriter::create(folder, path, schema, false)
    }

    fn create(folder: &Folder, path: String, schema: &SchemaRef, has_checksums: bool) -> Result<ParquetWriter> {
        let file = folder.file(&path)?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_offset_index_disabled(true)
            .set_dictionary_page_size_limit(values::DICTIONARY_BYTES);
        if has_checksums {
            properties = properties.set_created_by(checksums::created_by());
        }
        // Floats get no statistics. Parquet's bounds leave NaN out, so a reader that trusts them would skip such rows.
        for field in schema.fields().iter().filter(|field| !field.data_type().is_floating()) {
            properties =
                properties.set_column_statistics_enabled(field.name().as_str().into(), EnabledStatistics::Chunk);
        }
        let (writer, encoders) = ArrowWriter::try_new(Vec::new(), Arc::clone(schema), Some(properties.build()))
            .and_then(ArrowWriter::into_serialized_writer)
            .context(format_args!("cannot write {file}"))?;
        let (buffered, encoding, hasher) = Default::default();
        Ok(ParquetWriter {
            writer,
            encoders,
            buffered,
            encoding,
            upload: file.writer(),
            file,
            path,
            schema: Arc::clone(schema),
            hasher,
            checksums: has_checksums.then(Vec::new),
        })
    }

    /// Also computes the BLAKE3 hash of the file, which `close_with_hash` returns.
    pub fn hashed(self) -> ParquetWriter {
        ParquetWriter { hasher: Some(blake3::Hasher::new()), ..self }
    }

    pub(crate) fn with_attributes(self, attributes: object_store::Attributes) -> ParquetWriter {
        ParquetWriter { upload: self.upload.with_attributes(attributes), ..self }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Without the rows that have not been encoded yet.
    pub(crate) fn bytes_written(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub fn is_empty(&self) -> bool {
        self.buffered.pages.is_empty() && self.encoding.is_none() && self.writer.flushed_row_groups().is_empty()
    }

    pub async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for (page, long) in pages(rows)? {
            let BufferedPages { pages, count, bytes, long_bytes } = &mut self.buffered;
            *long_bytes += long;
            *count += page.num_rows();
            *bytes += own_bytes(&page)?;
            pages.push(page);
            if *count >= ROW_GROUP_ROWS || *bytes >= ROW_GROUP_BYTES || *long_bytes >= MAX_LONG_BYTES {
                self.finish_encoding().await?;
                self.encoding = Some(tokio::task::spawn_blocking(self.next_group()));
            }
        }
        Ok(())
    }

    /// Whether another file's row groups can be copied into this one. Another program's cannot, since they may lack
    /// statistics.
    pub(crate) fn can_copy(&self, other: &FileMetaData) -> bool {
        other.created_by() == Some(self.writer.properties().created_by())
            && other.schema().get_fields() == self.writer.schema_descr().root_schema().get_fields()
    }

    /// Appends a row group of another file without decoding it.
    pub async fn copy(&mut self, source: &mut ParquetReader, group: &RowGroupMetaData) -> Result<()> {
        self.flush().await?;
        let contents = source.chunks(&reader::chunk_ranges(group)).await?;
        let chunk = |(column, bytes): (&ColumnChunkMetaData, Bytes)| {
            let (bytes_written, metadata) = (bytes.len() as u64, moved_to_start(column)?);
            let (rows_written, bloom_filter, column_index, offset_index) =
                (group.num_rows().unsigned_abs(), None, None, None);
            Ok(EncodedChunk::Bytes(
                bytes,
                ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index },
            ))
        };
        self.append(group.columns().iter().zip(contents).map(chunk).collect()).await
    }

    /// Appends a row group whose columns may be encoded already.
    pub(in crate::lake::table) async fn write_columns(&mut self, columns: Vec<ColumnRows>) -> Result<()> {
        self.flush().await?;
        let encode = self.encoder();
        self.encoding = Some(tokio::task::spawn_blocking(move || encode(columns)));
        Ok(())
    }

    /// Writes the collected rows as a row group, even if it is small.
    async fn flush(&mut self) -> Result<()> {
        let last = (!self.buffered.pages.is_empty()).then(|| self.next_group()());
        self.finish_encoding().await?;
        match last {
            Some(last) => self.append(last).await,
            None => Ok(()),
        }
    }

    fn next_group(&mut self) -> impl FnOnce() -> EncodedRowGroup + use<> {
        let (pages, schema, encode) =
            (std::mem::take(&mut self.buffered).pages, Arc::clone(&self.schema), self.encoder());
        move || encode(columns_of(pages, &schema)?)
    }

    fn encoder(&self) -> impl FnOnce(Vec<ColumnRows>) -> EncodedRowGroup + use<> {
        let (schema, layout) = (Arc::clone(&self.schema), self.writer.schema_descr().clone());
        let encoders = self.encoders.create_column_writers(self.writer.flushed_row_groups().len());
        move |columns| encode(columns, &schema, &layout, encoders?)
    }

    async fn finish_encoding(&mut self) -> Result<()> {
        match self.encoding.take() {
            Some(task) => self.append(task.await?).await,
            None => Ok(()),
        }
    }

    async fn append(&mut self, chunks: EncodedRowGroup) -> Result<()> {
        let appended = chunks.and_then(|chunks| {
            let size = |chunk: &EncodedChunk| if let EncodedChunk::Bytes(bytes, _) = chunk { bytes.len() } else { 0 };
            self.writer.inner_mut().reserve(chunks.iter().map(size).sum());
            let mut group = self.writer.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| match chunk {
                EncodedChunk::Bytes(bytes, summary) => group.append_column(&bytes, summary),
                EncodedChunk::Library(chunk) => chunk.append_to_row_group(&mut group),
            })?;
            let group = group.close()?;
            self.writer.flush()?;
            Ok(group)
        });
        let group = appended.context(format_args!("cannot write {}", self.file))?;
        if let Some(checksums) = &mut self.checksums {
            let (written, unsent) = (self.writer.bytes_written(), self.writer.inner_mut());
            let index = |offset: u64| offset as usize - (written - unsent.len());
            let chunks = reader::chunk_ranges(&group).into_iter();
            checksums.extend(chunks.map(|chunk| checksum(&[&unsent[index(chunk.start)..index(chunk.end)]])));
        }
        self.send().await
    }

    async fn send(&mut self) -> Result<()> {
        let encoded = std::mem::take(self.writer.inner_mut());
        self.hasher.iter_mut().for_each(|hasher| _ = hasher.update(&encoded));
        self.upload.put(encoded.into()).await.context(format!("cannot write {}", self.file))
    }

    pub async fn close(self) -> Result<DataFile> {
        Ok(self.close_with_hash().await?.0)
    }

    /// The returned hash is meaningful only after `hashed`.
    pub(crate) async fn close_with_hash(mut self) -> Result<(DataFile, blake3::Hash)> {
        self.flush().await?;
        let failed = format!("cannot write {}", self.file);
        let metadata = self.writer.finish().context(&failed)?;
        let mut size = self.writer.bytes_written() as u64;
        if let Some(chunks) = &self.checksums {
            let unsent = self.writer.inner_mut();
            let length = checksums::footer_length(unsent).ok_or_else(|| Error::bug("a Parquet file has no footer"))?;
            let footer = unsent.split_off(unsent.len() - length);
            let encoded = checksums::encode(chunks, &footer);
            size += encoded.len() as u64;
            unsent.extend([encoded, footer].concat());
        }
        self.send().await?;
        self.upload.shutdown().await.context(&failed)?;
        let rows = metadata.file_metadata().num_rows().unsigned_abs();
        // A hashed file goes to raw, which needs no Delta statistics.
        let statistics =
            self.hasher.is_none().then(|| statistics(&metadata, &self.schema)).transpose().context(failed)?;
        tracing::debug!(rows, bytes = size, "wrote a parquet file");
        let file = DataFile { path: self.path, size, rows, statistics, ..DataFile::default() };
        Ok((file, self.hasher.unwrap_or_default().finalize()))
    }
}
