//! Finds, measures and removes branches.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use elt_plan::Node;

use super::branch_folder::BranchFolder;
use super::branch_name::BranchName;
use super::catalog::{Catalog, zone_of};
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

/// The copies that all branches have of these nodes.
pub async fn copies(catalog: &Catalog, nodes: &[&Node]) -> Result<Vec<BranchCopy>> {
    let (mut by_zone, mut found) = (BTreeMap::<&str, Vec<&String>>::new(), Vec::new());
    for node in nodes.iter().filter(|node| node.is_stored()) {
        by_zone.entry(zone_of(node)).or_default().push(&node.name);
    }
    for (zone, names) in by_zone {
        for folder in catalog.branch_root(zone)?.folders().await?.into_iter().map(BranchFolder) {
            let Some(branch) = folder.name().await? else { continue };
            for &node in &names {
                if folder.has_files_of(node).await? {
                    found.push(BranchCopy { branch: branch.clone(), node: node.clone(), folder: folder.clone() });
                }
            }
        }
    }
    Ok(found)
}

impl BranchCopy {
    /// It also removes the branch's ledger on this machine, whose errors may quote the node's values.
    pub async fn remove(&self, catalog: &Catalog) -> Result<()> {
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
