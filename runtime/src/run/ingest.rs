//! Runs a stream of files. It lands each batch that is missing from raw.

use std::sync::Arc;

use elt_io::base::{Progress, Result, counted, phase};
use elt_io::connect::landing::{FieldWatch, FileLanding, HashCache};
use elt_io::connect::source::ListedFile;
use elt_plan::Stream;

use super::early_start;
use super::job::Job;
use super::ledger::KnownHashes;
use super::report::State;
use crate::strategy::{Action, Forecast, Recorder};

pub(super) async fn run(job: &mut Job, stream: &Stream) -> Result<()> {
    let (run, node) = (Arc::clone(&job.run), Arc::clone(&job.node));
    let (workspace, hashes) = (&run.workspace, run.ledger.as_ref().map(|ledger| KnownHashes::new(ledger, &node.name)));
    let hashes = hashes.as_ref().map(|hashes| hashes as &dyn HashCache);
    let landing = FileLanding::open(&workspace.catalog, &node, stream, hashes, workspace.now, &workspace.cancel);
    let (mut landing, groups) = workspace.cancel.run(phase("list the files", landing)).await?;
    landing.reloads = run.options.reload;
    landing.reloads_discarded = run.options.reload && run.options.reload_discarded;
    let skip_reason = match groups.is_empty() {
        true => workspace.settings.scrub(&format!("no file matches {}", landing.describe_source())),
        false => "its source has nothing new".to_owned(),
    };
    // If nothing has ever landed either, the path is probably mistyped.
    job.report.notes.extend((groups.is_empty() && landing.log.next_batch() == 1).then(|| skip_reason.clone()));
    let mut pending = Vec::new();
    for files in groups {
        if workspace.cancel.run(landing.is_new(&files)).await? {
            pending.push(files);
        }
    }
    job.conclude(State::Fresh, Action::Skip, skip_reason);
    // After a retry, nothing may be pending because earlier attempts have landed everything.
    if pending.is_empty() && job.report.batches == 0 {
        if !job.is_dry() {
            job.report.notes.extend(landing.log.summarise().await.err().map(|error| error.to_string()));
        }
        job.forecast(Forecast::Stream(Arc::new(landing.log)));
        return Ok(());
    }
    let reason = format!("its source has {}", counted(pending.iter().flatten().count(), "new or changed file"));
    let bytes = pending.iter().flatten().map(|file| file.size).sum();
    if job.is_dry() {
        pending.iter().for_each(|files| landing.simulate(files));
        (job.report.batches, job.report.bytes) = (pending.len() as u64, bytes);
        job.forecast(Forecast::Stream(Arc::new(landing.log)));
        job.plan(Action::Land, reason);
        return Ok(());
    }

    job.plan(Action::Land, &reason);
    let progress = job.announce(bytes);
    let mut fields = FieldWatch::start(&workspace.settings, &node, stream, &landing.log).await?;
    for (number, files) in (1..).zip(&pending) {
        land(job, &mut landing, (files, number == pending.len()), &progress).await?;
        job.report.notes.extend(fields.note(&landing.log).await);
    }
    job.report.notes.extend(landing.log.summarise().await.err().map(|error| error.to_string()));
    match job.report.batches {
        0 => job.conclude(State::Fresh, Action::Skip, "its new files are landed already, or gone"),
        _ => job.conclude(State::Succeeded, Action::Land, reason),
    }
    job.forecast(Forecast::Stream(Arc::new(landing.log)));
    Ok(())
}

/// Lands one batch. It repeats after a transient error, and when another run has landed a batch first.
async fn land(
    job: &mut Job,
    landing: &mut FileLanding<'_>,
    (files, is_last): (&[ListedFile], bool),
    progress: &Progress,
) -> Result<()> {
    let mut files = files.to_vec();
    while !files.is_empty() && landing.is_new(&files).await? {
        job.run.workspace.cancel.check()?;
        job.begin()?;
        job.entry.inputs =
            Some(serde_json::Value::from_iter(files.iter().map(|file| job.scrub(&file.name))).to_string());
        let manifests = landing.manifest_count();
        let on_readable = early_start::watcher(job, &files).filter(|_| is_last);
        let landed = match phase("copy a batch", landing.land(&files, progress, on_readable)).await {
            Ok(landed) => landed,
            Err(error) => {
                job.retry_or_fail(error).await.inspect_err(|_| job.is_failure_recorded = true)?;
                files = landing.list_again(files).await?;
                continue;
            }
        };
        let Some(manifest) = landed else {
            job.end_overtaken();
            if landing.manifest_count() == manifests {
                break;
            }
            files = landing.list_again(files).await?;
            continue;
        };
        job.end_with_batch(&landing.log, &manifest);
        break;
    }
    job.reset_attempts();
    Ok(())
}
