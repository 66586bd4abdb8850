//! Starts each node as soon as its inputs have ended, or sooner as `early_start.rs` describes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use elt_compiler::internal::{StopCause, StoppedNode};
use elt_io::base::{Error, cores, node_span};
use elt_plan::Node;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::job::{EarlyStart, Job};
use super::report::{Event, NodeReport, Site, State};
use super::selection::SelectedNodes;
use super::shared::Run;
use super::{early_start, node};
use crate::exec::runner::can_run_on_cluster;

pub(super) async fn schedule(
    run: Arc<Run>,
    SelectedNodes { nodes, by_name, stopped }: SelectedNodes<'_>,
) -> Vec<NodeReport> {
    let indices: HashMap<&str, usize> =
        nodes.iter().enumerate().map(|(index, node)| (node.name.as_str(), index)).collect();
    let inputs =
        |index: usize| nodes[index].dependencies().into_iter().filter_map(|input| indices.get(input.as_str()).copied());
    let mut readers = vec![Vec::new(); nodes.len()];
    (0..nodes.len()).for_each(|reader| inputs(reader).for_each(|input| readers[input].push(reader)));
    let mut waiting_for: Vec<usize> = (0..nodes.len()).map(|index| inputs(index).count()).collect();
    let mut ready: BTreeSet<usize> = (0..nodes.len()).filter(|&index| waiting_for[index] == 0).collect();

    let mut reports: Vec<Option<NodeReport>> = vec![None; nodes.len()];
    let (mut running, mut task_nodes) = (JoinSet::new(), HashMap::new());
    // Each node uses all cores when it can, so more at once would only take more memory.
    let max_running = cores().clamp(4, 16).min(run.workspace.engine.slots.nodes);
    let (send_readable, mut readable) = mpsc::unbounded_channel();
    // The rules that have started early, and those that may.
    let (mut started_early, mut may_start) = (HashMap::new(), Vec::new());
    let report_if_held = |index: usize, reports: &[Option<NodeReport>]| match run.workspace.cancel.check() {
        Ok(()) => hold_back(nodes[index], by_name, inputs(index).filter_map(|input| reports[input].as_ref())),
        Err(error) => Some(NodeReport::new(&nodes[index].name, State::Blocked, error.to_string())),
    };
    loop {
        while running.len() < max_running
            && let Some(index) = ready.pop_first().or_else(|| may_start.pop())
        {
            let (mut job, held_back) =
                (Job::new(Arc::clone(&run), Arc::new(nodes[index].clone())), report_if_held(index, &reports));
            if waiting_for[index] > 0 {
                if held_back.is_some() || started_early.contains_key(&index) {
                    continue;
                }
                let (sender, receiver) = oneshot::channel();
                started_early.insert(index, sender);
                job.early = Some(EarlyStart { inputs_ended: Some(receiver), held_back: None });
            }
            let send_readable = send_readable.clone();
            job.on_readable = Some(Arc::new(move || _ = send_readable.send(index)));
            let job = async move {
                let report = match held_back {
                    Some(report) => report,
                    None => node::run(job).await,
                };
                report.log();
                report
            };
            let task = running.spawn(job.instrument(node_span(&nodes[index].name)));
            task_nodes.insert(task.id(), index);
        }
        may_start.clear();
        let ended = tokio::select! {
            Some(stream) = readable.recv() => {
                let is_last_input = |&reader: &usize| reports[stream].is_none() && waiting_for[reader] == 1;
                may_start.extend(readers[stream].iter().copied().rev().filter(is_last_input));
                may_start.retain(|&reader| early_start::is_possible(&run, nodes[reader]));
                continue;
            }
            ended = running.join_next_with_id() => ended,
        };
        let (index, mut report) = match ended {
            None => return reports.into_iter().flatten().chain(stopped.into_iter().map(stopped_report)).collect(),
            Some(Ok((task, report))) => (task_nodes[&task], report),
            Some(Err(error)) => {
                let index = task_nodes[&error.id()];
                (index, NodeReport::new(&nodes[index].name, State::Failed, Error::from(error).to_string()))
            }
        };
        let site = if can_run_on_cluster(&run.workspace.catalog, nodes[index]) { Site::Cluster } else { Site::Driver };
        report.runs_on = run.options.cluster.as_ref().map(|_| site);
        report.notes.extend(run.executors.take_notes(&report.name));
        (run.observe)(Event::Finished(&report));
        reports[index] = Some(report);
        for &reader in &readers[index] {
            waiting_for[reader] -= 1;
            match started_early.remove(&reader) {
                Some(inputs_ended) => _ = inputs_ended.send(report_if_held(reader, &reports)),
                None => ready.extend((waiting_for[reader] == 0).then_some(reader)),
            }
        }
    }
}

fn stopped_report(StoppedNode { name, cause, .. }: &StoppedNode) -> NodeReport {
    let state = if let StopCause::Error { .. } = cause { State::Failed } else { State::Blocked };
    NodeReport::new(name, state, cause.to_string())
}

/// The report of a node that is not to run.
fn hold_back<'a>(node: &Node, by_name: bool, mut inputs: impl Iterator<Item = &'a NodeReport>) -> Option<NodeReport> {
    if !node.schedule.enabled {
        return Some(NodeReport::new(&node.name, State::Skipped, "it has `enabled = false`"));
    } else if node.schedule.manual && !by_name {
        return Some(NodeReport::new(&node.name, State::Skipped, "it is manual, and was not selected"));
    }
    let (reason, blocked_by) = match inputs.find(|input| matches!(input.state, State::Failed | State::Blocked))? {
        NodeReport { state: State::Failed, name, .. } => (format!("`{name}` failed"), Some(name.clone())),
        blocked => (blocked.reason.clone(), blocked.blocked_by.clone()),
    };
    Some(NodeReport { blocked_by, ..NodeReport::new(&node.name, State::Blocked, reason) })
}
