//! Erases records from the files that a stream has landed.
//!
//! One manifest records the values, so that no later landing has them. A second puts new files in the place of those
//! that do. A landing that began before a manifest cannot commit after it, so the files that were there before the
//! second, and that no manifest lists, can then be removed.

use std::time::SystemTime;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use chrono::{DateTime, Utc};

use super::files::ErasedFile;
use crate::base::{Cancellation, Cause, Error, ErrorKind, Result, unique_name};
use crate::connect::format::{FoundRecords, RecordEraser};
use crate::lake::raw::{Erasure, LandedFile, Manifest, ManifestLog, RewrittenFile, masked_name};
use crate::storage::OnDamage;

#[derive(Debug, thiserror::Error)]
#[error("another `elt erase` or `elt maintain` has changed the stream in the meantime; run this command again")]
struct Overtaken;

impl Cause for Overtaken {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Transient
    }
}

pub struct RawErasure<'a> {
    pub stream: &'a str,
    pub eraser: &'a RecordEraser,
    pub cancel: &'a Cancellation,
}

/// What a search of all batches has found, including the discarded and replaced ones.
#[derive(Default)]
pub struct RawMatches {
    /// Each file that has erased records or an erased value in its name: its batch, its index there, and the records.
    files: Vec<(u64, usize, FoundRecords)>,
    /// The erased records that are not rejects, with the declared columns first.
    pub rows: Vec<RecordBatch>,
    /// The number of files whose erased rows are not known: they cannot be read, or have expired or were discarded.
    pub missing_files: u64,
    /// One for each file that may still hold an erased value, with its batch.
    pub failures: Vec<(u64, Error)>,
}

impl RawMatches {
    pub fn records(&self) -> u64 {
        self.files.iter().map(|(.., found)| found.count()).sum()
    }

    pub fn files(&self) -> u64 {
        self.files.len() as u64
    }
}

impl RawErasure<'_> {
    pub async fn search(&self, log: &ManifestLog) -> Result<RawMatches> {
        let mut all = RawMatches::default();
        for batch in log.manifests() {
            for (index, landed) in batch.files.iter().enumerate() {
                let mut collect = |rows: &RecordBatch, is_erased: &BooleanArray| {
                    if is_erased.true_count() > 0 {
                        all.rows.push(filter_record_batch(rows, is_erased)?);
                    }
                    Ok(())
                };
                let found = match self.file(log, batch, landed).await {
                    Ok(Some(file)) => file.with_content(|content| self.eraser.search(content, &mut collect)),
                    Ok(None) => {
                        all.missing_files += 1;
                        Ok(FoundRecords::default())
                    }
                    Err(error) => Err(error),
                };
                let has_value = |text: &String| masked_name(self.eraser.erased(), text) != *text;
                match found {
                    Ok(found) if found.count() > 0 || has_value(&landed.name) || landed.each.iter().any(has_value) => {
                        all.missing_files += u64::from(found.is_unreadable && found.count() > 0);
                        all.files.push((batch.batch, index, found));
                    }
                    Ok(_) => {}
                    Err(error) if error.is_interruption() => return Err(error),
                    Err(error) => all.failures.push((batch.batch, error)),
                }
            }
        }
        Ok(all)
    }

    /// Passes the rows that stay to `take`. It skips the files that `search` has reported.
    pub async fn other_rows(
        &self,
        log: &ManifestLog,
        take: &mut (dyn FnMut(&RecordBatch) -> Result<()> + Send),
    ) -> Result<()> {
        for batch in log.manifests() {
            for landed in batch.files.iter() {
                let Some(Some(file)) = self.file(log, batch, landed).await.unless_damaged()? else { continue };
                file.with_content(|content| self.eraser.other_rows(content, take))?;
            }
        }
        Ok(())
    }

    /// Passes the line and the text of each record that is a reject to `take`. It skips the files that `search` has
    /// reported as damaged.
    pub async fn rejects(&self, log: &ManifestLog, take: &mut (dyn FnMut(u64, &str) + Send)) -> Result<()> {
        for batch in log.manifests() {
            for landed in batch.files.iter() {
                let Some(Some(file)) = self.file(log, batch, landed).await.unless_damaged()? else { continue };
                file.with_content(|content| {
                    self.eraser.rejects(content, &mut |index, reject| {
                        if !landed.repeats.iter().any(|&(start, end)| (start..end).contains(&index)) {
                            take(reject.line, &reject.record);
                        }
                    })
                })?;
            }
        }
        Ok(())
    }

    /// Returns `None` for a file that is gone and that nothing reads.
    async fn file<'f>(
        &'f self,
        log: &ManifestLog,
        batch: &Manifest,
        landed: &'f LandedFile,
    ) -> Result<Option<ErasedFile<'f>>> {
        let stored = log.folder.file(&landed.path)?;
        if log.is_expired(batch.batch) || log.is_discarded(batch.batch) && !stored.exists().await? {
            return Ok(None);
        }
        // A new hash must not hide damage.
        landed.verify(&stored).await.advise(LandedFile::remedy(self.stream, batch.batch))?;
        Ok(Some(ErasedFile { eraser: self.eraser, landed, stored, loaded_at: batch.loaded_at, cancel: self.cancel }))
    }

    /// Replaces the files that `search` has found in this log, and removes the old ones. A file that cannot be written
    /// again moves to the `failures`.
    pub async fn apply(&self, log: &mut ManifestLog, matches: &mut RawMatches, now: DateTime<Utc>) -> Result<()> {
        let mut erasure = Erasure::default();
        for (batch, index, found) in std::mem::take(&mut matches.files) {
            match self.rewrite(log, (batch, index), &found).await {
                Ok(file) => {
                    erasure.files.push(RewrittenFile { batch, index, file });
                    matches.files.push((batch, index, found));
                }
                Err(error) if error.is_interruption() => return Err(error),
                Err(error) => matches.failures.push((batch, error)),
            }
        }
        let (written, started, known) = (log.written_files().await?, SystemTime::now(), log.length());
        if !erasure.files.is_empty() || !log.unlisted(&written).is_empty() {
            while !log.commit(&log.draft_erasure(erasure.clone(), now)).await? {
                self.cancel.check()?;
                // It may have replaced the same files, or removed our new ones.
                if log.manifests()[known..].iter().any(|manifest| manifest.erasure.is_some()) {
                    return Err(Overtaken.into());
                }
            }
        }
        for path in log.unlisted(&written) {
            self.cancel.check()?;
            log.folder.file(path)?.remove().await?;
        }
        log.folder.remove_drafts(started);
        log.store_masked_names().await
    }

    async fn rewrite(
        &self,
        log: &ManifestLog,
        (batch, index): (u64, usize),
        found: &FoundRecords,
    ) -> Result<LandedFile> {
        let manifest = log.manifests().iter().find(|own| own.batch == batch && !own.files.is_empty());
        let manifest = manifest.ok_or_else(|| Error::bug("a batch has lost its manifest"))?;
        let landed = &manifest.files[index];
        match self.file(log, manifest, landed).await? {
            Some(file) => file.copy_without(found, &log.folder).await,
            None => {
                let masked = |text: &String| masked_name(self.eraser.erased(), text);
                let (name, each) = (masked(&landed.name), landed.each.as_ref().map(masked));
                Ok(LandedFile { name, each, path: unique_name(), ..landed.clone() })
            }
        }
    }
}
