//! One stream during a run: what it has landed, and how it lands more.

use std::time::Instant;

use elt_plan::{Node, Stream, fingerprint, table_parts};
use tokio::runtime::Handle;

use super::copy::TableCopy;
use super::key::TableKey;
use super::position;
use super::writer::{ChangeCounts, ChangeWriter, WriteError};
use crate::base::{Cancellation, Error, Result, counted};
use crate::connect::database::QueryColumn;
use crate::connect::database::change_log::{ChangeLog, LogPosition, LoggedTable};
use crate::connect::format::RecordEraser;
use crate::connect::landing::keyed::BatchDraft;
use crate::lake::catalog::Catalog;
use crate::lake::current::StreamRows;
use crate::lake::raw::{BatchChanges, Capture, Manifest, ManifestLog};

#[derive(Clone, Copy)]
pub struct CaptureOptions<'a> {
    pub catalog: &'a Catalog,
    /// The run's time, in microseconds.
    pub now: i64,
    /// What a search or a comparison of rows may hold, in bytes.
    pub memory: usize,
    /// Whether to find out only if there is anything to land.
    pub is_dry: bool,
    /// Whether to copy each table again.
    pub reloads: bool,
    pub cancel: &'a Cancellation,
    /// Called with a stream's name when it starts to land something.
    pub on_start: &'a (dyn Fn(&str) + Sync),
}

#[derive(Default)]
pub struct StreamOutcome {
    /// These stay, even after an error.
    pub batches: Vec<CapturedBatch>,
    pub notes: Vec<String>,
    /// In a dry run, why there is something to land.
    pub stale: Option<String>,
    /// In a dry run, the bytes of the log that it has not read.
    pub lag: Option<u64>,
    pub error: Option<Error>,
    has_started: bool,
}

pub struct CapturedBatch {
    pub manifest: Manifest,
    pub started: Instant,
    pub is_copy: bool,
    pub read: u64,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

pub(super) enum NextStep {
    Read,
    /// With the reason, unless it is the first copy.
    Copy(Option<String>),
    /// It has failed, or another run has landed a batch first.
    Stop,
}

pub(super) struct StreamCapture<'a> {
    pub(super) options: CaptureOptions<'a>,
    pub(super) node: &'a Node,
    pub(super) outcome: &'a mut StreamOutcome,
    pub(super) log: ManifestLog,
    pub(super) table: LoggedTable,
    pub(super) key: TableKey,
    pub(super) stored: Option<Capture>,
    pub(super) next: NextStep,
    /// The changes that have not landed yet, and when the first of them came.
    pub(super) writer: Option<(ChangeWriter, Instant)>,
}

impl<'a> StreamCapture<'a> {
    /// Changes nothing on the server. An error goes into `outcome`.
    pub(super) fn open(
        options: CaptureOptions<'a>,
        (node, stream): (&'a Node, &Stream),
        source: &mut dyn ChangeLog,
        outcome: &'a mut StreamOutcome,
    ) -> Option<StreamCapture<'a>> {
        let mut open = || {
            let log = options.cancel.block_on(ManifestLog::read(options.catalog, node, stream))?;
            let stored = options.cancel.block_on(position::read(&log))?;
            let name = options.catalog.settings.parse("`table`", stream.dataset.selection.setting().1, table_parts)?;
            let table = source.describe(&name)?;
            Ok((TableKey::of(node, &table)?, log, table, stored))
        };
        let (key, log, table, stored) = open().map_err(|error| outcome.error = Some(error)).ok()?;
        let last_key = log.batches().last().and_then(|batch| batch.changes.as_ref()).map(|changes| &changes.key);
        let last = log.manifests().iter().rfind(|manifest| manifest.erasure.is_none());
        let again = |reason: &str| NextStep::Copy(Some(reason.to_owned()));
        let next = match &stored {
            None => NextStep::Copy(None),
            Some(_) if last.is_some_and(|last| last.discards) => again("a batch was discarded"),
            Some(stored) if stored.table != table.name => again("its `table` has changed"),
            Some(_) if last_key != Some(&key.names) => again("its key has changed"),
            Some(_) => NextStep::Read,
        };
        Some(StreamCapture { options, node, outcome, log, table, key, stored, next, writer: None })
    }

    /// The position from which it reads on. `None` if it is not to read the log.
    pub(super) fn position(&self) -> Option<&LogPosition> {
        self.stored.as_ref().filter(|_| matches!(self.next, NextStep::Read)).map(|stored| &stored.position)
    }

    /// Drops the changes that have not landed.
    pub(super) fn stop(&mut self, error: impl Into<WriteError>) {
        if let Some((writer, _)) = self.writer.take() {
            uncancelled(writer.draft.writer.written.discard());
        }
        self.next = match error.into() {
            WriteError::NeedsCopy(reason) => NextStep::Copy(Some(reason)),
            WriteError::Failed(error) => {
                self.outcome.error.get_or_insert(error);
                NextStep::Stop
            }
        };
    }

    pub(super) fn announce(&mut self) {
        if !std::mem::replace(&mut self.outcome.has_started, true) {
            (self.options.on_start)(&self.node.name);
        }
    }

    fn draft(&mut self) -> Result<BatchDraft> {
        self.announce();
        let CaptureOptions { catalog, now, cancel, .. } = self.options;
        let mut draft = BatchDraft::new(&self.node.name, &self.log, &StreamRows::of(&self.log), now, cancel);
        draft.writer.bounded_column = self.key.names.first().cloned();
        draft.eraser = RecordEraser::new(&catalog.settings, self.node, self.log.erased())?;
        Ok(draft)
    }

    pub(super) fn writer(&mut self, columns: &[QueryColumn]) -> Result<&mut ChangeWriter> {
        if self.writer.is_none() {
            let writer = ChangeWriter::new(self.draft()?, self.key.clone(), columns, self.options.cancel)?;
            self.writer = Some((writer, Instant::now()));
        }
        self.writer.as_mut().map(|(writer, _)| writer).ok_or_else(|| Error::bug("a stream has no writer"))
    }

    /// Lands the changes so far, if there are any. `time` is that of their last commit.
    pub(super) fn land_changes(&mut self, position: LogPosition, time: i64) -> Result<(), WriteError> {
        self.writer.iter_mut().try_for_each(|(writer, _)| writer.end_segment())?;
        let (Some((writer, started)), Some(stored)) = (self.writer.take(), self.stored.clone()) else { return Ok(()) };
        let ChangeCounts { inserted, updated, deleted } = writer.counts;
        if let Some(manifest) = self.commit(writer.draft, Capture { position, time, ..stored })? {
            let read = inserted + updated + deleted;
            self.outcome.batches.push(CapturedBatch {
                manifest,
                started,
                is_copy: false,
                read,
                inserted,
                updated,
                deleted,
            });
        }
        Ok(())
    }

    pub(super) fn save_position(&mut self, position: LogPosition) -> Result<()> {
        if let Some(stored) = self.stored.as_mut().filter(|stored| stored.position != position) {
            self.options.cancel.block_on(position::write(&self.log, &position))?;
            stored.position = position;
        }
        Ok(())
    }

    pub(super) fn copy(&mut self, source: &mut dyn ChangeLog, reason: Option<&str>) -> Result<()> {
        tracing::info!(stream = self.node.name, reason, "copying the table");
        let columns = fingerprint(&Vec::from_iter(self.table.columns.iter().map(|own| (&own.name, &own.data_type))));
        let (started, mut draft) = (Instant::now(), self.draft()?);
        let copy = TableCopy {
            table: &self.table,
            has_same_columns: self.stored.as_ref().is_some_and(|stored| stored.columns == columns),
            earliest: self.stored.as_ref().map_or(i64::MIN, |stored| stored.time + 1),
            memory: self.options.memory,
            cancel: self.options.cancel,
        };
        let copied = copy.write(source, &mut draft).inspect_err(|_| uncancelled(draft.writer.written.discard()))?;
        let capture = Capture {
            table: self.table.name.clone(),
            columns,
            time: copied.point.time,
            position: copied.point.position,
        };
        let Some(manifest) = self.commit(draft, capture)? else { return Ok(()) };
        let (read, inserted, deleted) = (copied.read, copied.added, copied.removed);
        self.outcome.notes.extend(reason.map(|reason| {
            let (added, removed) = (counted(inserted, "row"), counted(deleted, "row"));
            format!("the table was copied again, since {reason}; the difference has landed: {added} added, {removed} removed")
        }));
        self.outcome.batches.push(CapturedBatch {
            manifest,
            started,
            is_copy: true,
            read,
            inserted,
            updated: 0,
            deleted,
        });
        Ok(())
    }

    /// Returns `None` if another run has landed a batch first.
    fn commit(&mut self, mut draft: BatchDraft, capture: Capture) -> Result<Option<Manifest>> {
        let changes =
            BatchChanges { key: self.key.names.clone(), capture: Some(capture.clone()), ..BatchChanges::default() };
        let manifest = self.options.cancel.block_on(draft.manifest(&self.log, changes))?;
        if !uncancelled(draft.commit(&mut self.log, &manifest))? {
            tracing::info!(stream = self.node.name, "another run committed first");
            self.next = NextStep::Stop;
            return Ok(None);
        }
        self.stored = Some(capture);
        Ok(Some(manifest))
    }
}

/// Blocks on work that must not be cut short: a commit, or the removal of files after a cancellation.
fn uncancelled<T>(work: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| Handle::current().block_on(work))
}
