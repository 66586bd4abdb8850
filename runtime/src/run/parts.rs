//! Runs an update that its strategy has divided. Each part has its own attempts and retries, and reports call it a slice.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use elt_io::base::{Cause, Error, Result, counted, phase};
use elt_io::lake::rejects::ErasureMark;
use elt_io::storage::Folder;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tracing::Instrument;

use super::assertions;
use super::job::{InputsErased, Job};
use super::ledger::AttemptStatus;
use super::report::{Event, State};
use crate::strategy::{Action, Counts, Forecast, PartCommit, Parts, PartsAction, PartsEnd, Recorder, Update};

/// Beyond this many, a rule's failed slices are only counted.
const MAX_FAILURES_SHOWN: usize = 3;

/// Adds the parts that it builds to `done`. Returns false if another run has overtaken this one, which must then decide
/// again.
pub(super) async fn run(
    job: &mut Job,
    (update, mark): (Update<'_>, &ErasureMark),
    table_rows: u64,
    mut parts: Box<dyn Parts + '_>,
    done: &mut BTreeSet<i64>,
) -> Result<bool> {
    let due = parts.due().await;
    report_missing(job, &*parts, &due);
    match parts.action().await {
        PartsAction::Update(action) => job.report.action = action,
        // After losing a race, the report keeps the parts that this run built before.
        PartsAction::Skip(_) if job.report.slices > 0 => {}
        PartsAction::Skip(reason) => job.conclude(State::Fresh, Action::Skip, reason),
    }
    if job.is_dry() {
        if job.report.state == State::Stale {
            job.forecast(Forecast::Table { only_grows: false, rows: table_rows });
            if !due.is_empty() {
                job.report.reason += &format!("; {} to do", counted(due.len(), "slice"));
            }
        }
        return Ok(true);
    }

    if !due.is_empty() {
        tracing::info!(slices = due.len(), "slices are due");
        job.announce(0);
    }
    let folder = update.runner.workspace.catalog.folder_of(&job.node)?;
    let ended = match parts.prepare().await {
        Ok(()) => Ok(PartRunner { update, parts: &*parts, folder, mark }.run_all(job, &due, done).await),
        Err(error) => Err(error),
    };
    parts.clean_up().await;
    let Ended { failures, last_staged } = ended?;
    let missing = parts.due().await;
    report_missing(job, &*parts, &missing);
    job.is_failure_recorded = !missing.is_empty() && !parts.is_overtaken().await;
    if job.is_failure_recorded {
        update.runner.workspace.cancel.check()?;
        let failures = failures.into_iter().filter(|(part, _)| missing.contains(part)).take(MAX_FAILURES_SHOWN);
        let shown = failures.map(|(part, error)| (job.shown_bound(parts.bounds(part).0), error)).collect();
        return Err(SlicesFailed { shown, missing: missing.len(), all: due.len() }.into());
    }
    let finished = check_and_commit(job, &mut *parts).await;
    finish(job, finished, last_staged)
}

async fn check_and_commit(job: &mut Job, parts: &mut dyn Parts) -> Result<PartsEnd> {
    if !job.node.assertions().is_empty()
        && !parts.is_overtaken().await
        && let Some(files) = parts.staged_table().await
    {
        job.begin()?;
        assertions::check_before_commit(job, &files).await?;
    }
    parts.finish().await
}

fn report_missing(job: &mut Job, parts: &dyn Parts, missing: &[i64]) {
    job.report.missing_slices = missing.iter().map(|&part| job.shown_bound(parts.bounds(part).0)).collect();
}

fn finish(job: &mut Job, finished: Result<PartsEnd>, last_staged: Option<Job>) -> Result<bool> {
    if let Some(mut last) = last_staged {
        // Like the others, this part is staged even if the commit has failed.
        last.entry.table_version =
            if let Ok(PartsEnd::CommittedTogether { version, .. }) = finished { Some(version) } else { None };
        last.end(AttemptStatus::Succeeded);
        job.report.notes.append(&mut last.report.notes);
    }
    match finished? {
        PartsEnd::Overtaken => {
            job.end_overtaken();
            return Ok(false);
        }
        PartsEnd::CommittedTogether { version, deleted } => {
            job.entry.table_version = Some(version);
            job.report.rows.get_or_insert_default().deleted += deleted;
            let noted = job.run.ledger.as_ref().map(|ledger| ledger.publish_staged(&job.node.name, version, deleted));
            job.report.notes.extend(noted.and_then(Result::err).map(|error| error.to_string()));
        }
        PartsEnd::Done => {}
    }
    job.end(AttemptStatus::Succeeded);
    Ok(true)
}

struct PartRunner<'a> {
    update: Update<'a>,
    parts: &'a dyn Parts,
    folder: Folder,
    /// As it was before the inputs were read.
    mark: &'a ErasureMark,
}

#[derive(Default)]
struct Ended {
    failures: BTreeMap<i64, Error>,
    last_staged: Option<Job>,
}

enum PartEnd {
    Built,
    /// The last of the parts that appear together. Its attempt stays open until their commit, to record the version.
    StagedLast,
    LeftToAnotherRun,
}

impl PartRunner<'_> {
    async fn run_all(&self, job: &mut Job, due: &[i64], done: &mut BTreeSet<i64>) -> Ended {
        let (mut waiting, mut running) = (due.iter().copied().enumerate(), FuturesUnordered::new());
        let (run, mut ended, mut count) = (Arc::clone(&job.run), Ended::default(), 0);
        loop {
            while running.len() < self.parts.parallel()
                && run.workspace.cancel.check().is_ok()
                && let Some((index, part)) = waiting.next()
            {
                // The start may be hidden, so the index distinguishes slices that run at once.
                let span = tracing::info_span!("slice", index, start = job.shown_bound(self.parts.bounds(part).0));
                running.push(self.run_with_retries(job.for_part(), part).instrument(span));
            }
            let Some((part, mut part_job, result)) = running.next().await else { return ended };
            let name = job.shown_bound(self.parts.bounds(part).0);
            job.report.notes.extend(part_job.report.notes.drain(..).map(|note| format!("slice {name}: {note}")));
            match result {
                Ok(end @ (PartEnd::Built | PartEnd::StagedLast)) => {
                    job.report.slices += 1;
                    *job.report.rows.get_or_insert_default() += part_job.report.rows.unwrap_or_default();
                    done.insert(part);
                    if let PartEnd::StagedLast = end {
                        ended.last_staged.get_or_insert(part_job);
                    }
                }
                Ok(PartEnd::LeftToAnotherRun) => {}
                Err(error) => drop(ended.failures.insert(part, error)),
            }
            count += 1;
            (run.observe)(Event::Sliced { node: &job.node.name, done: count, all: due.len() as u64 });
        }
    }

    async fn run_with_retries(&self, mut job: Job, part: i64) -> (i64, Job, Result<PartEnd>) {
        let (start, end) = self.parts.bounds(part);
        job.set_range((Some(start), Some(end)));
        // The rows that were rejected while the update was planned are counted with the first part.
        let rejected = job.entry.counts.take().unwrap_or_default().rejected;
        let mut low_memory = false;
        let result = loop {
            match self.attempt(&mut job, part, rejected, &mut low_memory).await {
                Ok(Some(end)) => break Ok(end),
                Ok(None) => {}
                Err(error) => {
                    if let Err(error) = job.retry_or_fail(error).await {
                        break Err(error);
                    }
                }
            }
        };
        (part, job, result)
    }

    /// `None` if it is to be tried again at once.
    async fn attempt(&self, job: &mut Job, part: i64, rejected: u64, low_memory: &mut bool) -> Result<Option<PartEnd>> {
        if !self.parts.is_wanted(part).await {
            job.end_overtaken();
            return Ok(Some(PartEnd::LeftToAnotherRun));
        }
        job.begin_writing(&self.folder, self.update.wanted)?;
        let produced = self.parts.produce(part, *low_memory, job).await;
        if job.undo_if_erased(self.mark).await? {
            if let Ok((files, _)) = &produced {
                files.discard().await;
            }
            return Err(InputsErased.into());
        }
        let Some((files, mut counts)) = job.retry_in_low_memory(produced, low_memory)? else { return Ok(None) };
        let Some(commit) = phase("commit", self.parts.commit(part, files)).await? else {
            job.end_overtaken();
            return Ok(Some(PartEnd::LeftToAnotherRun));
        };
        counts += Counts { read: rejected, rejected, ..Counts::default() };
        if let PartCommit::Committed { version, deleted } = commit {
            job.entry.table_version = Some(version);
            counts.deleted += deleted;
        }
        job.record(counts);
        if let PartCommit::Staged { is_last: true } = commit {
            return Ok(Some(PartEnd::StagedLast));
        }
        job.end(AttemptStatus::Succeeded);
        Ok(Some(PartEnd::Built))
    }
}

struct SlicesFailed {
    /// The first few, by name. Their errors have been made safe to show.
    shown: Vec<(String, Error)>,
    missing: usize,
    all: usize,
}

impl SlicesFailed {
    fn heading(&self) -> String {
        let slices = if self.all == 1 {
            "a slice".to_owned()
        } else {
            format!("{} of {}", self.missing, counted(self.all, "slice"))
        };
        format!("{slices} failed, and the next run takes up only what is missing")
    }
}

impl fmt::Display for SlicesFailed {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:", self.heading())?;
        self.shown.iter().try_for_each(|(name, error)| write!(out, "\nslice {name}: {error}"))?;
        match self.missing.saturating_sub(MAX_FAILURES_SHOWN) {
            0 => Ok(()),
            more => write!(out, "\nand {more} more, which `elt status` lists"),
        }
    }
}

impl Cause for SlicesFailed {
    fn summary(&self) -> Option<String> {
        Some(self.heading())
    }
}
