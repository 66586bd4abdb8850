//! Removes the files that no recent version of a table needs.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, TimeDelta, Utc};
use deltalake_core::DeltaTable;
use deltalake_core::checkpoints::cleanup_expired_logs_for;
use deltalake_core::kernel::Metadata;

use super::errors::OLD_ENTRY_REMEDY;
use super::newest::NEWEST_PATH;
use super::open::Table;
use super::properties::{STATE_PROPERTY, property};
use super::provenance::Provenance;
use super::staged::{STAGED, StagedSlice};
use super::state::{KEPT, state_path};
use crate::base::{Cancellation, Context, Result};
use crate::storage::OnDamage;

/// A file that no commit refers to is kept for this long, since a run may be about to commit it.
pub const ORPHAN_GRACE_PERIOD: TimeDelta = TimeDelta::days(7);

/// The same as in other Delta writers.
const LOG_RETENTION: TimeDelta = TimeDelta::days(30);

#[derive(Default)]
struct ReferencedPaths {
    /// Used by a version within the retention period.
    needed: HashSet<String>,
    /// Used by an older version.
    expired: HashSet<String>,
}

impl Table {
    /// Keeps every version that was current at some time within `retention`. Returns the size of each removed file.
    pub async fn vacuum(
        &mut self,
        retention: TimeDelta,
        now: DateTime<Utc>,
        cancel: &Cancellation,
    ) -> Result<Vec<u64>> {
        // List the files before reading the log. Otherwise a file that is committed in between would look unused.
        let listed = self.folder.tree(None).await?;
        self.refresh().await?;
        // If another writer has changed rows, a restore needs the files that it removed.
        self.check_rows_are_ours()?;
        // After this, the current Iceberg snapshot has only files that the log shows to be needed.
        self.update_iceberg().await?;
        let Some(current) = &self.current else { return Ok(Vec::new()) };
        let (mut referenced, mut replaced_at) = (ReferencedPaths::default(), DateTime::<Utc>::MAX_UTC);
        referenced.needed.extend(current.files.iter().map(|file| file.path.clone()).chain([NEWEST_PATH.to_owned()]));
        self.add_state_paths(&current.metadata, &mut referenced.needed).await?;
        let staging = format!("{STAGED}/{}/", current.property(STATE_PROPERTY));
        for (path, _) in listed.iter().filter(|(path, _)| path.starts_with(&staging)) {
            let staged = StagedSlice::read(&self.folder.file(path)?).await?;
            referenced.needed.extend(staged.into_iter().flatten().map(|file| file.path).chain([path.clone()]));
        }
        let times: HashMap<&str, _> = listed.iter().map(|(path, meta)| (path.as_str(), meta.last_modified)).collect();
        // The oldest version that keeps all its files.
        let mut oldest_kept = 0;
        for version in (0..=current.version).rev() {
            cancel.check()?;
            let Some(entry) = self.log.entry(version).await.advise(OLD_ENTRY_REMEDY)? else {
                // The oldest version's state may be named only in its checkpoint.
                let mut oldest = DeltaTable::new(self.log.store.clone());
                if let Err(error) = oldest.load_version(version + 1).await.context("cannot read the oldest version") {
                    // A version that can never be read again needs no files, but one that a retry may read does.
                    if error.is_transient() {
                        return Err(error);
                    }
                    tracing::debug!(table = self.name, version = version + 1, "could not read the oldest version");
                } else if let Some(metadata) = oldest.state.map(|state| state.metadata().clone()) {
                    self.add_state_paths(&metadata, referenced.set_for(replaced_at > now - retention)).await?;
                }
                oldest_kept = oldest_kept.max(version + 1);
                break;
            };
            let time =
                times.get(&*format!("_delta_log/{version:020}.json")).copied().unwrap_or(DateTime::<Utc>::MAX_UTC);
            if time <= now - retention {
                oldest_kept = oldest_kept.max(version);
            }
            referenced.set_for(time > now - retention).extend(entry.removed.iter().map(|file| file.decoded_path()));
            // A change file has deleted rows, so it expires together with the files that the commit removed.
            if let Some(record) = self.record_of(&entry).await? {
                referenced.set_for(time > now - retention).extend(record.change_files().map(|file| file.path.clone()));
            }
            if let Some(metadata) = &entry.metadata {
                self.add_state_paths(metadata, referenced.set_for(replaced_at > now - retention)).await?;
                replaced_at = time;
            }
        }

        let orphaned_before = now - retention.max(ORPHAN_GRACE_PERIOD);
        let mut sizes = self.folder.remove_drafts(orphaned_before.into());
        if let Some(iceberg) = &self.iceberg {
            let expiry = iceberg.expire(now - retention, oldest_kept, cancel).await?;
            sizes.extend(expiry.removed);
            referenced.needed.extend(expiry.needed_data);
        }
        // On a disk that ignores case, the partitions `North` and `north` share a folder, which is listed under one name.
        let needed: HashSet<String> = referenced.needed.iter().map(|path| path.to_lowercase()).collect();
        for (path, meta) in listed.iter().filter(|(path, _)| is_ours(path) && !needed.contains(&path.to_lowercase())) {
            if referenced.expired.contains(path) || meta.last_modified < orphaned_before {
                cancel.check()?;
                self.folder.file(path)?.remove().await?;
                sizes.push(meta.size);
            }
        }
        tracing::info!(
            table = self.name,
            files = sizes.len(),
            bytes = sizes.iter().sum::<u64>(),
            "removed unused files"
        );
        // A table that keeps history cannot be rebuilt. So it keeps all its log entries, from which a damaged
        // checkpoint can be written again.
        let (Provenance::Ours { since }, false) = (current.provenance, self.keeps_history()) else { return Ok(sizes) };
        let cutoff = (now - retention.max(LOG_RETENTION)).timestamp_millis();
        let cleaned = cleanup_expired_logs_for(since, self.log.store.as_ref(), cutoff, None).await;
        cleaned.map(|_| sizes).context(format_args!("cannot shorten the log of {}", self.folder))
    }

    /// Adds the state file that `metadata` names, and the files that the state refers to.
    pub(super) async fn add_state_paths(&self, metadata: &Metadata, paths: &mut HashSet<String>) -> Result<()> {
        if paths.insert(state_path(property(metadata, STATE_PROPERTY)))
            && let Some(state) = self.state_in(metadata).await?
        {
            paths.extend(state.kept.iter().map(|file| format!("{KEPT}/{}", file.path)));
            paths.extend(state.totals_files().map(|file| file.path.clone()));
            paths.extend(state.slices.map(|slices| slices.digests));
        }
        Ok(())
    }
}

impl ReferencedPaths {
    fn set_for(&mut self, is_recent: bool) -> &mut HashSet<String> {
        if is_recent { &mut self.needed } else { &mut self.expired }
    }
}

/// Any other file that somebody has put in the table's folder is never removed.
pub(super) fn is_ours(path: &str) -> bool {
    let is_data = path.ends_with(".parquet") && path.rsplit('/').skip(1).all(|folder| folder.contains('='));
    is_data || path.starts_with("_elt/")
}
