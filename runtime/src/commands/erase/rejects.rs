//! Takes the erased rows out of a table's rejects, and keeps those of other rows.

use std::collections::HashSet;
use std::time::SystemTime;

use elt_io::base::{Error, Result};
use elt_io::connect::format::RecordEraser;
use elt_io::connect::landing::RawErasure;
use elt_io::lake::raw::{ManifestLog, masked_fields};
use elt_io::lake::rejects::{RejectFate, RejectFiles, RejectRow};
use elt_plan::{Node, NodeKind};

use super::context::EraseContext;
use super::pasts::PastMatcher;

/// The line and the text of each record in raw that cannot be read. Each line is also there without a text, for a reject
/// whose record is withheld.
type RawRejects = HashSet<(u64, Option<String>)>;

impl EraseContext<'_> {
    /// `past` finds the erased rows in a table that is not rebuilt. A rebuild finds what its steps reject again.
    pub(super) fn erase_rejects(&self, table: &Node, files: &RejectFiles, past: Option<&PastMatcher>) -> Result<()> {
        let is_needed = !files.is_empty() && table.inputs().contains(&self.stream.name);
        let in_raw = if is_needed { self.block_on(self.raw_rejects())? } else { RawRejects::new() };
        let judge = |reject: &RejectRow<'_>| -> Result<RejectFate> {
            let keep_if = |stays: bool| if stays { RejectFate::Keep } else { RejectFate::Remove };
            if reject.node == self.stream.name {
                let line = reject.line.unwrap_or(0).unsigned_abs();
                return Ok(keep_if(in_raw.contains(&(line, reject.record.map(str::to_owned)))));
            } else if self.workspace.pipeline.node(reject.node).is_some_and(|node| node.dataset().is_some()) {
                return Ok(RejectFate::Keep);
            }
            let Some(past) = past.filter(|_| reject.node == table.name) else { return Ok(RejectFate::Remove) };
            let record = reject.record.unwrap_or_default();
            Ok(match past.matches_record(table, record)? {
                Some(is_erased) => keep_if(!is_erased),
                None if masked_fields(&self.erased, record) != record => RejectFate::Remove,
                None if past.is_complete(table) => RejectFate::Withhold,
                // The table is reported as not cleared.
                None => RejectFate::Keep,
            })
        };
        let session = self.workspace.engine.plain_session();
        self.block_on(files.filter(&judge, &self.erased, &session))?;
        self.workspace.catalog.rejects_of(table)?.remove_drafts(SystemTime::now());
        Ok(())
    }

    async fn raw_rejects(&self) -> Result<RawRejects> {
        let eraser = RecordEraser::new(&self.workspace.settings, self.stream, &self.erased)?;
        let (Some(eraser), NodeKind::Stream(stream)) = (eraser, &self.stream.kind) else {
            return Err(Error::bug("an erasure has no stream, or no values"));
        };
        let log = ManifestLog::read(&self.workspace.catalog, self.stream, stream).await?;
        let erasure = RawErasure { stream: &self.stream.name, eraser: &eraser, cancel: &self.workspace.cancel };
        let mut found = RawRejects::new();
        let mut add = |line: u64, record: &str| found.extend([(line, None), (line, Some(record.to_owned()))]);
        erasure.rejects(&log, &mut add).await?;
        Ok(found)
    }
}
