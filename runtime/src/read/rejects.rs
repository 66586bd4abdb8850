//! Rejects in the lake: Parquet files in `_elt/rejects` under the zone of the rule that read them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use datafusion::datasource::listing::PartitionedFile;
use elt_compiler::internal::{Column, Node, Tier, Type, arrow_schema};

use crate::error::Result;
use crate::store::Folder;
use crate::table::{ParquetFiles, ParquetWriter};
use crate::workspace::Workspace;

const FOLDER: &str = "_elt/rejects";

fn schema() -> SchemaRef {
    let text = |name, nullable| Column::new(name, Type::String(None), nullable);
    let number = |name, nullable| Column::new(name, Type::Int64, nullable);
    let columns = [
        number("instance_id", false),
        text("node", false),
        text("file", true),
        number("line", true),
        text("column_name", true),
        text("reason", false),
        text("record", true),
    ];
    arrow_schema(&columns, &[])
}

/// Where one attempt at a rule keeps its rejects.
#[derive(Clone)]
pub(crate) struct RejectStore {
    workspace: Arc<Workspace>,
    folder: Folder,
    instance: i64,
    withheld: Arc<[String]>,
}

/// Stands in for a reason that would quote a value.
pub(crate) const WITHHELD_REASON: &str = "the value does not fit, and is withheld since it may be labelled or redacted";

impl RejectStore {
    pub(crate) fn withholds(&self, column: &String) -> bool {
        self.withheld.contains(column)
    }

    pub(crate) fn new(workspace: &Arc<Workspace>, rule: &Node, instance: i64) -> Result<RejectStore> {
        let zone = match &workspace.scratch {
            Some(scratch) => scratch.folder.clone(),
            None => workspace.zone(rule.name_parts().0)?,
        };
        let withheld = rule.rule().map(|rule| rule.withheld.as_slice().into()).unwrap_or_default();
        Ok(RejectStore { workspace: Arc::clone(workspace), folder: zone.folder(FOLDER)?, instance, withheld })
    }
}

pub(crate) struct StoredReject {
    pub(crate) file: Option<String>,
    pub(crate) line: Option<i64>,
    pub(crate) column: Option<String>,
    pub(crate) reason: String,
    pub(crate) record: Option<String>,
}

impl StoredReject {
    pub(crate) fn place(&self) -> Option<String> {
        Some(format!("{}, line {}", self.file.as_ref()?, self.line?))
    }

    pub(crate) fn describe(&self) -> String {
        let parts: Vec<String> =
            self.place().into_iter().chain(self.column.iter().map(|column| format!("column {column}"))).collect();
        if parts.is_empty() { self.reason.clone() } else { format!("{}: {}", parts.join(", "), self.reason) }
    }

    pub(crate) fn short_record(&self) -> String {
        let record = self.record.as_deref().unwrap_or_default();
        match record.char_indices().nth(200) {
            Some((end, _)) => format!("{}…", &record[..end]),
            None => record.to_owned(),
        }
    }
}

pub(crate) struct RejectWriter {
    store: RejectStore,
    file: Option<ParquetWriter>,
}

impl RejectWriter {
    pub(crate) fn new(store: RejectStore) -> RejectWriter {
        RejectWriter { store, file: None }
    }

    /// `node` is the one whose limit applies.
    pub(crate) async fn write(&mut self, node: &str, rejects: &[StoredReject]) -> Result<()> {
        if rejects.is_empty() {
            return Ok(());
        }
        let files = rejects.iter().map(|reject| reject.file.as_ref().map(|file| self.store.workspace.scrub(file)));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from_value(self.store.instance, rejects.len())),
            Arc::new(StringArray::new_repeated(node, rejects.len())),
            Arc::new(StringArray::from_iter(files)),
            Arc::new(Int64Array::from_iter(rejects.iter().map(|reject| reject.line))),
            Arc::new(StringArray::from_iter(rejects.iter().map(|reject| reject.column.as_deref()))),
            Arc::new(StringArray::from_iter_values(rejects.iter().map(|reject| &reject.reason))),
            Arc::new(StringArray::from_iter(rejects.iter().map(|reject| reject.record.as_deref()))),
        ];
        let writer = self.file.take().map_or_else(|| ParquetWriter::new(&self.store.folder, "", &schema()), Ok)?;
        self.file.insert(writer).write(&RecordBatch::try_new(schema(), columns)?).await
    }

    pub(crate) async fn close(&mut self) -> Result<()> {
        match self.file.take() {
            Some(file) => file.close().await.map(drop),
            None => Ok(()),
        }
    }
}

/// The table `elt.rejects`.
pub(crate) async fn all_rejects(workspace: &Workspace) -> Result<ParquetFiles> {
    // Zones may share a folder.
    let mut files = BTreeMap::new();
    for (name, _) in workspace.pipeline.zones.iter().filter(|(_, zone)| zone.tier != Tier::Raw) {
        let listed = workspace.zone(name)?.folder(FOLDER)?.files().await?;
        let listed = listed.into_iter().filter(|meta| meta.location.extension() == Some("parquet"));
        files.extend(listed.map(|meta| (meta.location.clone(), PartitionedFile::new_from_meta(meta))));
    }
    Ok(ParquetFiles::new(schema(), files.into_values().collect()))
}
