//! One Parquet or CSV file, which is replaced whole.

use async_trait::async_trait;
use elt_compiler::internal::{self as plan, Place, Publish, export_path, fingerprint};
use futures::TryStreamExt;
use object_store::PutMode;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::{Outgoing, Sent, Sink, Version};
use crate::Counts;
use crate::error::{Context, Result, counted};
use crate::source::version;
use crate::store::{File, Folder};
use crate::table::ParquetWriter;
use crate::value::{Value, rows_of};
use crate::workspace::Workspace;

const FORMAT_VERSION: u32 = 1;

pub(super) struct Export {
    folder: Folder,
    path: String,
    format: plan::Export,
    escapes_formulas: bool,
    file: File,
    /// In the table's zone, so that the sink's folder holds only what was asked for.
    receipt: File,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    format_version: u32,
    table: Version,
    /// By these, a file that something else wrote is not taken for ours.
    size: u64,
    file_version: String,
    escapes_formulas: bool,
}

impl Export {
    pub(super) fn new(workspace: &Workspace, owner: &str, place: &Place, publish: &Publish) -> Result<Export> {
        let (folder, (path, format)) =
            (workspace.folder(owner, place)?, workspace.setting("the path", &publish.target, export_path)?);
        let (zone, table) = workspace.node(&publish.rule)?.name_parts();
        let receipt = workspace
            .zone(zone)?
            .file(&format!("_elt/published/{table}/{}.json", fingerprint(&(&publish.sink, &path))))?;
        Ok(Export {
            file: folder.file(&path)?,
            folder,
            path,
            format,
            escapes_formulas: publish.escape_formulas,
            receipt,
        })
    }

    /// Gives the size, unless another run has published meanwhile.
    async fn write_parquet(&mut self, table: &Outgoing, published: Option<&Version>) -> Result<Option<u64>> {
        let (mut writer, mut batches) =
            (ParquetWriter::named(&self.folder, self.path.clone(), table.schema())?, table.rows());
        while let Some(rows) = batches.try_next().await? {
            writer.write(&rows).await?;
        }
        if self.published().await?.as_ref() != published {
            return Ok(None);
        }
        Ok(Some(writer.close().await?.size))
    }

    /// As `write_parquet`. It counts the values that were `escaped`.
    async fn write_csv(
        &mut self,
        table: &Outgoing,
        published: Option<&Version>,
        escaped: &mut usize,
    ) -> Result<Option<u64>> {
        let (mut writer, mut batches, failed) =
            (self.file.writer(), table.rows(), format!("cannot write {}", self.file));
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
        if self.published().await?.as_ref() != published {
            return Ok(None);
        }
        writer.shutdown().await.map(|()| Some(size)).context(failed)
    }
}

#[async_trait]
impl Sink for Export {
    fn describe(&self) -> String {
        self.file.to_string()
    }

    async fn published(&mut self) -> Result<Option<Version>> {
        let Some(receipt) = self.receipt.read_derived::<Receipt>(FORMAT_VERSION).await? else { return Ok(None) };
        let is_ours = self
            .file
            .head()
            .await?
            .is_some_and(|found| found.size == receipt.size && version(&found) == receipt.file_version);
        Ok((is_ours && receipt.escapes_formulas == self.escapes_formulas).then_some(receipt.table))
    }

    async fn send(&mut self, table: &Outgoing, published: Option<&Version>, _: bool) -> Result<Option<Sent>> {
        let mut escaped = 0;
        let written = match self.format {
            plan::Export::Parquet => self.write_parquet(table, published).await?,
            plan::Export::Csv => self.write_csv(table, published, &mut escaped).await?,
        };
        let Some(size) = written else { return Ok(None) };
        // Whatever watches the folder may have taken the file already.
        let Some(found) = self.file.head().await? else { return Ok(Some(sent(table, escaped, true))) };
        let (file_version, escapes_formulas) = (version(&found), self.escapes_formulas);
        let receipt = Receipt {
            format_version: FORMAT_VERSION,
            table: table.version.clone(),
            size,
            file_version,
            escapes_formulas,
        };
        self.receipt.write_document(&receipt, PutMode::Overwrite).await?;
        Ok(Some(sent(table, escaped, false)))
    }
}

fn sent(table: &Outgoing, escaped: usize, is_final: bool) -> Sent {
    let note = format!(
        "put a ' before {} that a spreadsheet would run; `escape_formulas = false` keeps them as they are",
        counted(escaped, "text value")
    );
    Sent {
        counts: Counts { read: table.count(), inserted: table.count(), ..Counts::default() },
        note: (escaped > 0).then_some(note),
        is_final,
    }
}
