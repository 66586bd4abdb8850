//! Finds, measures and removes branches.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use elt_plan::Node;

use super::branch_folder::{BranchFolder, NodeMarker};
use super::branch_name::BranchName;
use super::catalog::Catalog;
use super::rejects::ErasureMark;
use crate::base::{Cause, Context, ErrorKind, Result};

#[derive(Debug, thiserror::Error)]
#[error("there is no branch `{name}`; `elt branch list` shows those that exist, and `elt run --branch` makes one")]
struct UnknownBranch {
    name: BranchName,
}

impl Cause for UnknownBranch {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Usage
    }
}

#[derive(Default)]
pub struct BranchSize {
    pub tables: u64,
    pub bytes: u64,
    pub updated_at: DateTime<Utc>,
}

pub async fn list(catalog: &Catalog) -> Result<BTreeMap<BranchName, BranchSize>> {
    let mut branches = BTreeMap::<BranchName, BranchSize>::new();
    let zones = &catalog.pipeline.zones;
    for root in catalog.all_branch_roots()? {
        for folder in root.folders().await?.into_iter().map(BranchFolder) {
            let Some(name) = folder.name().await? else { continue };
            let size = branches.entry(name).or_default();
            let is_table = |node: &&String| node.split_once('.').is_some_and(|(owner, _)| zones.contains_key(owner));
            size.tables += folder.nodes().await?.iter().filter(is_table).count() as u64;
            for (path, file) in folder.0.tree(None).await? {
                size.bytes += file.size;
                // An adoption changes the times of data files.
                if path.ends_with(".json") {
                    size.updated_at = size.updated_at.max(file.last_modified);
                }
            }
        }
    }
    Ok(branches)
}

/// A zone that cannot be read counts only if no other zone has the branch, since a user may lack access to some.
pub async fn check_exists(catalog: &Catalog, name: &BranchName) -> Result<()> {
    let mut failure = None;
    for zone in catalog.pipeline.zones.keys() {
        match async { catalog.branch_folder(name, zone)?.name().await }.await {
            Ok(Some(_)) => return Ok(()),
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| UnknownBranch { name: name.clone() }.into()))
}

pub async fn remove(catalog: &Catalog, name: &BranchName) -> Result<()> {
    check_exists(catalog, name).await?;
    remove_ledger(catalog, name)?;
    for root in catalog.all_branch_roots()? {
        BranchFolder(root.folder(&name.folder())?).remove().await?;
        root.remove_if_empty(1);
    }
    Ok(())
}

/// One branch's own copy of a stream or a table.
pub struct BranchCopy {
    pub branch: BranchName,
    pub node: String,
    folder: BranchFolder,
}

/// The copies that all branches have of these nodes, and the branches' tables that are downstream of them.
pub async fn copies(catalog: &Catalog, nodes: &[&Node]) -> Result<Vec<BranchCopy>> {
    let names: BTreeSet<String> = nodes.iter().map(|node| node.name.clone()).collect();
    let is_affected = |(copy, marker): &(BranchCopy, Option<NodeMarker>)| {
        let marker = marker.as_ref().filter(|marker| marker.definition.is_some());
        names.contains(&copy.node) || marker.is_none_or(|marker| !marker.upstream.is_disjoint(&names))
    };
    Ok(all_copies(catalog).await?.into_iter().filter(is_affected).map(|(copy, _)| copy).collect())
}

/// Whether a table of some branch needs every extract of this stream.
pub async fn replays(catalog: &Catalog, stream: &str) -> Result<bool> {
    let mut markers = all_copies(catalog).await?.into_iter().filter_map(|(_, marker)| marker);
    Ok(markers.any(|marker| marker.replays.contains(stream)))
}

/// Each with its marker, unless that is damaged.
async fn all_copies(catalog: &Catalog) -> Result<Vec<(BranchCopy, Option<NodeMarker>)>> {
    let mut found = Vec::new();
    for root in catalog.all_branch_roots()? {
        for folder in root.folders().await?.into_iter().map(BranchFolder) {
            let Some(branch) = folder.name().await? else { continue };
            for node in folder.nodes().await? {
                let marker = folder.marker(&node).await?;
                found.push((BranchCopy { branch: branch.clone(), node, folder: folder.clone() }, marker));
            }
        }
    }
    Ok(found)
}

impl BranchCopy {
    /// It also removes the branch's ledger on this machine, whose errors may quote the node's values.
    pub async fn remove(&self, catalog: &Catalog) -> Result<()> {
        ErasureMark::renew_file(&self.folder.erasure_mark()?).await?;
        remove_ledger(catalog, &self.branch)?;
        self.folder.remove_node(&self.node).await
    }
}

/// The folder of a branch's own ledger, relative to the project's folder.
pub fn ledger_folder(name: &BranchName) -> String {
    format!(".elt/branches/{}", name.folder())
}

fn remove_ledger(catalog: &Catalog, name: &BranchName) -> Result<()> {
    let folder = catalog.settings.path(&ledger_folder(name));
    match std::fs::remove_dir_all(&folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.context(format_args!("cannot remove {}", folder.display())),
    }
}
