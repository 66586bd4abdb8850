//! What one branch stores for one zone.
//!
//! A branch has a node if it has that node's *marker*. The marker is written before the node is built, and removed after
//! the node's files are. So a first run has nothing to clear, and cannot remove the files of one that overlaps it.

use std::collections::BTreeSet;

use object_store::PutMode;
use serde::{Deserialize, Serialize};

use super::branch_name::BranchName;
use crate::base::Result;
use crate::storage::{File, Folder};

const FORMAT_VERSION: u32 = 1;

/// These have no dot before their extension, so no node has their names.
const NAME_FILE: &str = "_branch";
const ERASURE_MARK: &str = "_erased";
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
    /// A hash of the node's definition, and of the definitions of the branch's nodes upstream of it. It is `None` while
    /// the node's files are being removed.
    pub definition: Option<String>,
    /// The streams and tables whose values it may hold. Production's plan need not know this node, so `erase` reads these.
    pub upstream: BTreeSet<String>,
    /// The streams of which it needs every extract, and not only the newest.
    pub replays: BTreeSet<String>,
    /// Whether a run was allowed to discard some of the table's history.
    pub has_discarded: bool,
}

impl NodeMarker {
    pub fn new(definition: Option<String>) -> NodeMarker {
        let (upstream, replays, has_discarded) = Default::default();
        NodeMarker { format_version: FORMAT_VERSION, definition, upstream, replays, has_discarded }
    }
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

    /// The file of an `ErasureMark`. One serves all the zone's tables, since an erasure removes their folders.
    pub(super) fn erasure_mark(&self) -> Result<File> {
        self.document(ERASURE_MARK)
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

    pub async fn remove_node(&self, node: &str) -> Result<()> {
        self.write_marker(node, &NodeMarker::new(None)).await?;
        self.data(node)?.remove_all().await?;
        self.rejects(node)?.remove_all().await?;
        self.document(node)?.remove().await
    }

    /// The name goes last, so that a killed removal leaves a branch that can be listed and removed again.
    pub(super) async fn remove(&self) -> Result<()> {
        for node in self.nodes().await? {
            self.remove_node(&node).await?;
        }
        self.0.remove_all().await
    }

    fn document(&self, name: &str) -> Result<File> {
        self.0.file(&format!("{name}.json"))
    }
}
