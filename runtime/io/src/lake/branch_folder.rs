//! What one branch stores for one zone.
//!
//! A branch has a node if it has that node's *marker*. The marker is written before the node is built, and removed before
//! the node's files are. So files without a marker are only the leftovers of a killed command.

use std::collections::BTreeSet;

use object_store::PutMode;
use serde::{Deserialize, Serialize};

use super::branch_name::BranchName;
use crate::base::Result;
use crate::storage::{File, Folder};

const FORMAT_VERSION: u32 = 1;

/// These have no dot before their extension, so no node has their names.
const NAME_FILE: &str = "_branch";
const REJECTS: &str = "_rejects";
const ICEBERG_MARKER: &str = "_iceberg";

#[derive(Serialize, Deserialize)]
struct NameDocument {
    format_version: u32,
    name: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeMarker {
    format_version: u32,
    /// A hash of the node's definition, and of the definitions of the branch's nodes upstream of it.
    pub definition: String,
    /// Only for a table that keeps history.
    pub history: Option<HistoryOrigin>,
}

impl NodeMarker {
    pub fn new(definition: String, history: Option<HistoryOrigin>) -> NodeMarker {
        NodeMarker { format_version: FORMAT_VERSION, definition, history }
    }
}

/// Where the history of a branch's table comes from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum HistoryOrigin {
    /// It continues production's table as that was in this state. `None` if production had no such table.
    Production { state: Option<String> },
    /// A run on the branch was allowed to discard some of it.
    Discarded,
}

#[derive(Clone)]
pub struct BranchFolder(pub(super) Folder);

impl BranchFolder {
    /// Where a stream or a rule keeps its data.
    pub fn data(&self, node: &str) -> Result<Folder> {
        self.0.folder(node)
    }

    pub fn rejects(&self, node: &str) -> Result<Folder> {
        self.0.folder(REJECTS)?.folder(node)
    }

    pub(super) fn iceberg_marker(&self) -> Result<File> {
        self.0.file(ICEBERG_MARKER)
    }

    /// `None` if the branch has never run in this zone.
    pub async fn name(&self) -> Result<Option<BranchName>> {
        let document: Option<NameDocument> = self.document(NAME_FILE)?.read_derived(FORMAT_VERSION).await?;
        Ok(document.and_then(|document| BranchName::parse(&document.name).ok()))
    }

    /// Makes the branch exist.
    pub async fn create(&self, name: &BranchName) -> Result<()> {
        if self.name().await?.is_none() {
            let document = NameDocument { format_version: FORMAT_VERSION, name: name.to_string() };
            self.document(NAME_FILE)?.write_document(&document, PutMode::Overwrite).await?;
        }
        Ok(())
    }

    pub async fn nodes(&self) -> Result<BTreeSet<String>> {
        let files = self.0.files().await?;
        let names = files.iter().filter_map(|file| file.location.filename()?.strip_suffix(".json"));
        Ok(names.filter(|name| name.contains('.')).map(str::to_owned).collect())
    }

    pub async fn marker(&self, node: &str) -> Result<Option<NodeMarker>> {
        self.document(node)?.read_derived(FORMAT_VERSION).await
    }

    pub async fn write_marker(&self, node: &str, marker: &NodeMarker) -> Result<()> {
        self.document(node)?.write_document(marker, PutMode::Overwrite).await.map(drop)
    }

    /// Whether it has any file of the node, even a leftover.
    pub(super) async fn has_files_of(&self, node: &str) -> Result<bool> {
        for folder in [self.data(node)?, self.rejects(node)?] {
            let listing = folder.listing().await?;
            if !listing.objects.is_empty() || !listing.common_prefixes.is_empty() {
                return Ok(true);
            }
        }
        self.document(node)?.exists().await
    }

    pub async fn remove_node(&self, node: &str) -> Result<()> {
        self.document(node)?.remove().await?;
        self.data(node)?.remove_all().await?;
        self.rejects(node)?.remove_all().await
    }

    /// The name goes last, so that a killed removal leaves a branch that can be listed and removed again.
    pub(super) async fn remove(&self) -> Result<()> {
        for node in self.nodes().await? {
            self.document(&node)?.remove().await?;
        }
        for folder in self.0.folders().await? {
            folder.remove_all().await?;
        }
        self.0.remove_all().await
    }

    fn document(&self, name: &str) -> Result<File> {
        self.0.file(&format!("{name}.json"))
    }
}
