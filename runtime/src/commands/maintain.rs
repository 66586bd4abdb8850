//! `elt maintain`. It changes no row, so it is safe during a run and makes no table stale.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use elt_compiler::Plan;
use elt_io::base::{Error, Result, clock, node_span, phase};
use elt_io::lake::branch;
use elt_io::lake::raw::ManifestLog;
use elt_io::lake::table::{Compaction, ORPHAN_GRACE_PERIOD, Table, remove_unwanted_iceberg, replays_extracts};
use elt_plan::{Load, Node, NodeKind, Stream};
use serde::Serialize;
use tracing::Instrument;

use crate::exec::environment::Environment;
use crate::exec::rewrite::compact;
use crate::exec::runner::{Executors, TaskRunner};
use crate::exec::workspace::Workspace;

/// What was done for one table or stream.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Maintenance {
    pub name: String,
    /// The number of small files that were joined, and the number of files that replaced them.
    pub files_joined: u64,
    pub files_written: u64,
    pub files_removed: u64,
    pub bytes_removed: u64,
    pub error: Option<String>,
}

/// Compacts, checkpoints and vacuums the selected tables, or all of them if there is no selector. A version stays
/// readable for `retention` after it is replaced. A stream with `retain` loses the old batches that no rebuild reads.
/// On a branch, it looks after only the branch's own nodes.
pub fn maintain(
    plan: &Plan,
    environment: &Environment,
    selectors: &[String],
    retention: Duration,
) -> Result<Vec<Maintenance>> {
    let selected = plan.select_all(selectors).map_err(Error::usage)?;
    let retention = TimeDelta::from_std(retention).unwrap_or(TimeDelta::MAX).min(TimeDelta::days(36_525));
    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        workspace.check_branch_exists().await?;
        workspace.catalog.check_folders_are_separate()?;
        let mut reports = Vec::new();
        let stored = workspace.pipeline.nodes.iter().filter(|node| node.is_stored());
        for node in stored.filter(|node| selected.is_empty() || selected.contains(&*node.name)).collect::<Vec<_>>() {
            workspace.cancel.check()?;
            if workspace.catalog.branch().is_some() && !workspace.catalog.is_in_branch(node)? {
                continue;
            }
            let mut report = Maintenance { name: node.name.clone(), ..Maintenance::default() };
            let maintained = phase("maintain", maintain_node(&workspace, (plan, node), retention, &mut report));
            report.error = maintained
                .instrument(node_span(&node.name))
                .await
                .err()
                .map(|error| workspace.settings.scrub(&error.to_string()));
            reports.push(report);
        }
        Ok(reports)
    })
}

async fn maintain_node(
    workspace: &Arc<Workspace>,
    (plan, node): (&Plan, &Node),
    retention: TimeDelta,
    report: &mut Maintenance,
) -> Result<()> {
    // Files are dated by the clock, and not by the logical time.
    let now = || DateTime::from_timestamp_micros(clock()).unwrap_or_default();
    let sizes = if node.rule().is_some() {
        let unwanted = remove_unwanted_iceberg(&workspace.catalog, node).await?;
        let mut table = Table::open(&workspace.catalog, node).await?;
        table.repair_derived_files().await?;
        workspace.cancel.run(table.update_iceberg()).await?;
        let (joined, written) =
            compact(TaskRunner { workspace, node, executors: &Executors::default() }, &mut table, Compaction::Full)
                .await?;
        (report.files_joined, report.files_written) = (joined as u64, written as u64);
        table.checkpoint().await?;
        [unwanted, table.vacuum(retention, now(), &workspace.cancel).await?].concat()
    } else {
        let folder = workspace.catalog.folder_of(node)?;
        let (work, mut sizes) =
            (workspace.catalog.work_folder(node)?, folder.remove_drafts((now() - ORPHAN_GRACE_PERIOD).into()));
        for meta in work.files().await?.into_iter().filter(|meta| meta.last_modified < now() - ORPHAN_GRACE_PERIOD) {
            work.file(&work.path_to(&meta))?.remove().await?;
            sizes.push(meta.size);
        }
        [sizes, expire_batches(workspace, (plan, node), now()).await?].concat()
    };
    (report.files_removed, report.bytes_removed) = (sizes.len() as u64, sizes.iter().sum());
    Ok(())
}

/// Returns the size of each removed file.
async fn expire_batches(workspace: &Workspace, (plan, node): (&Plan, &Node), now: DateTime<Utc>) -> Result<Vec<u64>> {
    let NodeKind::Stream(stream @ Stream { retain: Some(retain), .. }) = &node.kind else { return Ok(Vec::new()) };
    let readers = workspace.pipeline.nodes.iter().filter(|reader| reader.inputs().contains(&node.name));
    // A rule that does not compile may read every extract.
    let replays = plan.is_partial() || readers.filter_map(Node::rule).any(replays_extracts);
    let replays = replays || stream.load == Load::Full && branch::replays(&workspace.catalog, &node.name).await?;
    let mut log = ManifestLog::read(&workspace.catalog, node, stream).await?;
    log.expire(replays, (now - TimeDelta::microseconds(*retain), now), &workspace.cancel).await
}
