//! Writes what a feed delivers to files. They are not part of a batch until a manifest lists them.

use std::io::Read;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch, max, min};
use arrow::datatypes::{DataType, Int64Type};
use chrono::DateTime;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use tokio::io::AsyncWriteExt;

use crate::base::{Context, Result, unique_name};
use crate::connect::records::{WatermarkColumn, file_records};
use crate::connect::source::Delivery;
use crate::lake::raw::{LandedFile, WatermarkRange, WatermarkSummary, WatermarkValue};
use crate::lake::table::{FILE_BYTES, ParquetWriter};
use crate::storage::{File, Folder, PART_SIZE};

/// Returns the size and the hash of the file.
async fn copy(from: &File, to: &File) -> Result<(u64, blake3::Hash)> {
    let ((_, mut reader), mut writer, mut hasher) = (from.open().await?, to.writer(), blake3::Hasher::new());
    loop {
        let mut part = Vec::with_capacity(PART_SIZE);
        let read = tokio::task::block_in_place(|| (&mut reader).take(PART_SIZE as u64).read_to_end(&mut part));
        if read.context(format_args!("cannot read {from}"))? == 0 {
            writer.shutdown().await.context(format_args!("cannot write {to}"))?;
            return Ok((hasher.count(), hasher.finalize()));
        }
        hasher.update(&part);
        writer.put(part.into()).await.context(format_args!("cannot write {to}"))?;
    }
}

pub struct WrittenFiles {
    pub folder: Folder,
    pub files: Vec<LandedFile>,
}

impl WrittenFiles {
    pub fn rows(&self) -> u64 {
        self.files.iter().filter_map(|file| file.rows).sum()
    }

    pub async fn discard(&self) {
        for file in self.files.iter().filter_map(|file| self.folder.file(&file.path).ok()) {
            file.discard().await;
        }
    }
}

pub struct DeliveryWriter {
    pub written: WrittenFiles,
    watermark: Option<WatermarkColumn>,
    /// Whether to leave out the rows whose watermark is null or cannot be parsed.
    pub(super) skips_null_marks: bool,
    /// Whether the files have checksums, so that a part of one can be read and checked.
    pub(super) has_checksums: bool,
    /// Without a watermark: an integer column whose least and greatest values the manifest records for each file.
    pub(super) bounded_column: Option<String>,
    /// The start of each file's path.
    prefix: String,
    open: Option<(ParquetWriter, WatermarkSummary)>,
}

impl DeliveryWriter {
    pub fn new(folder: Folder, watermark: Option<&WatermarkColumn>, now: i64) -> DeliveryWriter {
        let day = DateTime::from_timestamp_micros(now).unwrap_or_default().format("%Y/%m/%d");
        let prefix = format!("{day}/{}", unique_name());
        DeliveryWriter {
            written: WrittenFiles { folder, files: Vec::new() },
            watermark: watermark.cloned(),
            skips_null_marks: false,
            has_checksums: false,
            bounded_column: None,
            prefix,
            open: None,
        }
    }

    pub fn has_rows(&self) -> bool {
        self.open.is_some() || !self.written.files.is_empty()
    }

    /// Rows outside `range` are dropped, since the read of another range covers them. A reply is always kept whole.
    pub async fn add(&mut self, delivery: Delivery, range: WatermarkRange) -> Result<()> {
        let mut marks = WatermarkSummary::default();
        match delivery {
            Delivery::Rows(mut rows) => {
                if let Some(watermark) = &self.watermark {
                    let found = watermark.marks(&rows)?;
                    let is_inside = |mark: &Option<_>| mark.map_or(!self.skips_null_marks, |mark| range.contains(mark));
                    rows = filter_record_batch(&rows, &found.iter().map(is_inside).collect::<BooleanArray>())?;
                    found.into_iter().filter(is_inside).for_each(|mark| marks.add(mark));
                } else if let Some(column) = self.bounded_column.as_ref().and_then(|name| rows.column_by_name(name)) {
                    marks.has_nulls = column.null_count() > 0 || !column.data_type().is_signed_integer();
                    if !marks.has_nulls {
                        let numbers = cast(column, &DataType::Int64)?;
                        let numbers = numbers.as_primitive::<Int64Type>();
                        let ends = min(numbers).into_iter().chain(max(numbers));
                        ends.for_each(|end| marks.add(Some(WatermarkValue(end.into()))));
                    }
                }
                self.write(&rows, marks).await
            }
            Delivery::Reply { bytes, extension, each, records } => {
                for (watermark, rows) in
                    self.watermark.iter().flat_map(|watermark| records.iter().map(move |rows| (watermark, rows)))
                {
                    watermark.marks(rows)?.into_iter().for_each(|mark| marks.add(mark));
                }
                let rows = records.iter().map(|rows| rows.num_rows() as u64).sum();
                let landed = self.describe(&extension, (bytes.len() as u64, blake3::hash(&bytes)), rows, marks);
                let file = self.written.folder.file(&landed.path)?;
                self.written.files.push(LandedFile { each, ..landed });
                tracing::debug!(rows, bytes = bytes.len(), "writing a reply");
                file.store.put(&file.path, bytes.into()).await.map(drop).context(format_args!("cannot write {file}"))
            }
            Delivery::File { file, name, extension, each, format } => {
                let (mut records, mut rows) = (file_records(&format, &name, &file, each.as_deref()).await?, 0);
                while let Some(part) = records.try_next().await? {
                    rows += part.num_rows() as u64;
                    if let Some(watermark) = &self.watermark {
                        watermark.marks(&part)?.into_iter().for_each(|mark| marks.add(mark));
                    }
                }
                let content = copy(&file, &self.written.folder.file(&self.next_path(&extension))?).await?;
                self.written.files.push(LandedFile { each, ..self.describe(&extension, content, rows, marks) });
                Ok(())
            }
        }
    }

    async fn write(&mut self, rows: &RecordBatch, marks: WatermarkSummary) -> Result<()> {
        // An empty record batch is written only if it is needed to record the columns of an empty full extract.
        if rows.num_rows() == 0 && (self.watermark.is_some() || self.has_rows()) {
            return Ok(());
        } else if self
            .open
            .as_ref()
            .is_some_and(|(writer, _)| writer.bytes_written() >= FILE_BYTES || *writer.schema() != rows.schema())
        {
            self.close().await?;
        }
        let path = self.next_path("parquet");
        let (writer, all) = match &mut self.open {
            Some(open) => open,
            None => {
                let create = if self.has_checksums { ParquetWriter::with_checksums } else { ParquetWriter::named };
                let writer = create(&self.written.folder, path, rows.schema_ref())?.hashed();
                self.open.insert((writer, WatermarkSummary::default()))
            }
        };
        all.join(marks);
        writer.write(rows).await
    }

    pub async fn close(&mut self) -> Result<()> {
        let Some((writer, marks)) = self.open.take() else { return Ok(()) };
        let (file, hash) = writer.close_with_hash().await?;
        tracing::debug!(rows = file.rows, bytes = file.size, "rows written");
        self.written.files.push(self.describe("parquet", (file.size, hash), file.rows, marks));
        Ok(())
    }

    fn next_path(&self, extension: &str) -> String {
        format!("{}-{}.{extension}", self.prefix, self.written.files.len() + 1)
    }

    fn describe(
        &self,
        extension: &str,
        (size, hash): (u64, blake3::Hash),
        rows: u64,
        marks: WatermarkSummary,
    ) -> LandedFile {
        let has_marks = self.watermark.is_some() || self.bounded_column.is_some() && marks.span.is_some();
        let (path, marks) = (self.next_path(extension), has_marks.then_some(marks));
        LandedFile {
            name: path.clone(),
            path,
            size,
            blake3: hash.to_string(),
            rows: Some(rows),
            marks,
            ..LandedFile::default()
        }
    }
}
