//! Publishes a table as one Parquet or CSV file, which is replaced as a whole.

use std::path::{Path, PathBuf};
use std::time::Instant;

use async_trait::async_trait;
use elt_plan::{Publish, SinkKind, StorageLocation, export_path, fingerprint};
use futures::TryStreamExt;
use object_store::{Attributes, PutMode};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::change::OutgoingTable;
use super::file_tag::{self, FileTag};
use super::interface::{SendOptions, SendOutcome, SentRows, Sink, TargetRecord};
use super::location::{account, real_path};
use super::owner::Owner;
use super::version::PublishedVersion;
use crate::base::{Cause, Context, Result, Value, counted, elapsed_ms, rows_of};
use crate::connect::source::version;
use crate::lake::catalog::Catalog;
use crate::lake::table::ParquetWriter;
use crate::storage::{File, Folder};

pub(super) const FORMAT_VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("`{other}` publishes to the same file; give one of the two another")]
struct SharedFile {
    other: String,
}

impl Cause for SharedFile {}

pub(super) struct FileSink {
    folder: Folder,
    path: String,
    format: elt_plan::Export,
    escapes_formulas: bool,
    file: File,
    /// Set if the file is on this machine.
    local: Option<PathBuf>,
    /// It is in the table's zone, so that the sink's folder holds only the published files.
    receipt: File,
    /// `None` if the path has a secret.
    target: Option<(String, String)>,
}

/// What this lake last wrote to the file.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    format_version: u32,
    pub(super) table: PublishedVersion,
    /// The size and the version reveal when something else has replaced the file.
    size: u64,
    file_version: String,
    escapes_formulas: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<Owner>,
    /// The sink's name and the file's path in it, so that `elt erase` can name the file after the path has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) target: Option<(String, String)>,
}

pub(super) fn receipt_name(sink: &str, path: &str) -> String {
    format!("{}.json", fingerprint(&(sink, path)))
}

impl FileSink {
    pub(super) fn new(catalog: &Catalog, name: &str, place: &StorageLocation, publish: &Publish) -> Result<FileSink> {
        let (folder, (path, format)) =
            (catalog.stores.open(name, place)?, catalog.settings.parse("the path", &publish.target, export_path)?);
        refuse_shared_file(catalog, publish)?;
        let receipts = catalog.receipts_of(catalog.node(&publish.rule)?)?;
        let receipt = receipts.file(&receipt_name(&publish.sink, &path))?;
        Ok(FileSink {
            target: (catalog.settings.scrub(&path) == path).then(|| (publish.sink.clone(), path.clone())),
            file: folder.file(&path)?,
            local: folder.store.local_path(&folder.path).map(|folder| folder.join(&path)),
            folder,
            path,
            format,
            escapes_formulas: publish.escape_formulas,
            receipt,
        })
    }

    /// The metadata to upload with the file. A file on a disk gets its tag after it is written.
    fn attributes(&self, table: &OutgoingTable, owner: &Owner) -> Attributes {
        if self.local.is_some() {
            Attributes::new()
        } else {
            file_tag::attributes(&FileTag::new(owner, &table.version))
        }
    }

    /// Tags the file and writes its receipt. `size` is given for a file that was just written. Returns false if the
    /// file is gone.
    async fn record(&self, table: &OutgoingTable, owner: &Owner, size: Option<u64>) -> Result<bool> {
        self.local.iter().for_each(|path| file_tag::write_to_disk(path, &FileTag::new(owner, &table.version)));
        let Some(found) = self.file.head().await? else { return Ok(false) };
        let receipt = Receipt {
            format_version: FORMAT_VERSION,
            table: table.version.clone(),
            size: size.unwrap_or(found.size),
            file_version: version(&found),
            escapes_formulas: self.escapes_formulas,
            owner: Some(owner.clone()),
            target: self.target.clone(),
        };
        self.receipt.write_document(&receipt, PutMode::Overwrite).await.map(|_| true)
    }

    /// Returns the file's size, or `None` if another run has published in the meantime.
    async fn write_parquet(
        &mut self,
        table: &OutgoingTable,
        published: &TargetRecord,
        owner: &Owner,
    ) -> Result<Option<u64>> {
        let (mut writer, mut batches) = (
            ParquetWriter::named(&self.folder, self.path.clone(), table.schema())?
                .with_attributes(self.attributes(table, owner)),
            table.rows(),
        );
        while let Some(rows) = batches.try_next().await? {
            writer.write(&rows).await?;
        }
        if self.read_record().await? != *published {
            return Ok(None);
        }
        Ok(Some(writer.close().await?.size))
    }

    /// As `write_parquet`. It adds the number of escaped formulas to `escaped`.
    async fn write_csv(
        &mut self,
        table: &OutgoingTable,
        published: &TargetRecord,
        owner: &Owner,
        escaped: &mut usize,
    ) -> Result<Option<u64>> {
        let (mut writer, mut batches, failed) = (
            self.file.writer().with_attributes(self.attributes(table, owner)),
            table.rows(),
            format!("cannot write {}", self.file),
        );
        let (mut lines, mut size) =
            (vec![table.columns.iter().map(|column| Value::Text(column.name.clone())).collect::<Vec<_>>()], 0);
        loop {
            *escaped += lines.iter().flatten().filter(|value| self.escapes_formulas && value.is_formula()).count();
            let text: String = lines.iter().map(|line| Value::csv_line(line, self.escapes_formulas)).collect();
            size += text.len() as u64;
            writer.put(text.into()).await.context(&failed)?;
            let Some(rows) = batches.try_next().await? else { break };
            lines = rows_of(&rows)?;
        }
        if self.read_record().await? != *published {
            return Ok(None);
        }
        writer.shutdown().await.map(|()| Some(size)).context(failed)
    }
}

#[async_trait]
impl Sink for FileSink {
    fn describe(&self) -> String {
        self.file.to_string()
    }

    fn local_file(&self) -> Option<&Path> {
        self.local.as_deref()
    }

    async fn read_record(&mut self) -> Result<TargetRecord> {
        let receipt = self.receipt.read_derived::<Receipt>(FORMAT_VERSION).await?;
        let Some(found) = self.file.head().await? else { return Ok(TargetRecord::default()) };
        let is_ours = |receipt: &&Receipt| found.size == receipt.size && version(&found) == receipt.file_version;
        let ours = receipt.as_ref().filter(is_ours);
        let tag = match (ours.and_then(|receipt| receipt.owner.clone()), &self.local) {
            (Some(owner), _) => Some(FileTag { owner, table: None }),
            (None, Some(path)) => file_tag::read_from_disk(path),
            (None, None) => file_tag::read_from_cloud(&self.file).await?,
        };
        let version = ours
            .filter(|receipt| receipt.escapes_formulas == self.escapes_formulas)
            .map(|receipt| receipt.table.clone());
        let (owner, tagged_version) = tag.map_or((None, None), |tag| (Some(tag.owner), tag.table));
        // If the file has no tag, the receipt names the owner. A copy of a lake has the original's receipt.
        Ok(TargetRecord {
            version,
            tagged_version,
            owner: owner.or(receipt.and_then(|receipt| receipt.owner)),
            columns: Vec::new(),
        })
    }

    async fn claim(&mut self, table: &OutgoingTable, published: &TargetRecord, owner: &Owner) -> Result<()> {
        if self.read_record().await? == *published {
            self.record(table, owner, None).await?;
        }
        Ok(())
    }

    async fn send(
        &mut self,
        table: &OutgoingTable,
        published: &TargetRecord,
        options: &SendOptions<'_>,
    ) -> Result<Option<SendOutcome>> {
        let (mut escaped, owner, start) = (0, options.owner, Instant::now());
        tracing::debug!(rows = table.count(), "writing the published file");
        let written = match self.format {
            elt_plan::Export::Parquet => self.write_parquet(table, published, owner).await?,
            elt_plan::Export::Csv => self.write_csv(table, published, owner, &mut escaped).await?,
        };
        let Some(size) = written else { return Ok(None) };
        tracing::debug!(bytes = size, elapsed_ms = elapsed_ms(start), "wrote the published file");
        // A program that watches the folder may have removed the file already.
        let is_there = self.record(table, owner, Some(size)).await?;
        Ok(Some(sent(table, escaped, !is_there)))
    }
}

/// Fails if another publish writes the same file, even through another sink and before either has run. A publish whose
/// settings cannot be resolved is ignored here, and fails when it runs.
fn refuse_shared_file(catalog: &Catalog, own: &Publish) -> Result<()> {
    let path =
        |publish: &Publish| catalog.settings.parse("the path", &publish.target, export_path).ok().map(|(path, _)| path);
    let name = |publish: &Publish| Some(path(publish)?.rsplit('/').next()?.to_lowercase());
    let locate = |publish: &Publish| {
        let SinkKind::Files(place) = &catalog.pipeline.sinks.get(&publish.sink)?.kind else { return None };
        let folder = catalog.stores.open(&format!("the sink `{}`", publish.sink), place).ok()?;
        let file = folder.folder(&path(publish)?).ok()?;
        let location =
            file.store.local_path(&file.path).map_or(file.to_string(), |path| real_path(&path).display().to_string());
        Some((location, account(&catalog.settings, place, &folder)))
    };
    let (own_name, own_place) = (name(own), locate(own));
    let is_shared = |other: &Publish| {
        (&other.rule, &other.sink) != (&own.rule, &own.sink) && name(other) == own_name && locate(other) == own_place
    };
    match catalog.pipeline.nodes.iter().find(|node| node.schedule.enabled && node.publish().is_some_and(is_shared)) {
        Some(other) if own_place.is_some() => Err(SharedFile { other: other.name.clone() }.into()),
        _ => Ok(()),
    }
}

fn sent(table: &OutgoingTable, escaped: usize, is_final: bool) -> SendOutcome {
    let note = format!(
        "put a ' before {} that a spreadsheet would run; `escape_formulas = false` keeps them as they are",
        counted(escaped, "text value")
    );
    SendOutcome {
        counts: SentRows { read: table.count(), inserted: table.count(), ..SentRows::default() },
        note: (escaped > 0).then_some(note),
        is_final,
    }
}
