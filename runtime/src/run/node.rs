//! Runs one node of any kind, with its retries.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use elt_io::base::{Error, Result, elapsed_ms};
use elt_io::lake::raw::ManifestLog;
use elt_plan::{Load, Node, NodeKind, Selection, Stream};
use futures::FutureExt;

use super::job::Job;
use super::report::{NodeReport, State};
use super::{branch_copy, capture, connector, early_start, extract, freshness, ingest, publish, rule};
use crate::strategy::{Action, Forecast};

/// Beyond this many, a node's notes are only counted.
const MAX_NOTES: usize = 20;

pub(super) async fn run(mut job: Job) -> NodeReport {
    tracing::info!("node started");
    let (start, run, node) = (Instant::now(), Arc::clone(&job.run), Arc::clone(&job.node));
    loop {
        // A panic in a library fails this node alone.
        let attempt = AssertUnwindSafe(run_once(&mut job, &node)).catch_unwind().await;
        if let Some(early) = job.early.take() {
            match early_start::undo(&mut job, early).await {
                Some(held_back) => return held_back,
                None => continue,
            }
        }
        let Err(error) = attempt.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))) else { break };
        if let Err(error) = job.retry_or_fail(error).await {
            let error = error.map(|text| run.workspace.settings.scrub(text));
            job.conclude(State::Failed, job.report.action, &error);
            job.report.error_summary = Some(error.summary().to_owned());
            break;
        }
    }
    let mut notes = std::mem::take(&mut job.report.notes);
    if notes.len() > MAX_NOTES + 1 {
        let more = notes.split_off(MAX_NOTES).len();
        notes.push(format!("and {more} more notes"));
    }
    job.report.notes = notes.iter().map(|note| job.scrub(note)).collect();
    NodeReport { duration_ms: elapsed_ms(start), ..job.report }
}

async fn run_once(job: &mut Job, node: &Node) -> Result<()> {
    let run = Arc::clone(&job.run);
    let reason = match &run.branch {
        Some(branch) if branch.has(node) => branch_copy::prepare(branch, job).await?,
        Some(_) => return branch_copy::leave_to_production(job).await,
        None => None,
    };
    update(job, node).await?;
    if let Some(reason) = reason.filter(|_| job.report.state != State::Fresh && node.rule().is_some()) {
        job.report.reason = reason;
    }
    if let NodeKind::Stream(stream) = &node.kind { freshness::check(job, stream).await } else { Ok(()) }
}

async fn update(job: &mut Job, node: &Node) -> Result<()> {
    let lake_only = job.run.options.lake_only;
    match &node.kind {
        NodeKind::Stream(stream) if lake_only => assume_nothing_new(job, stream).await,
        NodeKind::Stream(stream) if matches!(stream.dataset.selection, Selection::Files { .. }) => {
            ingest::run(job, stream).await
        }
        NodeKind::Stream(stream) if job.is_dry() && stream.dataset.selection.runs_program() => {
            job.conclude(State::Fresh, Action::Skip, "only a run starts its program, so nothing new is known");
            assume_nothing_new(job, stream).await
        }
        NodeKind::Stream(stream) if matches!(stream.dataset.selection, Selection::Connector { .. }) => {
            connector::run(job, stream).await
        }
        NodeKind::Stream(stream) if stream.load == Load::Changes => capture::run(job, stream).await,
        NodeKind::Stream(stream) => extract::run(job, stream).await,
        NodeKind::L1(rule) | NodeKind::L2(rule) => rule::run(job, rule).await,
        NodeKind::Publish(publish) if lake_only && !job.run.forecasts.would_change(&publish.rule) => Ok(()),
        NodeKind::Publish(publish) => publish::run(job, publish).await,
        NodeKind::External(_) => Ok(()),
    }
}

/// For a stream whose source may not be contacted.
async fn assume_nothing_new(job: &mut Job, stream: &Stream) -> Result<()> {
    let mut log = ManifestLog::read(&job.run.workspace.catalog, &job.node, stream).await?;
    let needs_batch = matches!(stream.load, Load::Full | Load::Changes) || stream.dataset.selection.runs_program();
    if log.next_batch() == 1 && needs_batch {
        log.simulate_batch(Vec::new(), job.run.workspace.now);
        job.plan(Action::Land, "it has landed nothing yet");
    }
    job.forecast(Forecast::Stream(Arc::new(log)));
    Ok(())
}
