//! Writes rows to new Parquet files, which become part of the table only when they are committed.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::partition;
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::util::display::array_value_to_string;
use elt_plan::{Node, Rule, arrow_schema};
use futures::TryStreamExt;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::conform::{UnstorableValue, conform};
use super::data_file::DataFile;
use super::field_ids::with_field_ids;
use super::files::DataFiles;
use super::parquet::{FILE_BYTES, ParquetWriter};
use super::stored_types::{file_rows, file_schema};
use crate::base::{Error, Result, Rows};
use crate::storage::Folder;

/// How a table's rows are arranged in files.
#[derive(Clone)]
pub struct FileLayout {
    pub schema: SchemaRef,
    pub key: Vec<String>,
    pub partition_by: Vec<String>,
    /// What each file's name starts with.
    pub prefix: String,
    /// The size at which a file is full.
    pub file_bytes: u64,
    /// Whether the files have field ids and store the partition columns, as Iceberg asks of its data files.
    pub for_iceberg: bool,
}

/// A refresh or a keyed step rewrites each file from which it deletes a row, so their tables have smaller files.
pub fn file_bytes(node: &Node) -> u64 {
    let is_refreshed = node.rule().and_then(Rule::refresh_plan).is_some_and(|plan| !plan.usually_appends);
    match node.rule().and_then(Rule::keyed) {
        _ if is_refreshed => FILE_BYTES / 8,
        Some(_) => FILE_BYTES / 4,
        None => FILE_BYTES,
    }
}

type PartitionValues = BTreeMap<String, Option<String>>;

impl FileLayout {
    /// For the data files of a rule's table.
    pub fn of(node: &Node) -> FileLayout {
        FileLayout {
            key: node.key.clone(),
            partition_by: node.rule().map(|rule| rule.partition_by.clone()).unwrap_or_default(),
            file_bytes: file_bytes(node),
            ..FileLayout::plain(arrow_schema(&node.columns, &[]))
        }
    }

    pub fn plain(schema: SchemaRef) -> FileLayout {
        let (key, partition_by, prefix) = Default::default();
        FileLayout { schema, key, partition_by, prefix, file_bytes: FILE_BYTES, for_iceberg: false }
    }

    /// Writes the streams in parallel. After an error, it removes the files that it has written.
    pub async fn write(&self, streams: Vec<Rows>, folder: &Folder) -> Result<Vec<DataFile>> {
        let written = Arc::new(Mutex::new(DataFiles { folder: folder.clone(), files: Vec::new() }));
        let mut tasks = JoinSet::new();
        for rows in streams {
            tasks.spawn(self.clone().write_stream(rows, folder.clone(), Arc::clone(&written)).in_current_span());
        }
        while let Some(finished) = tasks.join_next().await {
            if let Err(error) = finished.map_err(Error::from).flatten() {
                tasks.shutdown().await;
                written.lock().await.discard().await;
                return Err(error);
            }
        }
        Ok(std::mem::take(&mut written.lock().await.files))
    }

    async fn write_stream(self, mut stream: Rows, folder: Folder, written: Arc<Mutex<DataFiles>>) -> Result<()> {
        let mut output = RollingWriter::new(&self, &folder);
        let outcome = async {
            while let Some(rows) = stream.try_next().await? {
                output.write(&rows).await?;
                written.lock().await.files.append(&mut output.closed);
            }
            output.close().await
        };
        let outcome = outcome.await;
        written.lock().await.files.append(&mut output.closed);
        outcome
    }

    /// Fails if `write` would refuse these rows.
    pub fn check(&self, rows: &RecordBatch) -> Result<()> {
        self.split(&conform(rows, &self.schema, &self.key)?).map(drop)
    }

    /// The columns that are stored in the files. Delta needs no partition column there.
    fn stored(&self) -> SchemaRef {
        let schema = file_schema(&self.schema);
        if self.for_iceberg {
            return Arc::new(with_field_ids(&schema));
        }
        let fields = schema.fields().iter().filter(|field| !self.partition_by.contains(field.name()));
        Arc::new(Schema::new(Vec::from_iter(fields.cloned())))
    }

    /// Splits the rows wherever their partition changes, and keeps only the columns that are stored.
    fn split(&self, rows: &RecordBatch) -> Result<Vec<(PartitionValues, RecordBatch)>> {
        if self.partition_by.is_empty() || rows.num_rows() == 0 {
            return Ok(Vec::from_iter((rows.num_rows() > 0).then(|| (PartitionValues::new(), rows.clone()))));
        }
        let (inside, outside): (Vec<usize>, Vec<usize>) =
            (0..rows.num_columns()).partition(|&index| !self.partition_by.contains(self.schema.field(index).name()));
        let stored = if self.for_iceberg { rows.clone() } else { rows.project(&inside)? };
        let values = rows.project(&outside)?;
        let run = |range: std::ops::Range<usize>| {
            let value = |(column, field): (&ArrayRef, &Arc<Field>)| match column
                .is_valid(range.start)
                .then(|| array_value_to_string(column, range.start))
                .transpose()?
            {
                Some(text) if text.is_empty() => {
                    Err(UnstorableValue::EmptyPartition { column: field.name().clone() }.into())
                }
                text => Ok((field.name().clone(), text)),
            };
            Ok((
                values.columns().iter().zip(values.schema_ref().fields()).map(value).collect::<Result<_>>()?,
                stored.slice(range.start, range.len()),
            ))
        };
        partition(values.columns())?.ranges().into_iter().map(run).collect()
    }

    /// The partition's folders, such as `region=north/`. Readers take the values from the log, so a folder's name only
    /// has to be safe and recognisable.
    fn folders(&self, partition: &PartitionValues) -> String {
        let safe = |text: &str| {
            text.chars()
                .take(60)
                .map(|one| if one.is_ascii_alphanumeric() || one == '-' { one } else { '_' })
                .collect::<String>()
        };
        let folder = |name: &String| {
            format!("{}={}/", safe(name), safe(partition[name].as_deref().unwrap_or("__HIVE_DEFAULT_PARTITION__")))
        };
        self.partition_by.iter().map(folder).collect()
    }
}

/// Writes one file at a time. It starts a new one when the file is full or the partition changes.
pub(super) struct RollingWriter<'a> {
    layout: &'a FileLayout,
    folder: &'a Folder,
    open: Option<(ParquetWriter, PartitionValues)>,
    pub(super) closed: Vec<DataFile>,
}

impl<'a> RollingWriter<'a> {
    pub(super) fn new(layout: &'a FileLayout, folder: &'a Folder) -> Self {
        RollingWriter { layout, folder, open: None, closed: Vec::new() }
    }

    pub(super) async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        for (partition, rows) in self.layout.split(&conform(rows, &self.layout.schema, &self.layout.key)?)? {
            self.writer(partition).await?.write(&file_rows(&rows)?).await?;
        }
        Ok(())
    }

    /// The writer of the file to which the partition's next rows go.
    pub(super) async fn writer(&mut self, partition: PartitionValues) -> Result<&mut ParquetWriter> {
        if self
            .open
            .as_ref()
            .is_some_and(|(writer, own)| *own != partition || writer.bytes_written() >= self.layout.file_bytes)
        {
            self.close().await?;
        }
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let prefix = self.layout.folders(&partition) + &self.layout.prefix;
                (ParquetWriter::new(self.folder, &prefix, &self.layout.stored())?, partition)
            }
        };
        Ok(&mut self.open.insert(open).0)
    }

    pub(super) async fn close(&mut self) -> Result<()> {
        if let Some((writer, partition)) = self.open.take().filter(|(writer, _)| !writer.is_empty()) {
            self.closed.push(DataFile { partition, ..writer.close().await? });
        }
        Ok(())
    }
}
