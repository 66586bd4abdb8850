//! Removes landed files: those that no manifest lists any longer, and those of batches that have expired.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use elt_plan::Load;

use super::erasure::Erasure;
use super::log::ManifestLog;
use super::manifest::Manifest;
use crate::base::{Cancellation, Result};

impl ManifestLog {
    /// The paths of the files that landings have written, whether or not a manifest lists them.
    pub async fn written_files(&self) -> Result<Vec<String>> {
        let is_landed = |path: &str| {
            let parts = Vec::from_iter(path.split('/'));
            let is_number = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
            parts.len() == 4 && parts[..3].iter().all(is_number)
        };
        let paths = self.folder.tree(None).await?.into_iter().map(|(path, _)| path);
        Ok(paths.filter(|path| is_landed(path) || path.starts_with("_elt/work/")).collect())
    }

    /// Those of `paths` that no batch needs.
    pub fn unlisted<'p>(&self, paths: &'p [String]) -> Vec<&'p String> {
        let batches = self.manifests().iter().filter(|manifest| !self.is_expired(manifest.batch));
        let listed: HashSet<&String> = batches.flat_map(|batch| batch.files.iter().map(|file| &file.path)).collect();
        paths.iter().filter(|path| !listed.contains(path)).collect()
    }

    /// Removes the files of the batches that were loaded before `cutoff`, and that no rebuild reads. `replays` says
    /// whether a rule reads every full extract. Returns the size of each removed file.
    pub async fn expire(
        &mut self,
        replays: bool,
        (cutoff, now): (DateTime<Utc>, DateTime<Utc>),
        cancel: &Cancellation,
    ) -> Result<Vec<u64>> {
        // A commit fails only if another manifest has come first, which may have made an old batch needed again.
        loop {
            cancel.check()?;
            let expired = self.unneeded(replays, cutoff);
            if expired.is_empty() {
                break;
            }
            if self.commit(&self.draft_erasure(Erasure { expired, ..Erasure::default() }, now)).await? {
                break;
            }
        }
        let batches = self.manifests().iter().filter(|manifest| self.is_expired(manifest.batch));
        let paths: HashSet<&String> = batches.flat_map(|batch| batch.files.iter().map(|file| &file.path)).collect();
        let mut sizes = Vec::new();
        for (path, meta) in self.folder.tree(None).await? {
            if paths.contains(&path) {
                cancel.check()?;
                self.folder.file(&path)?.remove().await?;
                sizes.push(meta.size);
            }
        }
        Ok(sizes)
    }

    fn unneeded(&self, replays: bool, cutoff: DateTime<Utc>) -> Vec<u64> {
        let mut needed: HashSet<u64> = self.active(replays).iter().map(|(batch, _)| batch.batch).collect();
        match self.load {
            // The next run compares the source with the last extract, even if that is discarded.
            Load::Full => needed.extend(self.batches().last().filter(|last| is_of_feed(last)).map(|last| last.batch)),
            Load::Files { .. } => {}
            // Without the files of a discarded batch, its rows would land again.
            Load::Watermark(_) | Load::Changes | Load::State => return Vec::new(),
        }
        let old = self.batches().filter(|batch| batch.loaded_at < cutoff).map(|batch| batch.batch);
        old.filter(|batch| !needed.contains(batch) && !self.is_expired(*batch)).collect()
    }
}

fn is_of_feed(batch: &Manifest) -> bool {
    batch.files.iter().any(|file| file.rows.is_some())
}
