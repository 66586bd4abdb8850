//! The record of one node's work in a run: its report, its attempts in the ledger and its lineage events.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Instant;

use elt_io::base::{Cause, Context, Error, Progress, Result};
use elt_io::lake::raw::{Manifest, ManifestLog};
use elt_io::lake::rejects::{ErasureMark, RejectFate, RejectFiles, RejectRow};
use elt_io::lake::table::TableState;
use elt_io::storage::Folder;
use elt_plan::{Node, handles_labels, has_labelled_ranges};
use futures::FutureExt;
use tokio::sync::oneshot;

use super::assertion_results::AssertionResult;
use super::ledger::{AbandonReason, AttemptRecord, AttemptStatus, Ledger};
use super::lineage::Ending;
use super::report::{Event, NodeReport, State, lower_case};
use super::shared::Run;
use crate::strategy::{Action, AttemptSummary, Counts, Forecast, Recorder};

#[derive(Debug, thiserror::Error)]
#[error("`elt erase` has changed its inputs while it ran; run it again")]
pub(super) struct InputsErased;

impl Cause for InputsErased {}

pub(super) struct Job {
    pub(super) run: Arc<Run>,
    pub(super) node: Arc<Node>,
    pub(super) report: NodeReport,
    /// What the ledger will record about the attempt that is running.
    pub(super) entry: AttemptRecord,
    /// For each expectation and assertion that the attempt has checked, the number of rows that violate it.
    pub(super) violations: BTreeMap<String, u64>,
    /// Set once the assertions have let a change be committed.
    pub(super) assertion_results: Option<BTreeMap<String, AssertionResult>>,
    attempt: Option<OpenAttempt>,
    /// Both count from the start of the current batch, rule or slice.
    attempts: u32,
    retries: u32,
    /// Whether the ledger already has the node's failure, in the row of a batch or the rows of slices.
    pub(super) is_failure_recorded: bool,
    /// For a stream: tells the scheduler that its forecast can be read, although it has not ended.
    pub(super) on_readable: Option<Arc<dyn Fn() + Send + Sync>>,
    /// Set while a rule works on an input that may not have landed yet.
    pub(super) early: Option<EarlyStart>,
}

pub(super) struct EarlyStart {
    /// Gets the value of `held_back` once the inputs have ended. `None` afterwards.
    pub(super) inputs_ended: Option<oneshot::Receiver<Option<NodeReport>>>,
    /// The node's report, if it is not to run after all.
    pub(super) held_back: Option<NodeReport>,
}

struct OpenAttempt {
    /// Its id in the ledger.
    id: i64,
    start: Instant,
    /// The bytes that the node's earlier attempts have landed.
    bytes_before: u64,
}

impl Job {
    pub(super) fn new(run: Arc<Run>, node: Arc<Node>) -> Job {
        let report = NodeReport::new(&node.name, State::Fresh, "");
        let (entry, violations, assertion_results) = Default::default();
        Job {
            run,
            node,
            report,
            entry,
            violations,
            assertion_results,
            attempt: None,
            attempts: 0,
            retries: 0,
            is_failure_recorded: false,
            on_readable: None,
            early: None,
        }
    }

    /// A job for one part of this one's work. It takes over this job's attempt, if that is open.
    pub(super) fn for_part(&mut self) -> Job {
        let (attempt, entry) = (self.attempt.take(), std::mem::take(&mut self.entry));
        Job {
            attempts: attempt.iter().len() as u32,
            attempt,
            entry,
            ..Job::new(Arc::clone(&self.run), Arc::clone(&self.node))
        }
    }

    pub(super) fn is_dry(&self) -> bool {
        self.run.options.dry_run
    }

    pub(super) fn conclude(&mut self, state: State, action: Action, reason: impl ToString) {
        (self.report.state, self.report.action, self.report.reason) = (state, action, reason.to_string());
    }

    /// Records that the node has work to do, and why.
    pub(super) fn plan(&mut self, action: Action, reason: impl ToString) {
        self.conclude(if self.is_dry() { State::Stale } else { State::Succeeded }, action, reason);
        tracing::info!(action = %lower_case(action), reason = self.report.reason, "decided");
    }

    pub(super) fn record(&mut self, counts: Counts) {
        (self.entry.counts, self.report.rows) = (Some(counts), Some(counts));
    }

    pub(super) fn forecast(&self, forecast: Forecast) {
        self.run.forecasts.set(&self.node.name, forecast);
    }

    /// Sets the range of the next attempts. A labelled range is stored as a hash, which only distinguishes it from the
    /// other ranges of this run.
    pub(super) fn set_range(&mut self, range: (Option<String>, Option<String>)) {
        self.entry.range = match has_labelled_ranges(&self.run.workspace.pipeline, &self.node) {
            true => (Some(format!("*** {:016x}", self.run.hasher.hash_one(&range))), None),
            false => range,
        };
    }

    /// The bound of a slice or of a watermark's range is a value of its column, which may be labelled.
    pub(super) fn shown_bound(&self, bound: String) -> String {
        if has_labelled_ranges(&self.run.workspace.pipeline, &self.node) { "***".to_owned() } else { bound }
    }

    /// A note or a file's name without secrets, and without the labelled values in a path.
    pub(super) fn scrub(&self, text: &str) -> String {
        self.run.workspace.catalog.scrub_for(&self.node, text)
    }

    /// Opens an attempt that writes to a table's folder, to bring the table to the `wanted` state.
    pub(super) fn begin_writing(&mut self, folder: &Folder, wanted: &TableState) -> Result<()> {
        self.begin()?;
        self.entry.inputs = Some(serde_json::to_string(&wanted.inputs).context("cannot record the inputs")?);
        self.entry.output = Some(folder.to_string());
        Ok(())
    }

    pub(super) fn end(&mut self, status: AttemptStatus) {
        let mut entry = std::mem::take(&mut self.entry);
        self.entry.range = entry.range.clone();
        for text in [&mut entry.output, &mut entry.error].into_iter().flatten() {
            *text = self.run.workspace.settings.scrub(text);
        }
        let violations = std::mem::take(&mut self.violations);
        let Some(OpenAttempt { id, start, bytes_before }) = self.attempt.take() else { return };
        tracing::debug!(
            id,
            status = status.name(),
            version = entry.table_version,
            batch = entry.batch,
            "attempt ended"
        );
        if let Some(lineage) = &self.run.lineage {
            let landed_bytes = self.report.bytes.saturating_sub(bytes_before);
            lineage.end(&self.node, id, &entry, Ending { status, landed_bytes, violations });
        }
        // The lake is the source of truth, so a ledger that cannot be written undoes nothing.
        if let Some(ledger) = &self.run.ledger
            && let Err(error) = ledger.finish(id, status, start.elapsed(), &entry)
        {
            self.report.notes.push(error.to_string());
        }
    }

    /// Ends the attempt that landed a batch.
    pub(super) fn end_with_batch(&mut self, log: &ManifestLog, manifest: &Manifest) {
        let bytes = manifest.files.iter().map(|file| file.size).sum::<u64>();
        tracing::info!(batch = manifest.batch, files = manifest.files.len(), bytes, "landed a batch");
        self.report.batches += 1;
        self.report.bytes += bytes;
        (self.entry.batch, self.entry.output) = (Some(manifest.batch), Some(log.folder.to_string()));
        self.end(AttemptStatus::Succeeded);
    }

    /// Ends an attempt whose work another run has done first.
    pub(super) fn end_overtaken(&mut self) {
        tracing::info!("another run committed first");
        self.entry.error = Some(AbandonReason::Overtaken.stored_code().to_owned());
        self.end(AttemptStatus::Abandoned);
    }

    /// Returns true if there has been an erasure since `before` was read, so that the attempt may have read erased rows.
    /// Its rejects are then removed. The caller must discard its files, and its error, which may quote a row.
    pub(super) async fn undo_if_erased(&mut self, before: &ErasureMark) -> Result<bool> {
        let (workspace, node) = (Arc::clone(&self.run.workspace), Arc::clone(&self.node));
        if self.is_dry() || ErasureMark::read(&workspace.catalog, &node).await? == *before {
            return Ok(false);
        }
        self.begin()?;
        self.remove_own_rejects().await?;
        (self.report.rows, self.report.notes) = Default::default();
        Ok(true)
    }

    /// Removes the rejects of the attempt that is running, if there is one.
    pub(super) async fn remove_own_rejects(&self) -> Result<()> {
        let Some(OpenAttempt { id: own, .. }) = self.attempt else { return Ok(()) };
        let (workspace, node) = (&self.run.workspace, &self.node);
        let session = workspace.engine.plain_session();
        let judge = move |reject: &RejectRow<'_>| -> Result<RejectFate> {
            Ok(if reject.instance == own { RejectFate::Remove } else { RejectFate::Keep })
        };
        RejectFiles::list(&workspace.catalog, node).await?.filter(&judge, &[], &session).await.map(drop)
    }

    /// The next batch has attempts and retries of its own.
    pub(super) fn reset_attempts(&mut self) {
        (self.attempts, self.retries) = (0, 0);
    }

    /// Records a failed attempt. If a retry is allowed, it waits until that is due. Otherwise it returns the error.
    pub(super) async fn retry_or_fail(&mut self, error: Error) -> Result<()> {
        let error = self.safe_to_show(error);
        // A failure before the work began is an attempt too. If the ledger is the cause, the report still says so.
        let needs_row = self.attempt.is_some() || !self.is_failure_recorded && !error.is_interruption();
        if needs_row && self.begin().is_ok() {
            self.entry.error = Some(error.to_string());
            self.end(if error.is_interruption() { AttemptStatus::Abandoned } else { AttemptStatus::Failed });
        }
        let retry = self.node.schedule.retry;
        if !error.is_transient() || self.retries >= retry.times || self.is_dry() {
            return Err(error);
        }
        self.run.workspace.cancel.check()?;
        let (error, pause) = (error.map(|text| self.run.workspace.settings.scrub(text)), retry.pause(self.retries));
        self.retries += 1;
        let pause_ms = pause.as_millis() as u64;
        tracing::info!(retry = self.retries, of = retry.times, pause_ms, error = error.summary(), "retrying");
        (self.run.observe)(Event::Retrying { node: &self.node.name, error: &error.to_string() });
        self.run.workspace.cancel.run(tokio::time::sleep(pause).map(Ok)).await
    }

    /// After a first attempt that ran out of memory, this sets `low_memory` and returns `None`, to ask for a second.
    pub(super) fn retry_in_low_memory<T>(&mut self, result: Result<T>, low_memory: &mut bool) -> Result<Option<T>> {
        const MESSAGE: &str = "out of memory; trying again with joins that spill to disk";
        match result {
            Err(error) if error.is_out_of_memory() && !std::mem::replace(low_memory, true) => {
                tracing::info!("{MESSAGE}");
                self.entry.error = Some(MESSAGE.to_owned());
                self.end(AttemptStatus::Failed);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// An error goes to the terminal, the log, the ledger and lineage events, none of which may show a labelled value.
    fn safe_to_show(&self, error: Error) -> Error {
        let (catalog, node) = (&self.run.workspace.catalog, &self.node);
        if catalog.is_private(node) || handles_labels(&catalog.pipeline, node) {
            error.withholding_values().map(|text| catalog.pipeline.without_labelled_folders(node, text))
        } else {
            error.showing_values()
        }
    }
}

impl Recorder for Job {
    fn begin(&mut self) -> Result<i64> {
        if let Some(attempt) = &self.attempt {
            return Ok(attempt.id);
        }
        self.attempts += 1;
        let kind = if self.node.dataset().is_some() { "ingest" } else { self.node.kind_name() };
        let start = |ledger: &Ledger| ledger.start(&self.node.name, kind, self.attempts, &self.entry);
        let id = self.run.ledger.as_ref().map_or(Ok(0), start)?;
        let start = self.entry.since.unwrap_or_else(Instant::now);
        if let Some(lineage) = &self.run.lineage {
            lineage.begin(&self.node, id, &self.entry, start);
        }
        self.attempt = Some(OpenAttempt { id, start, bytes_before: self.report.bytes });
        Ok(id)
    }

    fn announce(&self, bytes: u64) -> Progress {
        let (run, node) = (Arc::clone(&self.run), Arc::clone(&self.node));
        (run.observe)(Event::Started { node: &node.name, bytes });
        Progress(Arc::new(move |bytes| (run.observe)(Event::Advanced { node: &node.name, bytes })))
    }

    fn change_plan(&mut self, action: Action, reason: String) {
        self.plan(action, reason);
    }

    fn add_planning(&mut self, counts: Counts, notes: Vec<String>) {
        *self.entry.counts.get_or_insert_default() += counts;
        self.report.notes.extend(notes);
    }

    fn summarise(&mut self, AttemptSummary { counts, batch, notes, violations }: AttemptSummary) {
        counts.inspect(|counts| self.record(*counts));
        (self.entry.batch, self.report.notes, self.violations) = (batch, notes, violations);
    }
}
