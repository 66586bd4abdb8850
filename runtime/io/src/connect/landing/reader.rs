//! Reads the records of a landed file, to compare them. A database's rows have the columns with which they landed, and
//! an API's records have the declared columns.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{StreamExt, TryFutureExt, stream};
use object_store::ObjectStoreExt;
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use crate::base::{Context, Result, Rows};
use crate::connect::format::Format;
use crate::connect::records::{MAX_BYTES_IN_MEMORY, file_records, reply_records};
use crate::lake::raw::LandedFile;
use crate::storage::{File, Folder, OnDamage};

/// Holds the format of an API's replies. For a database, whose files are Parquet, it holds `None`.
pub(crate) struct RecordReader(pub(super) Option<Arc<dyn Format>>);

impl RecordReader {
    pub(super) fn reads_replies(&self) -> bool {
        self.0.is_some()
    }

    /// The names of the columns in a database's file.
    pub(super) async fn names(&self, folder: &Folder, file: &LandedFile) -> Result<Vec<String>> {
        Ok(parquet(folder, file).await?.schema().fields().iter().map(|field| field.name().clone()).collect())
    }

    pub(super) async fn read(&self, folder: &Folder, landed: &LandedFile) -> Result<Rows> {
        let file = folder.file(&landed.path)?;
        let Some(format) = &self.0 else {
            let failed = format!("cannot read {file}");
            let rows = parquet(folder, landed).await?.with_batch_size(8 << 10).build().context(&failed)?;
            return Ok(rows.map(move |rows| rows.context(&failed)).boxed());
        };
        if landed.size > MAX_BYTES_IN_MEMORY {
            return file_records(format, &landed.name, &file, landed.each.as_deref()).await;
        }
        let bytes = read_reply(&file).await?;
        Ok(stream::iter(reply_records(&**format, &landed.name, bytes, landed.each.as_deref())?).map(Ok).boxed())
    }
}

/// Whether a landed file exists, and has the content that its manifest records.
pub(super) async fn is_intact(folder: &Folder, landed: &LandedFile) -> Result<bool> {
    Ok(landed.verify(&folder.file(&landed.path)?).await.unless_damaged()?.is_some())
}

pub(super) async fn read_reply(file: &File) -> Result<Bytes> {
    async { file.store.get(&file.path).await?.bytes().await }.await.context(format_args!("cannot read {file}"))
}

async fn parquet(folder: &Folder, landed: &LandedFile) -> Result<ParquetRecordBatchStreamBuilder<SizedFile>> {
    let file = folder.file(&landed.path)?;
    ParquetRecordBatchStreamBuilder::new(SizedFile(file.clone(), landed.size))
        .await
        .context(format_args!("cannot read {file}"))
}

/// A file and its size in bytes.
struct SizedFile(File, u64);

impl AsyncFileReader for SizedFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        Box::pin(async {
            self.0.store.get_range(&self.0.path, range).await.map_err(|error| ParquetError::External(error.into()))
        })
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        let size = self.1;
        Box::pin(ParquetMetaDataReader::new().load_and_finish(self, size).map_ok(Arc::new))
    }
}
