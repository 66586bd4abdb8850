//! Lets a rule read a large file while the file is still being written to the raw zone.
//!
//! The rule commits nothing until its stream has succeeded. If anything is then not as the rule assumed, its attempt is
//! undone and it runs as usual. So an early start changes no result.

use std::sync::Arc;

use elt_io::base::{Cause, Result};
use elt_io::connect::landing::LogWatcher;
use elt_io::connect::source::ListedFile;
use elt_io::lake::table::{TableChange, TableState};
use elt_plan::{Node, Rule};

use super::job::{EarlyStart, Job};
use super::ledger::{AbandonReason, AttemptStatus};
use super::report::{NodeReport, State};
use super::shared::Run;
use crate::strategy::{Forecast, Inputs};

/// A smaller file is written too quickly for an early start to gain anything.
const MIN_FILE_BYTES: u64 = 64 << 20;

/// No user sees this error, since `undo` follows every early attempt that is not confirmed.
#[derive(Debug, thiserror::Error)]
#[error("it started before its input had landed")]
pub(super) struct StartedTooEarly;

impl Cause for StartedTooEarly {}

/// Slices commit as they go, and a Python script may do what cannot be undone. Assertions, branches and clusters read
/// the raw zone on their own.
pub(super) fn is_possible(run: &Run, node: &Node) -> bool {
    let is_plain = run.branch.is_none() && run.adopted.is_none() && run.options.cluster.is_none();
    is_plain
        && node.rule().is_some_and(|rule| rule.slicing.is_none() && rule.assertions.is_empty() && !rule.has_python())
}

/// For a stream that is about to land its last batch. The function tells the scheduler that its readers may start.
pub(super) fn watcher(job: &Job, files: &[ListedFile]) -> Option<LogWatcher> {
    let (run, node, on_readable) = (Arc::clone(&job.run), Arc::clone(&job.node), job.on_readable.clone()?);
    let watcher = move |log| {
        run.forecasts.set(&node.name, Forecast::Stream(Arc::new(log)));
        on_readable();
    };
    (files.last()?.size >= MIN_FILE_BYTES).then(|| Box::new(watcher) as LogWatcher)
}

/// Waits for the inputs of an early job. It fails, and discards the change, unless they are the `assumed` ones.
pub(super) async fn confirm(
    job: &mut Job,
    rule: &Rule,
    change: Option<&TableChange>,
    (stored, assumed): (Option<&TableState>, &Inputs),
) -> Result<()> {
    let Some(early) = &mut job.early else { return Ok(()) };
    if wait(early).await.is_none() {
        let (run, options) = (&job.run, job.run.options.for_strategies());
        let inputs = Inputs::open(&run.workspace, (&job.node, rule), stored, &options, Some(&run.forecasts)).await;
        if inputs.is_ok_and(|inputs| inputs.are_same_as(assumed)) {
            job.early = None;
            return Ok(());
        }
    }
    if let Some(change) = change {
        change.discard().await;
    }
    Err(StartedTooEarly.into())
}

/// Ends the attempt of a job that is still early, and waits for its inputs. Returns the node's report if it is not to
/// run after all.
pub(super) async fn undo(job: &mut Job, mut early: EarlyStart) -> Option<NodeReport> {
    tracing::info!("giving up an early start");
    let removed = job.remove_own_rejects().await;
    job.entry.error = Some(AbandonReason::StartedEarly.stored_code().to_owned());
    job.end(AttemptStatus::Abandoned);
    job.report = NodeReport::new(&job.node.name, State::Fresh, "");
    if let Err(error) = removed {
        let error = job.scrub(&error.to_string());
        tracing::warn!(error, "cannot remove the rejects of an attempt that started early");
    }
    wait(&mut early).await.clone()
}

async fn wait(early: &mut EarlyStart) -> &Option<NodeReport> {
    if let Some(inputs_ended) = early.inputs_ended.take() {
        // The scheduler drops no sender while its jobs run.
        early.held_back = inputs_ended.await.ok().flatten();
    }
    &early.held_back
}
