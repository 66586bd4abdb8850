//! One stream of a connector: what it asks for, and how the answer is committed.

use std::collections::BTreeSet;

use chrono::DateTime;
use elt_plan::{Load, Node, NodeKind, PathStep, Selection, fingerprint, json_path};
use futures::TryStreamExt;

use super::repeats::{RepeatSearch, only_lines};
use crate::base::{Cancellation, Error, Result, clock};
use crate::connect::landing::erased::CheckedDelivery;
use crate::connect::landing::feed::FeedLanding;
use crate::connect::landing::pass::ReadPass;
use crate::connect::landing::writer::DeliveryWriter;
use crate::connect::source::{Connector, Feed, SpoolFeed, StreamOutput, StreamRequest};
use crate::lake::catalog::Catalog;
use crate::lake::raw::{Manifest, ManifestLog, NewestBatch, ResumeState, WatermarkRange};

/// A stream as it was before its connector started.
pub struct ConnectorLanding {
    node: Node,
    feed: FeedLanding,
    request: StreamRequest,
    /// The state that it has stored, and a hash of the settings that a state depends on.
    stored: ResumeState,
    selection: String,
    cancel: Cancellation,
}

/// A stream, and what its connector has sent for it.
pub struct ConnectorRead {
    landing: ConnectorLanding,
    output: StreamOutput,
}

pub enum LandedRecords {
    Nothing,
    /// Another run has landed a batch since the connector started.
    Overtaken,
    Batch {
        manifest: Box<Manifest>,
        read: u64,
        inserted: u64,
    },
}

impl ConnectorLanding {
    /// A `reload` starts the connector afresh. Its second part says whether the rows of discarded batches land again.
    pub async fn open(
        catalog: &Catalog,
        node: &Node,
        (reloads, reloads_discarded): (bool, bool),
        now: i64,
        cancel: &Cancellation,
    ) -> Result<ConnectorLanding> {
        let NodeKind::Stream(stream) = &node.kind else { return Err(Error::bug("a connector's node is no stream")) };
        let Selection::Connector { stream: name, cursor, timeout_ms } = &stream.dataset.selection else {
            return Err(Error::bug("a connector's stream has no name"));
        };
        let name = catalog.settings.text("`table`", name)?;
        let cursor = cursor.as_ref().map(|cursor| catalog.settings.text("`cursor`", cursor)).transpose()?;
        let selection = fingerprint(&(catalog.source(node.name_parts().0)?.name(), &name, &cursor));
        let mut feed = FeedLanding::open(catalog, node, stream, now, cancel).await?;
        feed.reloads_discarded = reloads_discarded;
        let is_full = stream.load == Load::Full;
        let newer = if is_full { None } else { ResumeState::read(&feed.log.folder, newest(&feed.log)).await? };
        let stored = newer.or_else(|| feed.log.batches().last()?.state.clone()).unwrap_or_default();
        let state = stored.value.clone().filter(|_| stored.selection == selection && !reloads);
        let first_step = |path: &str| match json_path(path).ok()?.into_iter().next()? {
            PathStep::Name(name) => Some(name),
            PathStep::Position(_) => None,
        };
        let paths = node.columns.iter().flat_map(|column| column.field_names());
        let request = StreamRequest {
            stream: name,
            cursor,
            is_full,
            fields: paths.flat_map(|path| first_step(path).into_iter().chain([path.to_owned()])).collect(),
            state: state.map(|state| (state, stored.saved_at)),
            timeout_ms: *timeout_ms,
        };
        Ok(ConnectorLanding { node: node.clone(), feed, request, stored, selection, cancel: cancel.clone() })
    }
}

fn newest(log: &ManifestLog) -> NewestBatch {
    log.batches().last().map(|batch| (batch.batch, batch.loaded_at))
}

/// Runs the connector for these streams of `source`, and returns a result for each. It blocks, and lands nothing.
pub fn read_connector(
    catalog: &Catalog,
    source: &str,
    landings: Vec<ConnectorLanding>,
    cancel: &Cancellation,
) -> Vec<Result<ConnectorRead>> {
    let requests = Vec::from_iter(landings.iter().map(|landing| &landing.request));
    match Connector::new(catalog, source, cancel).and_then(|connector| connector.read(&requests)) {
        Ok(outputs) => {
            let read = |(landing, output): (_, Result<_>)| Ok(ConnectorRead { landing, output: output? });
            landings.into_iter().zip(outputs).map(read).collect()
        }
        Err(error) => landings.iter().map(|_| Err(error.clone())).collect(),
    }
}

impl ConnectorRead {
    pub fn log(&self) -> &ManifestLog {
        &self.landing.feed.log
    }

    pub fn into_log(self) -> ManifestLog {
        self.landing.feed.log
    }

    /// Why the connector has not sent all records. Those that a state covers may still land.
    pub fn failure(&self) -> Option<Error> {
        self.output.failure.clone()
    }

    pub fn notes(&self) -> &BTreeSet<String> {
        &self.output.notes
    }

    /// `on_new_rows` is called as soon as it is certain that there are some, and may be called again.
    pub async fn land(
        &mut self,
        catalog: &Catalog,
        on_new_rows: &mut (dyn FnMut() -> Result<()> + Send),
    ) -> Result<LandedRecords> {
        let search = RepeatSearch::new(catalog, &self.landing.node, &self.output, &self.landing.cancel)?;
        let (has_failed, is_full) = (self.output.failure.is_some(), self.landing.request.is_full);
        // In the middle of a read, a state need not lead past the records before it. Their repeats must be recognised.
        if has_failed && (is_full || !search.has_identity()) {
            Ok(LandedRecords::Nothing)
        } else if is_full {
            self.land_extract(&search, on_new_rows).await
        } else {
            self.land_new_records(&search, on_new_rows).await
        }
    }

    async fn land_extract(
        &mut self,
        search: &RepeatSearch,
        on_new_rows: &mut (dyn FnMut() -> Result<()> + Send),
    ) -> Result<LandedRecords> {
        let (landing, pass) = (&mut self.landing.feed, ReadPass::over(WatermarkRange::default(), true));
        let bytes = (0, self.output.records.length);
        let mut feed = SpoolFeed { spool: &mut self.output.records, bytes, format: search.format() };
        let Some(pending) = landing.read(&mut feed, &pass, on_new_rows).await? else {
            return Ok(LandedRecords::Nothing);
        };
        Ok(landing.land(&pending, &pass).await?.map_or(LandedRecords::Overtaken, |manifest| LandedRecords::Batch {
            manifest: Box::new(manifest),
            read: pending.read,
            inserted: pending.missing,
        }))
    }

    async fn land_new_records(
        &mut self,
        search: &RepeatSearch,
        on_new_rows: &mut (dyn FnMut() -> Result<()> + Send),
    ) -> Result<LandedRecords> {
        let (ConnectorLanding { feed, stored, selection, cancel, .. }, output) = (&mut self.landing, &mut self.output);
        // After a failure, the records that no state covers are left for the next run.
        let end = if output.failure.is_some() { output.covered } else { output.records.length };
        let missing = search.missing(feed, stored, output, end).await?;
        let mut writer = DeliveryWriter::new(feed.log.folder.clone(), search.marked_column(), feed.now);
        let (mut read, mut covered_records, mut covered_files, eraser) = (0, 0, 0, feed.eraser()?);
        let written: Result<()> = async {
            for bytes in [(0, output.covered), (output.covered, end)] {
                (covered_records, covered_files) = (read, writer.written.files.len());
                let mut spool = SpoolFeed { spool: &mut output.records, bytes, format: search.format() };
                let mut deliveries = spool.read(WatermarkRange::default());
                while let Some(delivery) = cancel.run(deliveries.try_next()).await? {
                    let Some(kept) = only_lines(delivery, missing.as_ref(), &mut read)? else { continue };
                    let kept = CheckedDelivery::new(kept, eraser.as_ref(), Some(&search.format()))?;
                    if !kept.is_emptied() {
                        on_new_rows()?;
                        kept.write(&mut writer, WatermarkRange::default()).await?;
                    }
                }
            }
            Ok(())
        }
        .await;
        let files = writer.written;
        if let Err(error) = written {
            files.discard().await;
            return Err(error);
        }

        let own_uncovered = (end > output.covered).then_some((feed.log.next_batch(), covered_files));
        // A connector is past the rows that were uncovered if it has sent something new before its last state, or none
        // of them after it.
        let has_late_repeat = missing.as_ref().is_some_and(|bits| bits.iter().skip(covered_records).any(|bit| !bit));
        let has_moved_on = covered_files > 0 || own_uncovered.is_none() || output.has_resumed && !has_late_repeat;
        let is_past = output.failure.is_none() && output.covered > 0 && has_moved_on;
        let state = ResumeState {
            value: output.state.clone(),
            selection: selection.clone(),
            saved_at: clock(),
            uncovered_from: if is_past { own_uncovered } else { stored.uncovered_from.or(own_uncovered) },
            marked: search.marked_name(),
        };
        if files.files.is_empty() {
            if (ResumeState { saved_at: stored.saved_at, ..state.clone() }) != *stored {
                state.write(&feed.log.folder, newest(&feed.log)).await?;
            }
            return Ok(LandedRecords::Nothing);
        }
        let mut manifest =
            feed.log.draft(files.files.clone(), DateTime::from_timestamp_micros(feed.now).unwrap_or_default());
        manifest.state = Some(state);
        if feed.log.commit(&manifest).await? {
            return Ok(LandedRecords::Batch {
                manifest: Box::new(manifest),
                read: read as u64,
                inserted: files.rows(),
            });
        }
        files.discard().await;
        Ok(LandedRecords::Overtaken)
    }
}
