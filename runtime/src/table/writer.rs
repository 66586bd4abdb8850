//! Writes rows to Parquet files, which no table names yet.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Field, SchemaRef, TimestampMicrosecondType};
use datafusion::execution::SendableRecordBatchStream;
use elt_compiler::internal::{DAYS, MICROSECONDS_PER_DAY};
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use tokio::io::AsyncWriteExt;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::statistics::statistics;
use crate::error::{Context, Error, Result};
use crate::store::{File, Folder};

const ROW_GROUP_ROWS: usize = 512 << 10;
const ROW_GROUP_BYTES: usize = 32 << 20;
const FILE_BYTES: usize = 64 << 20;

/// A column with more distinct values than fit here gains little from a dictionary, and pays for each lookup.
const DICTIONARY_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(crate) struct DataFile {
    /// Relative to the table's folder.
    pub(crate) path: String,
    pub(crate) size: u64,
    pub(crate) rows: u64,
    /// As Delta's JSON, for a file that is new.
    pub(crate) statistics: Option<String>,
}

/// One Parquet file. It appears when it is closed, and not at all if it is dropped.
pub(crate) struct ParquetWriter {
    encoder: ArrowWriter<Vec<u8>>,
    upload: BufWriter,
    file: File,
    path: String,
    schema: SchemaRef,
}

impl ParquetWriter {
    pub(crate) fn new(folder: &Folder, schema: &SchemaRef) -> Result<ParquetWriter> {
        let path = format!("{}.parquet", uuid::Uuid::now_v7().simple());
        let file = folder.file(&path)?;
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
        // Parquet's bounds leave NaN out, and a reader that trusts them would skip it.
        for float in schema.fields().iter().filter(|field| field.data_type().is_floating()) {
            properties =
                properties.set_column_statistics_enabled(float.name().as_str().into(), EnabledStatistics::None);
        }
        let encoder = ArrowWriter::try_new(Vec::new(), Arc::clone(schema), Some(properties.build()))
            .context(format_args!("cannot write {file}"))?;
        Ok(ParquetWriter { encoder, upload: file.writer(), file, path, schema: Arc::clone(schema) })
    }

    pub(crate) async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.encoder.write(rows).context(format_args!("cannot write {}", self.file))?;
        if self.encoder.in_progress_size() > ROW_GROUP_BYTES {
            self.encoder.flush().context(format_args!("cannot write {}", self.file))?;
        }
        self.send().await
    }

    async fn send(&mut self) -> Result<()> {
        let encoded = std::mem::take(self.encoder.inner_mut());
        if encoded.is_empty() {
            return Ok(());
        }
        self.upload.put(encoded.into()).await.context(format!("cannot write {}", self.file))
    }

    pub(crate) async fn close(mut self) -> Result<DataFile> {
        let failed = format!("cannot write {}", self.file);
        let metadata = self.encoder.finish().context(&failed)?;
        self.send().await?;
        self.upload.shutdown().await.context(failed)?;
        let (size, rows) = (self.encoder.bytes_written() as u64, metadata.file_metadata().num_rows().unsigned_abs());
        Ok(DataFile { path: self.path, size, rows, statistics: Some(statistics(&metadata, &self.schema)) })
    }
}

/// Writes the streams side by side. On an error it leaves no file behind.
pub(crate) async fn write_all(
    streams: Vec<SendableRecordBatchStream>,
    folder: &Folder,
    schema: &SchemaRef,
    key: &[String],
) -> Result<Vec<DataFile>> {
    let written = Arc::new(Mutex::new(Vec::new()));
    let mut tasks = JoinSet::new();
    for mut stream in streams {
        let (folder, schema, key, written) = (folder.clone(), Arc::clone(schema), key.to_vec(), Arc::clone(&written));
        tasks.spawn(async move {
            let mut open = None;
            while let Some(rows) = stream.try_next().await? {
                if rows.num_rows() == 0 {
                    continue;
                }
                let mut writer = open.take().map_or_else(|| ParquetWriter::new(&folder, &schema), Ok)?;
                writer.write(&conform(&rows, &schema, &key)?).await?;
                if writer.encoder.bytes_written() < FILE_BYTES {
                    open = Some(writer);
                } else {
                    let file = writer.close().await?;
                    written.lock().await.push(file);
                }
            }
            // A stream that ends early for another's error looks complete, but its file is discarded below.
            if let Some(writer) = open {
                let file = writer.close().await?;
                written.lock().await.push(file);
            }
            Ok::<_, Error>(())
        });
    }
    while let Some(finished) = tasks.join_next().await {
        if let Err(error) = finished.map_err(Error::from).flatten() {
            tasks.shutdown().await;
            for file in written.lock().await.iter() {
                folder.file(&file.path)?.discard().await;
            }
            return Err(error);
        }
    }
    Ok(std::mem::take(&mut *written.lock().await))
}

/// Holds rows to the table's exact types, which the engine's own checks do not.
fn conform(rows: &RecordBatch, schema: &SchemaRef, key: &[String]) -> Result<RecordBatch> {
    let conform_column = |(column, field): (&ArrayRef, &Arc<Field>)| {
        let name = field.name();
        let column =
            cast_with_options(column, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })?;
        if !field.is_nullable() && column.null_count() > 0 {
            let role = if key.contains(name) { "is part of the key" } else { "may not be null" };
            return Err(Error::new(format!(
                "`{name}` {role}, and a row has null there; `filter {name} is not null` leaves such rows out"
            )));
        }
        if let DataType::Decimal128(precision, scale) = field.data_type()
            && column.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision).is_err()
        {
            return Err(Error::new(format!(
                "overflow: a value of `{name}` does not fit decimal({precision}, {scale})"
            )));
        }
        let is_beyond = |days: i64| !DAYS.contains(&days);
        let has_far_time = match field.data_type() {
            DataType::Date32 => column.as_primitive::<Date32Type>().iter().flatten().any(|day| is_beyond(day.into())),
            DataType::Timestamp(..) => column
                .as_primitive::<TimestampMicrosecondType>()
                .iter()
                .flatten()
                .any(|time| is_beyond(time.div_euclid(MICROSECONDS_PER_DAY))),
            _ => false,
        };
        if has_far_time {
            return Err(Error::new(format!(
                "a value of `{name}` is outside the years 1 to 9999, which other engines cannot read"
            )));
        }
        Ok(column)
    };
    let columns = rows.columns().iter().zip(schema.fields()).map(conform_column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}
