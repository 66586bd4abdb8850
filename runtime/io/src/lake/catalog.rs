//! The one place that turns a node of the plan into a location.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use elt_plan::{Location, Node, NodeKind, Pipeline, Service, SourceKind, StorageLocation};
use object_store::azure::AzureConfigKey;
use tokio::sync::OnceCell;

use super::branch_folder::BranchFolder;
use super::branch_name::BranchName;
use super::branch_view::BranchView;
use crate::base::{Cause, ErrorKind, Result, Settings};
use crate::storage::{File, Folder, Store, Stores};

/// Relative to a node's folder.
const WORK: &str = "_elt/work";
/// These five are relative to a zone's folder.
const BRANCHES: &str = "_elt/branches";
const REJECTS: &str = "_elt/rejects";
const RECEIPTS: &str = "_elt/published";
const SLOTS: &str = "_elt/slots";
const ICEBERG_MARKER: &str = "_elt/iceberg";

#[derive(Debug, thiserror::Error)]
enum CatalogError {
    #[error("the plan has no node `{name}`")]
    NoNode { name: String },
    #[error("the plan has no source `{name}`")]
    NoSource { name: String },
    #[error("the plan has no zone `{name}`")]
    NoZone { name: String },
    #[error("`{first}` and `{second}` would both be stored in {folder}; give their zones separate locations")]
    SharedFolder { first: String, second: String, folder: String },
    #[error(
        "`branches` is inside the zone `{outer}`, which denies `{label}`, so it cannot hold tables of `{zone}`; give \
        `branches` a location outside the zones"
    )]
    BranchesInZone { outer: String, label: String, zone: String },
    #[error(
        "{subject} changes production, and this is the branch `{branch}`; leave out `--branch`, and unset ELT_BRANCH"
    )]
    ChangesProduction { subject: String, branch: BranchName },
}

impl Cause for CatalogError {
    fn kind(&self) -> ErrorKind {
        if let CatalogError::ChangesProduction { .. } = self { ErrorKind::Usage } else { ErrorKind::Failure }
    }
}

/// The zone in which a stream or a rule is stored.
pub fn zone_of(node: &Node) -> &str {
    if let NodeKind::Stream(stream) = &node.kind { &stream.zone } else { node.name_parts().0 }
}

pub struct Catalog {
    pub pipeline: Arc<Pipeline>,
    pub settings: Arc<Settings>,
    pub stores: Stores,
    pub scratch: Option<Scratch>,
    /// Set for a command that runs on a branch.
    branch: Option<BranchView>,
    /// Each node's index in the pipeline, by its name.
    indices: HashMap<String, usize>,
    /// Whether each zone has its Iceberg marker, by the zone's name.
    has_marker: HashMap<String, OnceCell<bool>>,
}

/// A folder outside the lake, in which a test or a replay builds its tables and keeps all rejects.
#[derive(Clone)]
pub struct Scratch {
    pub folder: Folder,
    /// The tables that are built there. Any other is read from the lake.
    pub tables: BTreeSet<String>,
    /// Rules whose errors must quote no value, though this plan gives them no label.
    pub private: BTreeSet<String>,
}

impl Catalog {
    pub fn new(pipeline: Arc<Pipeline>, settings: Arc<Settings>, disk: Store, scratch: Option<Scratch>) -> Self {
        let indices = pipeline.nodes.iter().enumerate().map(|(index, node)| (node.name.clone(), index)).collect();
        let has_marker = pipeline.zones.keys().map(|zone| (zone.clone(), OnceCell::new())).collect();
        let stores = Stores::new(Arc::clone(&settings), disk);
        Catalog { stores, pipeline, settings, scratch, branch: None, indices, has_marker }
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        let index = self.indices.get(name).ok_or_else(|| CatalogError::NoNode { name: name.to_owned() })?;
        Ok(&self.pipeline.nodes[*index])
    }

    pub fn source(&self, name: &str) -> Result<&SourceKind> {
        let source = self.pipeline.sources.get(name).map(|source| &source.kind);
        Ok(source.ok_or_else(|| CatalogError::NoSource { name: name.to_owned() })?)
    }

    pub fn zone(&self, name: &str) -> Result<Folder> {
        let zone = self.pipeline.zones.get(name).ok_or_else(|| CatalogError::NoZone { name: name.to_owned() })?;
        self.stores.open_lake(&format!("`{name}`"), &zone.place)
    }

    /// Where a stream or a rule keeps its data.
    pub fn folder_of(&self, node: &Node) -> Result<Folder> {
        if let Some(scratch) = self.scratch.as_ref().filter(|scratch| scratch.tables.contains(&node.name)) {
            return scratch.folder.folder(&node.name);
        }
        match self.branch_holding(node)? {
            Some(branch) => branch.data(&node.name),
            None => self.production_folder_of(node),
        }
    }

    pub fn production_folder_of(&self, node: &Node) -> Result<Folder> {
        match (&node.kind, node.name_parts()) {
            (NodeKind::Stream(stream), (source, name)) => self.zone(&stream.zone)?.folder(&format!("{source}/{name}")),
            (_, (zone, name)) => self.zone(zone)?.folder(name),
        }
    }

    /// Whether a rule's table has Iceberg metadata. A table that a test or a replay builds has none.
    pub fn has_iceberg(&self, rule: &Node) -> bool {
        self.scratch.is_none() && self.pipeline.zones.get(rule.name_parts().0).is_some_and(|zone| zone.iceberg)
    }

    /// An empty file that is written before the first Iceberg metadata in a rule's zone.
    pub(crate) fn iceberg_marker(&self, rule: &Node) -> Result<File> {
        match self.branch_holding(rule)? {
            Some(branch) => branch.iceberg_marker(),
            None => self.zone(rule.name_parts().0)?.file(ICEBERG_MARKER),
        }
    }

    /// Whether a rule's zone had `iceberg = true` and no longer has it. This costs one request for each zone. If that
    /// fails, the answer is no, so that a zone that never had the setting cannot fail because of it.
    pub async fn has_dropped_iceberg(&self, rule: &Node) -> bool {
        let zone = rule.name_parts().0;
        let Some(has_marker) = self.has_marker.get(zone).filter(|_| self.scratch.is_none() && !self.has_iceberg(rule))
        else {
            return false;
        };
        let check = || async {
            let exists = async { self.iceberg_marker(rule)?.exists().await }.await;
            exists.unwrap_or_else(|error| {
                tracing::debug!(zone, kind = ?error.kind(), "could not look for the Iceberg marker");
                false
            })
        };
        *has_marker.get_or_init(check).await
    }

    /// The absolute URL of a rule's table, in a form that Iceberg's readers know. They do not decode `%`, so nothing is
    /// encoded.
    pub(crate) fn url_of(&self, rule: &Node) -> Result<String> {
        let Folder { store, path } = self.folder_of(rule)?;
        let Ok(Location::Cloud(cloud)) = Location::parse(&store.root) else { return Ok(format!("file:///{path}")) };
        let bucket = cloud.bucket;
        Ok(match (cloud.service, cloud.host) {
            (Service::S3, _) => format!("s3://{bucket}/{path}"),
            (Service::Google, _) => format!("gs://{bucket}/{path}"),
            (Service::Azure, Some(host)) if host.contains(".blob.") => format!("wasbs://{bucket}@{host}/{path}"),
            (Service::Azure, Some(host)) if host.contains('.') => format!("abfss://{bucket}@{host}/{path}"),
            (Service::Azure, account) => {
                let account = account.map_or_else(|| self.azure_account(rule), |name| Ok(name.to_owned()))?;
                format!("abfss://{bucket}@{account}.dfs.core.windows.net/{path}")
            }
        })
    }

    /// The account of a zone whose location names only a container.
    fn azure_account(&self, rule: &Node) -> Result<String> {
        let is_account = |name: &str| matches!(name.to_lowercase().parse(), Ok(AzureConfigKey::AccountName));
        let place = self.place_of(rule)?;
        if let Some((name, text)) = place.and_then(|place| place.options.iter().find(|(name, _)| is_account(name))) {
            return self.settings.text(&format!("the option '{name}'"), text);
        }
        let ambient = self.settings.variables.iter().find(|(name, _)| name.starts_with("AZURE_") && is_account(name));
        // Only the emulator can be opened without an account, and this is the name of its own.
        Ok(ambient.map_or("devstoreaccount1", |(_, account)| account.as_str()).to_owned())
    }

    fn place_of(&self, rule: &Node) -> Result<Option<&StorageLocation>> {
        let (zone, is_in_branch) = (self.pipeline.zones.get(zone_of(rule)), self.is_in_branch(rule)?);
        Ok(self.pipeline.branches.as_ref().filter(|_| is_in_branch).or(zone.map(|zone| &zone.place)))
    }

    /// The folder for a node's temporary files, which are needed only during a run.
    pub fn work_folder(&self, node: &Node) -> Result<Folder> {
        match self.branch() {
            // A sliced rule also writes to the work folders of its inputs, which may be production's.
            Some(name) => self.branch_folder(name, zone_of(node))?.data(&node.name)?.folder(WORK),
            None => self.folder_of(node)?.folder(WORK),
        }
    }

    /// The folder in which a raw zone remembers the replication slot of each source.
    pub(crate) fn slots_in(&self, zone: &str) -> Result<Folder> {
        self.zone(zone)?.folder(SLOTS)
    }

    /// The folder with the rejects of all the rules in a zone.
    pub fn zone_rejects(&self, zone: &str) -> Result<Folder> {
        self.zone(zone)?.folder(REJECTS)
    }

    pub fn rejects_of(&self, rule: &Node) -> Result<Folder> {
        let (zone, name) = rule.name_parts();
        match (&self.scratch, self.branch_holding(rule)?) {
            (Some(scratch), _) => scratch.folder.folder(REJECTS)?.folder(name),
            (None, Some(branch)) => branch.rejects(&rule.name),
            (None, None) => self.zone_rejects(zone)?.folder(name),
        }
    }

    /// The folder with one receipt for each file to which the table has been published.
    pub fn receipts_of(&self, table: &Node) -> Result<Folder> {
        let (zone, name) = table.name_parts();
        self.zone(zone)?.folder(RECEIPTS)?.folder(name)
    }

    /// Fails if two nodes would be stored in one folder, or one inside the other. The compiler cannot check this, since
    /// locations may come from params and secrets.
    pub fn check_folders_are_separate(&self) -> Result<()> {
        let stored = self.pipeline.nodes.iter().filter(|node| node.is_stored());
        // A zone that cannot be opened is skipped here. It fails only the nodes that use it.
        let mut folders: Vec<_> =
            stored.filter_map(|node| Some((format!("{}/", self.folder_of(node).ok()?), &node.name))).collect();
        folders.sort();
        match folders.array_windows().find(|[(outer, _), (inner, _)]| inner.starts_with(outer)) {
            Some([(folder, first), (_, second)]) => {
                let (first, second) = (String::clone(first), String::clone(second));
                Err(CatalogError::SharedFolder { first, second, folder: folder.clone() }.into())
            }
            None => Ok(()),
        }
    }

    /// Whether this is a replay that must show none of the node's values.
    pub fn is_private(&self, node: &Node) -> bool {
        self.scratch.as_ref().is_some_and(|scratch| scratch.private.contains(&node.name))
    }

    /// Removes secrets from a text, and the labelled values that the paths of the node's files may hold.
    pub fn scrub_for(&self, node: &Node, text: &str) -> String {
        self.settings.scrub(&self.pipeline.without_labelled_folders(node, text))
    }
}

/// On a branch, each node is either the branch's own copy or production's.
impl Catalog {
    /// All nodes are production's until `load_branch` or `set_in_branch` is called.
    pub fn on_branch(self, name: Option<BranchName>) -> Catalog {
        Catalog { branch: name.map(BranchView::new), ..self }
    }

    pub fn branch(&self) -> Option<&BranchName> {
        self.branch.as_ref().map(|branch| &branch.name)
    }

    /// Finds the nodes that the branch has stored. A zone that cannot be read fails only the nodes in it.
    pub async fn load_branch(&self) {
        let Some(branch) = self.branch.as_ref().filter(|branch| !branch.is_loaded()) else { return };
        let list = |zone: &String| {
            let (zone, folder) = (zone.clone(), self.branch_folder(&branch.name, zone));
            async move { (zone, async { folder?.nodes().await }.await) }
        };
        branch.load(futures::future::join_all(Vec::from_iter(self.pipeline.zones.keys().map(list))).await);
    }

    pub fn is_in_branch(&self, node: &Node) -> Result<bool> {
        let branch = self.branch.as_ref().filter(|_| node.is_stored());
        branch.map_or(Ok(false), |branch| branch.has(zone_of(node), &node.name))
    }

    /// It changes only where this command looks for the node, and nothing that is stored.
    pub fn set_in_branch(&self, node: &Node, is_in_branch: bool) {
        self.branch.iter().for_each(|branch| branch.set(zone_of(node), &node.name, is_in_branch));
    }

    /// The zone and the name of each, also of those that the plan no longer has.
    pub fn nodes_in_branch(&self) -> Vec<(String, String)> {
        self.branch.as_ref().map(BranchView::nodes).unwrap_or_default()
    }

    pub(super) fn branch_holding(&self, node: &Node) -> Result<Option<BranchFolder>> {
        match self.branch() {
            Some(name) if self.is_in_branch(node)? => self.branch_folder(name, zone_of(node)).map(Some),
            _ => Ok(None),
        }
    }

    pub fn branch_folder(&self, name: &BranchName, zone: &str) -> Result<BranchFolder> {
        self.branch_root(zone)?.folder(&name.folder()).map(BranchFolder)
    }

    /// The folder with one folder for each branch of a zone. It is under `_elt` in either place, so that it cannot be a
    /// table's folder, whatever `branches` is.
    pub(super) fn branch_root(&self, zone: &str) -> Result<Folder> {
        match &self.pipeline.branches {
            Some(place) => self.stores.open_lake("`branches` of the project", place)?.folder(zone)?.folder(BRANCHES),
            None => self.zone(zone)?.folder(BRANCHES),
        }
    }

    /// Each of them once, since zones may share a folder.
    pub(crate) fn all_branch_roots(&self) -> Result<Vec<Folder>> {
        let mut roots = self.pipeline.zones.keys().map(|zone| self.branch_root(zone)).collect::<Result<Vec<_>>>()?;
        roots.sort_by_key(Folder::to_string);
        roots.dedup_by_key(|root| root.to_string());
        Ok(roots)
    }

    /// Fails if a zone's branches would be stored inside another zone that denies more labels.
    pub fn check_branch_location(&self, zone: &str) -> Result<()> {
        let (Some(own), Some(_)) = (self.pipeline.zones.get(zone), &self.pipeline.branches) else { return Ok(()) };
        let root = self.branch_root(zone)?.to_string();
        for (name, other) in &self.pipeline.zones {
            if let Some(label) = other.deny.iter().find(|label| !own.deny.contains(label))
                && self
                    .zone(name)
                    .is_ok_and(|outer| root.starts_with(&format!("{}/", outer.to_string().trim_end_matches('/'))))
            {
                let (outer, label, zone) = (name.clone(), label.clone(), zone.to_owned());
                return Err(CatalogError::BranchesInZone { outer, label, zone }.into());
            }
        }
        Ok(())
    }

    /// Fails on a branch. `subject` starts the message, and says what would change production.
    pub fn check_is_production(&self, subject: &str) -> Result<()> {
        let refuse = |branch| CatalogError::ChangesProduction { subject: subject.to_owned(), branch };
        self.branch().cloned().map_or(Ok(()), |branch| Err(refuse(branch).into()))
    }

    /// Fails on a branch, unless the node is the branch's own.
    pub fn check_may_change(&self, node: &Node) -> Result<()> {
        if self.is_in_branch(node)? {
            Ok(())
        } else {
            self.check_is_production(&format!("doing that to `{}`", node.name))
        }
    }
}
