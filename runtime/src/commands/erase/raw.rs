//! Erases the values from the stream itself.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use elt_io::base::{Error, Result};
use elt_io::connect::format::RecordEraser;
use elt_io::connect::landing::{RawErasure, RawMatches};
use elt_io::lake::raw::{Erasure, ManifestLog, new_values};
use elt_io::lake::table::{StreamInput, Table};
use elt_io::storage::OnDamage;

use super::context::EraseContext;
use super::flow::Flow;
use super::pasts::{PastTrace, PendingRows, erased_columns};
use super::report::{EraseAction, ErasedNode};
use super::request::Request;

impl EraseContext<'_> {
    fn now(&self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.workspace.now).unwrap_or_default()
    }

    /// Returns the stream's log with the new values. Unless the erasure is confirmed, they are only in memory.
    pub(super) async fn record_values(&self, request: &Request<'_>) -> Result<ManifestLog> {
        let catalog = &self.workspace.catalog;
        catalog.check_folders_are_separate()?;
        let mut log = self.read_whole_log(request).await?;
        let column = RecordEraser::stored_column(&catalog.settings, self.stream, request.column)?;
        // A commit fails only if another manifest has come first.
        while let Some(values) = new_values(log.erased(), column.clone(), &request.texts) {
            self.workspace.cancel.check()?;
            let manifest = log.draft_erasure(Erasure { values: Some(values), ..Erasure::default() }, self.now());
            match self.options.is_confirmed {
                true => drop(log.commit(&manifest).await?),
                false => log.push(manifest.into()),
            }
        }
        Ok(log)
    }

    /// Fails if the stream has lost manifests, since their files would be removed as left over.
    async fn read_whole_log(&self, request: &Request<'_>) -> Result<ManifestLog> {
        let (catalog, mut states) = (&self.workspace.catalog, Vec::new());
        for &reader in
            self.downstream.iter().filter(|node| node.rule().is_some() && node.inputs().contains(&self.stream.name))
        {
            // A table that cannot be opened is reported when its turn comes.
            if let Ok(table) = Table::open_even_if_changed(catalog, reader).await {
                states.extend(table.state().await?.map(|state| (reader, state)));
            }
        }
        let log = ManifestLog::read(catalog, self.stream, request.stream).await?;
        for (reader, state) in &states {
            if let Some(loss) = (StreamInput { catalog, reader, stream: self.stream }).loss(state, &log).await? {
                return Err(loss.error).advise(loss.remedy);
            }
        }
        Ok(log)
    }

    /// Also returns the rows that the tables with history have yet to lose, those of earlier calls included.
    pub(super) async fn erase_from_raw(
        &self,
        mut log: ManifestLog,
        flows: &HashMap<String, Flow>,
    ) -> Result<(ErasedNode, Vec<PendingRows>)> {
        let eraser = RecordEraser::new(&self.workspace.settings, self.stream, &self.erased)?;
        let eraser = eraser.ok_or_else(|| Error::bug("an erasure has no values"))?;
        let erasure = RawErasure { stream: &self.stream.name, eraser: &eraser, cancel: &self.workspace.cancel };
        let mut matches = erasure.search(&log).await?;
        let mut pending = PendingRows::read_all(&log.folder).await?;
        for mut own in self.trace_pasts(&erasure, &log, &matches, flows).await? {
            if self.options.is_confirmed {
                own.write(&log.folder).await?;
            }
            pending.push(own);
        }
        if self.options.is_confirmed {
            erasure.apply(&mut log, &mut matches, self.now()).await?;
        }
        let mut report = ErasedNode::new(&self.stream.name, EraseAction::Rewrite);
        (report.rows, report.files) = (Some(matches.records()), Some(matches.files()));
        for (batch, error) in matches.failures {
            let (stream, cause) = (&self.stream.name, self.describe(self.stream, error)?);
            report.errors.push(format!(
                "batch {batch}: {cause}\nto give up that batch, run `elt discard {stream} {batch}`, and remove its files from raw"
            ));
        }
        if log.clear_states(!self.options.is_confirmed).await? {
            let stream = &self.stream.name;
            report.errors.push(format!(
                "the state from which its connector resumes holds an erased value; run this command again once a run or \
                `elt reload {stream}` has saved a state without it"
            ));
        }
        Ok((report, pending))
    }

    async fn trace_pasts(
        &self,
        erasure: &RawErasure<'_>,
        log: &ManifestLog,
        matches: &RawMatches,
        flows: &HashMap<String, Flow>,
    ) -> Result<Vec<PendingRows>> {
        // A history may have rows of a batch whose files are gone.
        let is_whole = matches.missing_files == 0;
        let mut traces = Vec::new();
        for &table in self.downstream.iter().filter(|node| node.rule().is_some_and(|rule| rule.keeps_history())) {
            // A table without files is traced too, since its first run may be under way.
            if is_whole && matches.rows.is_empty() {
                continue;
            }
            let copies = erased_columns((self.stream, &self.erased), table, flows);
            let has_column = copies.iter().any(|(values, _)| values.column.name == self.options.column);
            let (flow, erased) =
                (flows.get(&table.name).unwrap_or(&Flow::Mixed), is_whole.then_some(&matches.rows[..]));
            traces.push(PastTrace::new((table, flow), (&self.erased[0], has_column), erased)?);
        }
        if !traces.is_empty() && is_whole {
            erasure.other_rows(log, &mut |rows| traces.iter_mut().try_for_each(|trace| trace.compare(rows))).await?;
        }
        Ok(traces.into_iter().map(PastTrace::finish).collect())
    }
}
