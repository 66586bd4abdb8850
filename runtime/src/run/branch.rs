//! The branch of a run: the one that it works on, or the one whose tables it adopts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use elt_io::base::{Result, phase};
use elt_io::lake::branch;
use elt_io::lake::branch_name::BranchName;
use elt_io::lake::catalog::{Catalog, zone_of};
use elt_plan::Node;

use super::options::RunOptions;
use crate::exec::workspace::Workspace;
use crate::strategy::{BranchNode, branch_nodes, with_upstream};

pub(super) struct BranchRun {
    pub(super) name: BranchName,
    /// Those that the branch must have copies of.
    pub(super) nodes: BTreeMap<String, BranchNode>,
}

impl BranchRun {
    /// Decides for the selected nodes, and for those upstream, whether they are the branch's or production's. It removes
    /// the copies that the branch no longer needs. Returns `None` for a run in production.
    pub(super) async fn start(
        workspace: &Workspace,
        selected: &[&Node],
        by_name: bool,
        options: &RunOptions,
    ) -> Result<Option<BranchRun>> {
        let catalog = &workspace.catalog;
        let Some(name) = catalog.branch().cloned() else { return Ok(None) };
        let by_name = if by_name { selected } else { &[] };
        let considered = with_upstream(workspace, selected);
        let nodes = phase("compare with production", branch_nodes(workspace, &considered, by_name)).await?;
        let mut unneeded = Vec::new();
        for &node in &considered {
            let is_needed = nodes.contains_key(&node.name);
            if catalog.is_in_branch(node)? && !is_needed {
                unneeded.push((zone_of(node).to_owned(), node.name.clone()));
            }
            catalog.set_in_branch(node, is_needed);
        }
        if options.reload {
            selected.iter().try_for_each(|node| catalog.check_may_change(node))?;
        }
        if options.dry_run || options.keeps_copies {
            return Ok(Some(BranchRun { name, nodes }));
        }
        // A stream that is gone keeps its files, as it does in production.
        let is_gone = |(zone, node): &(String, String)| {
            node.split_once('.').is_some_and(|(owner, _)| owner == zone)
                && workspace.node(node).is_err()
                && !workspace.pipeline.stopped.contains(node)
        };
        unneeded.extend(catalog.nodes_in_branch().into_iter().filter(is_gone));
        for (zone, node) in unneeded {
            catalog.branch_folder(&name, &zone)?.remove_node(&node).await?;
        }
        // A branch that changes nothing exists too, so that it can be queried and adopted like any other.
        if let Some(last) = considered.last().filter(|_| nodes.is_empty()) {
            catalog.branch_folder(&name, zone_of(last))?.create(&name).await?;
        }
        Ok(Some(BranchRun { name, nodes }))
    }

    pub(super) fn has(&self, node: &Node) -> bool {
        self.nodes.contains_key(&node.name)
    }
}

/// The branch whose tables a run adopts.
pub(super) struct AdoptedBranch {
    pub(super) name: BranchName,
    /// In a dry run, the tables that would have been adopted so far.
    forecast: Mutex<BTreeSet<String>>,
}

impl AdoptedBranch {
    pub(super) async fn open(catalog: &Catalog, name: &str) -> Result<AdoptedBranch> {
        catalog.check_is_production("`--adopt`")?;
        let name = BranchName::parse(name)?;
        branch::check_exists(catalog, &name).await?;
        Ok(AdoptedBranch { name, forecast: Mutex::default() })
    }

    pub(super) fn forecast(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.forecast.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
