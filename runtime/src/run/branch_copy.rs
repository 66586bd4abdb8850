//! One node in a run on a branch: how the branch's copy of it starts, or that it is left to production.

use std::sync::Arc;

use elt_io::base::{Cause, Result, phase};
use elt_io::lake::branch_folder::NodeMarker;
use elt_io::lake::catalog::zone_of;
use elt_io::lake::table::{Table, replays_extracts};
use elt_io::storage::{Linking, OnDamage};
use elt_plan::{DatabaseKind, Load, Node, NodeKind, Rule, SourceKind};

use super::assertions;
use super::branch::BranchRun;
use super::job::Job;
use super::report::State;
use crate::exec::workspace::Workspace;
use crate::strategy::{Action, with_upstream};

#[derive(Debug, thiserror::Error)]
enum BranchError {
    #[error(
        "a branch cannot read the log of `{source_name}`, since production owns its replication slot; to try the \
        stream, give it `load full` while you work on the branch"
    )]
    NeedsSlot { source_name: String },
}

impl Cause for BranchError {}

/// Makes the branch's folder ready for the job's node. If the copy is new, it returns why the branch needs one.
pub(super) async fn prepare(branch: &BranchRun, job: &Job) -> Result<Option<String>> {
    let (workspace, node, options) = (&job.run.workspace, &*job.node, &job.run.options);
    let (catalog, Some(own)) = (&workspace.catalog, branch.nodes.get(&node.name)) else { return Ok(None) };
    check_needs_no_slot(workspace, node)?;
    catalog.check_branch_location(zone_of(node))?;
    let folder = catalog.branch_folder(&branch.name, zone_of(node))?;
    let (keeps_history, stored) = (node.rule().is_some_and(Rule::keeps_history), folder.marker(&node.name).await?);
    // A copy starts again after each edit, so that its history and its rejects keep nothing of an edit that was dropped.
    let kept = stored.clone().filter(|marker| marker.definition.as_ref() == Some(&own.definition));
    let reason = kept.is_none().then(|| own.reason.to_string());
    if job.is_dry() {
        // A real run would continue from a copy of production's table.
        catalog.set_in_branch(node, kept.is_some() || !keeps_history);
        return Ok(reason);
    }
    if kept.is_none() {
        folder.create(&branch.name).await?;
        if stored.is_some() {
            folder.remove_node(&node.name).await?;
        }
    }
    let mut marker = kept.clone().unwrap_or_else(|| new_marker(workspace, node, &own.definition));
    marker.has_discarded |= options.discard_history || options.discard_future || !options.discard_columns.is_empty();
    if kept.as_ref() != Some(&marker) {
        folder.write_marker(&node.name, &marker).await?;
    }
    if keeps_history {
        copy_history(workspace, node).await?;
    }
    Ok(reason)
}

fn new_marker(workspace: &Workspace, node: &Node, definition: &str) -> NodeMarker {
    let mut marker = NodeMarker::new(Some(definition.to_owned()));
    marker.upstream = with_upstream(workspace, &[node]).into_iter().map(|node| node.name.clone()).collect();
    marker.replays =
        node.rule().filter(|rule| replays_extracts(rule)).into_iter().flat_map(Rule::sources).cloned().collect();
    marker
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

/// It does nothing if the branch has the table already.
async fn copy_history(workspace: &Workspace, node: &Node) -> Result<()> {
    let catalog = &workspace.catalog;
    // The rule's own run reports damage, or repairs it.
    let own = Table::open_even_if_changed(catalog, node).await.unless_damaged()?;
    let Some(mut table) = own.filter(|table| table.current.is_none()) else { return Ok(()) };
    let source = Table::open_in(catalog.production_folder_of(node)?, node).await?;
    source.check_rows_are_ours()?;
    let Some(mut state) = source.state().await? else {
        return if source.current.is_some() { source.check_state().await } else { Ok(()) };
    };
    state.copied_from = source.state_hash().map(str::to_owned);
    // A link would change the times of production's files.
    let change = phase("copy the history", table.copy_of(&source, state, Linking::Never, &workspace.cancel)).await?;
    if table.commit(&change).await?.is_none() {
        change.discard().await;
    }
    Ok(())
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
