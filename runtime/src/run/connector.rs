//! Runs a stream of a Singer or an Airbyte connector. The first such stream of a source runs the connector for all
//! selected ones. Each then lands its own records.

use std::sync::Arc;
use std::time::Instant;

use elt_io::base::{Error, Result, counted, phase};
use elt_io::connect::landing::{ConnectorLanding, ConnectorRead, FieldWatch, LandedRecords, read_connector};
use elt_plan::{Load, Stream, handles_labels};

use super::job::Job;
use super::report::State;
use crate::strategy::{Action, Counts, Forecast, Recorder};

pub(super) async fn run(job: &mut Job, stream: &Stream) -> Result<()> {
    let (run, node) = (Arc::clone(&job.run), Arc::clone(&job.node));
    let workspace = &run.workspace;
    // This repeats only when another run has landed a batch first.
    let log = loop {
        job.entry.since = Some(Instant::now());
        let mut read = phase("run the connector", read_of(job)).await?;
        job.report.notes.extend(read.notes().iter().cloned());
        let mut fields = FieldWatch::start(&workspace.settings, &node, stream, read.log()).await?;
        let mut begin = || {
            if job.report.action != Action::Land {
                job.plan(Action::Land, "its source has new or changed rows");
                job.announce(0);
            }
            job.begin().map(drop)
        };
        let landed = phase("land the records", read.land(&workspace.catalog, &mut begin)).await?;
        match landed {
            LandedRecords::Nothing => {}
            LandedRecords::Overtaken => {
                job.end_overtaken();
                continue;
            }
            LandedRecords::Batch { manifest, read: count, inserted } => {
                let counts = Counts { read: count, inserted, unchanged: count - inserted, ..Counts::default() };
                *job.report.rows.get_or_insert_default() += counts;
                job.entry.counts = Some(counts);
                job.end_with_batch(read.log(), &manifest);
                job.report.notes.extend(fields.note(read.log()).await);
            }
        }
        match read.failure() {
            Some(error) => return Err(without_labelled_values(job, error)),
            None => break read.into_log(),
        }
    };
    match job.report.rows {
        // This includes the rows that earlier attempts landed, before a retry.
        Some(rows) => {
            job.report.notes.extend(log.summarise().await.err().map(|error| error.to_string()));
            let reason = match stream.load {
                Load::Full => "its source's rows changed".to_owned(),
                _ => format!("its source has {}", counted(rows.inserted, "new or changed row")),
            };
            job.conclude(State::Succeeded, Action::Land, reason);
        }
        None => job.conclude(State::Fresh, Action::Skip, "its source has nothing new"),
    }
    job.forecast(Forecast::Stream(Arc::new(log)));
    Ok(())
}

async fn read_of(job: &Job) -> Result<ConnectorRead> {
    let (run, name, source) = (&job.run, &job.node.name, job.node.name_parts().0);
    let shared = run.captures.connectors.get(source).ok_or_else(|| Error::bug("a stream was not selected"))?;
    let mut streams = shared.lock().await;
    if let Some(read) = streams.remove(name).flatten() {
        return read.map_err(|error| without_labelled_values(job, error));
    }
    let (workspace, options) = (&run.workspace, &run.options);
    let reload = (options.reload, options.reload && options.reload_discarded);
    // A stream that is retried runs the connector alone.
    let mut waiting = Vec::from_iter(streams.iter().filter(|(_, read)| read.is_none()).map(|(name, _)| name.clone()));
    waiting.push(name.clone());
    waiting.sort();
    let (mut names, mut landings) = (Vec::new(), Vec::new());
    for name in waiting {
        let node = workspace.node(&name)?;
        match ConnectorLanding::open(&workspace.catalog, node, reload, workspace.now, &workspace.cancel).await {
            Ok(landing) => {
                names.push(name);
                landings.push(landing);
            }
            Err(error) => drop(streams.insert(name, Some(Err(error)))),
        }
    }
    if !landings.is_empty() {
        let reads =
            tokio::task::block_in_place(|| read_connector(&workspace.catalog, source, landings, &workspace.cancel));
        streams.extend(names.into_iter().zip(reads.into_iter().map(Some)));
    }
    let read = streams.remove(name).flatten().ok_or_else(|| Error::bug("a stream has no outcome"))?;
    read.map_err(|error| without_labelled_values(job, error))
}

/// What a connector says about a failure may quote the rows of any of its streams.
fn without_labelled_values(job: &Job, error: Error) -> Error {
    let (pipeline, source) = (&job.run.workspace.pipeline, job.node.name_parts().0);
    let mut streams = pipeline.nodes.iter().filter(|node| node.name_parts().0 == source);
    if streams.any(|node| handles_labels(pipeline, node)) { error.withholding_values() } else { error }
}
