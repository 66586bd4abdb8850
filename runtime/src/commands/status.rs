//! `elt status`: a dry run, with further facts from the lake and the ledger.

use std::collections::HashMap;

use elt_compiler::Plan;
use elt_io::base::{Result, instant};
use elt_io::connect::records::WatermarkColumn;
use elt_io::lake::catalog::Catalog;
use elt_io::lake::raw::{ManifestLog, WatermarkValue};
use elt_io::lake::table::Table;
use elt_plan::{Node, NodeKind, has_labelled_ranges};
use serde::Serialize;

use super::unreadable::or_log;
use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;
use crate::run::ledger::last_errors;
use crate::run::{NodeReport, RunOptions, State, run};
use crate::strategy::Action;

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Each node comes after its inputs.
    pub nodes: Vec<NodeStatus>,
    /// Problems that belong to no node, such as a replication slot that no stream uses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NodeStatus {
    pub name: String,
    /// As in a dry run.
    pub state: State,
    pub reason: String,
    pub action: Action,
    /// The load time of the newest batch that has reached it. For a sliced rule, at most the start of its first missing
    /// slice and the end of its last one.
    pub complete_through: Option<String>,
    /// Each slice is named by its start in UTC.
    pub missing_slices: Vec<String>,
    pub discarded: Vec<Discarded>,
    /// From the ledger, if it is not fresh and its last run failed.
    pub last_error: Option<String>,
    /// For a stream with `load changes`: the bytes of the server's log that it has not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_bytes: Option<u64>,
    /// These two are as in `NodeReport`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freshness: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub overdue: bool,
    /// On a branch, whether the node is read from production.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_production: bool,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Discarded {
    pub batch: u64,
    pub files: Vec<String>,
    /// For `load watermark`: its half-open range, which may lack either end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range_from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range_to: Option<String>,
    pub loaded_at: String,
    pub discarded_at: String,
}

/// Reports on the selected nodes. With no selector it reports on all, including manual ones. It writes nothing.
pub fn status(plan: &Plan, environment: &Environment, selectors: &[String]) -> Result<Status> {
    let shown = plan.select_all(selectors).map_err(crate::Error::usage)?;
    // A node is stale if its inputs are, whether or not they are shown.
    let with_upstream = |name: &&str| format!("+{name}");
    let all = (plan.pipeline().nodes.len() + plan.stopped().len() > 0).then(|| "*".to_owned());
    let selectors = if shown.is_empty() { Vec::from_iter(all) } else { shown.iter().map(with_upstream).collect() };
    let report = run(plan, environment, &RunOptions { selectors, dry_run: true, ..RunOptions::default() }, |_| {})?;
    let workspace = Workspace::new(plan, environment)?;
    workspace.block_on(async {
        let (mut errors, mut loaded, mut nodes) = (last_errors(&workspace.catalog), HashMap::new(), Vec::new());
        let mut complete = HashMap::<String, Option<String>>::new();
        for NodeReport {
            name,
            state,
            reason,
            action,
            missing_slices,
            lag_bytes,
            freshness,
            overdue,
            from_production,
            ..
        } in report.nodes
        {
            // A node that does not compile is not in the pipeline.
            let node = workspace.node(&name).ok();
            let (mut through, mut end, mut discarded) = (None, None, Vec::new());
            // If a node's data cannot be read, the dry run has already reported why.
            if let Some(node @ Node { kind: NodeKind::Stream(stream), .. }) = node {
                if let Some(log) = or_log(node, ManifestLog::read(&workspace.catalog, node, stream).await) {
                    through = log.live_batches().map(|batch| batch.loaded_at.timestamp_micros()).max();
                    discarded =
                        discarded_batches(&workspace.catalog, node, &log, WatermarkColumn::of(node, stream).as_ref());
                }
            } else if let Some(publish) = node.and_then(Node::publish) {
                end = Some(complete.get(&publish.rule).cloned().flatten().filter(|_| state == State::Fresh));
            } else if let Some(node) = node
                && let Some(Some(stored)) =
                    or_log(node, async { Table::open(&workspace.catalog, node).await?.state().await }.await)
            {
                // A fresh table is complete through its inputs' newest batch, even if that batch changed no row.
                let inputs =
                    node.inputs().iter().filter(|_| state == State::Fresh).filter_map(|input| *loaded.get(input)?);
                through = inputs.chain(stored.loaded_through).max();
                // The last slice's period may still be running.
                let built = |end: i64| instant(end.min(through.unwrap_or(end)));
                end = stored
                    .slices
                    .filter(|_| !has_labelled_ranges(&workspace.pipeline, node))
                    .map(|slices| missing_slices.iter().take(1).cloned().chain(slices.end.map(built)).min());
            }
            loaded.insert(name.clone(), through);
            let (complete_through, last_error) =
                (end.unwrap_or(through.map(instant)), errors.remove(&name).filter(|_| state != State::Fresh));
            complete.insert(name.clone(), complete_through.clone());
            if shown.is_empty() || shown.contains(&*name) {
                nodes.push(NodeStatus {
                    name,
                    state,
                    reason,
                    action,
                    complete_through,
                    missing_slices,
                    discarded,
                    last_error,
                    lag_bytes,
                    freshness,
                    overdue,
                    from_production,
                });
            }
        }
        Ok(Status { nodes, warnings: report.warnings })
    })
}

fn discarded_batches(
    catalog: &Catalog,
    node: &Node,
    log: &ManifestLog,
    watermark: Option<&WatermarkColumn>,
) -> Vec<Discarded> {
    let watermark = watermark.filter(|_| !has_labelled_ranges(&catalog.pipeline, node));
    let show = |mark: Option<WatermarkValue>| Some(watermark?.show(mark?));
    let batches = log.discarded().map(|(batch, time)| Discarded {
        batch: batch.batch,
        files: batch.files.iter().map(|file| catalog.scrub_for(node, &file.name)).collect(),
        range_from: show(batch.reach.as_ref().and_then(|reach| reach.range.from)),
        range_to: show(batch.reach.as_ref().and_then(|reach| reach.range.to)),
        loaded_at: instant(batch.loaded_at.timestamp_micros()),
        discarded_at: instant(time.timestamp_micros()),
    });
    batches.collect()
}
