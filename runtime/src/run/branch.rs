//! A run on a branch: which nodes it has copies of, and how a copy starts.

use std::collections::BTreeMap;
use std::sync::Arc;

use elt_io::base::{Cause, Result, phase};
use elt_io::lake::branch_folder::{HistoryOrigin, NodeMarker};
use elt_io::lake::branch_name::BranchName;
use elt_io::lake::catalog::zone_of;
use elt_io::lake::table::Table;
use elt_io::storage::Linking;
use elt_plan::{DatabaseKind, Load, Node, NodeKind, Rule, SourceKind};

use super::assertions;
use super::job::Job;
use super::options::RunOptions;
use super::report::State;
use crate::exec::workspace::Workspace;
use crate::strategy::{Action, BranchNode, branch_nodes, with_upstream};

#[derive(Debug, thiserror::Error)]
enum BranchError {
    #[error(
        "a branch cannot read the log of `{source_name}`, since production owns its replication slot; to try the \
        stream, give it `load full` while you work on the branch"
    )]
    NeedsSlot { source_name: String },
}

impl Cause for BranchError {}

pub(super) struct BranchRun {
    name: BranchName,
    nodes: BTreeMap<String, BranchNode>,
}

impl BranchRun {
    /// Decides for the selected nodes, and for those upstream, whether they are the branch's or production's. It removes
    /// the copies that the branch no longer needs. Returns `None` for a run in production.
    pub(super) async fn start(
        workspace: &Workspace,
        selected: &[&Node],
        options: &RunOptions,
    ) -> Result<Option<BranchRun>> {
        let catalog = &workspace.catalog;
        let Some(name) = catalog.branch().cloned() else { return Ok(None) };
        let considered = with_upstream(workspace, selected);
        let nodes = phase("compare with production", branch_nodes(workspace, &considered)).await?;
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
        if options.dry_run {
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

    /// Makes the branch's folder ready for the job's node. If the copy is new, it returns why the branch needs one.
    pub(super) async fn prepare(&self, job: &Job) -> Result<Option<String>> {
        let (workspace, node, options) = (&job.run.workspace, &*job.node, &job.run.options);
        let (catalog, Some(own)) = (&workspace.catalog, self.nodes.get(&node.name)) else { return Ok(None) };
        check_needs_no_slot(workspace, node)?;
        catalog.check_branch_location(zone_of(node))?;
        let folder = catalog.branch_folder(&self.name, zone_of(node))?;
        let (keeps_history, stored) = (node.rule().is_some_and(Rule::keeps_history), folder.marker(&node.name).await?);
        // A history starts again after each edit, so that it does not record the edits that were tried and dropped.
        let kept = stored
            .clone()
            .filter(|marker| marker.definition == own.definition || !keeps_history && marker.history.is_none());
        let reason = kept.is_none().then(|| own.reason.to_string());
        if job.is_dry() {
            // A real run would continue from a copy of production's table.
            catalog.set_in_branch(node, kept.is_some() || !keeps_history);
            return Ok(reason);
        }
        let mut history = match kept {
            Some(marker) => marker.history,
            None => {
                folder.create(&self.name).await?;
                folder.remove_node(&node.name).await?;
                if keeps_history { Some(copy_history(workspace, node).await?) } else { None }
            }
        };
        if options.discard_history || options.discard_future || !options.discard_columns.is_empty() {
            history = history.and(Some(HistoryOrigin::Discarded));
        }
        let marker = NodeMarker::new(own.definition.clone(), history);
        if reason.is_some() || stored.as_ref() != Some(&marker) {
            folder.write_marker(&node.name, &marker).await?;
        }
        Ok(reason)
    }
}

/// For a node that the branch has no copy of. Its assertions are checked all the same, since one may be new, or may read
/// a table of the branch.
pub(super) async fn leave_to_production(job: &mut Job) -> Result<()> {
    job.conclude(State::Fresh, Action::Skip, "it is read from production");
    job.report.from_production = true;
    if job.node.assertions().is_empty() {
        return Ok(());
    }
    let run = Arc::clone(&job.run);
    let table = Table::open(&run.workspace.catalog, &job.node).await?;
    assertions::check_stored(job, &table).await
}

async fn copy_history(workspace: &Workspace, node: &Node) -> Result<HistoryOrigin> {
    let catalog = &workspace.catalog;
    let source = Table::open_in(catalog.production_folder_of(node)?, node).await?;
    source.check_rows_are_ours()?;
    if let Some(state) = source.state().await? {
        let mut table = Table::open(catalog, node).await?;
        // A link would change the times of production's files.
        let change =
            phase("copy the history", table.copy_of(&source, state, Linking::Never, &workspace.cancel)).await?;
        if table.commit(&change).await?.is_none() {
            change.discard().await;
        }
    } else if source.current.is_some() {
        source.check_state().await?;
    }
    Ok(HistoryOrigin::Production { state: source.state_hash().map(str::to_owned) })
}

fn check_needs_no_slot(workspace: &Workspace, node: &Node) -> Result<()> {
    let source = node.name_parts().0;
    match (&node.kind, workspace.catalog.source(source)) {
        (NodeKind::Stream(stream), Ok(SourceKind::Database(database)))
            if stream.load == Load::Changes && database.kind == DatabaseKind::Postgres =>
        {
            Err(BranchError::NeedsSlot { source_name: source.to_owned() }.into())
        }
        _ => Ok(()),
    }
}
