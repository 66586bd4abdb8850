//! Works out a table's newest version from its last checkpoint and the entries after it.

use std::collections::HashMap;

use deltalake_core::kernel::{Metadata, Protocol};
use futures::{StreamExt, TryStreamExt, stream};

use super::entry::{FileAction, LogEntry};
use super::folder::{DeltaLog, entry_version};
use super::truncated::TruncatedEntry;
use crate::base::Result;
use crate::storage::{DamagedFiles, File};

const PARALLEL_READS: usize = 16;

const CHECKPOINT_REMEDY: &str = "the next `elt run` or `elt maintain` writes it again";

/// The table at the log's newest version.
pub(crate) struct Replayed {
    pub(crate) version: u64,
    /// The version of the checkpoint that the replay started from.
    pub(crate) checkpoint: Option<u64>,
    pub(crate) protocol: Protocol,
    pub(crate) metadata: Metadata,
    pub(crate) files: Vec<FileAction>,
    /// If an entry is truncated, `files` is incomplete.
    pub(crate) truncated: Option<TruncatedEntry>,
}

impl DeltaLog {
    /// Returns `None` if there is no table. Damaged checkpoints are skipped, and added to `skipped`.
    pub(crate) async fn replay(&self, skipped: &mut DamagedFiles) -> Result<Option<Replayed>> {
        let (start, newest) = self.starting_point(skipped).await?;
        let Some(version) = newest else { return Ok(None) };
        self.replay_from(start, version).await.map(Some)
    }

    /// The table at an earlier version. `None` if entries that it needs have been cleaned up.
    pub(crate) async fn replay_to(&self, version: u64) -> Result<Option<Replayed>> {
        let names = self.names(0).await?;
        let start = match self.checkpoints(&names)?.into_iter().find(|checkpoint| checkpoint.version <= version) {
            Some(checkpoint) => Some((checkpoint.version, checkpoint.read(None).await?)),
            None if self.is_whole().await? => None,
            None => return Ok(None),
        };
        self.replay_from(start, version).await.map(Some)
    }

    /// Whether it still has its first entry. An erasure empties the early entries, and keeps their names.
    pub(crate) async fn is_whole(&self) -> Result<bool> {
        Ok(self.entry(0).await?.is_some())
    }

    async fn replay_from(&self, start: Option<(u64, LogEntry)>, version: u64) -> Result<Replayed> {
        let checkpoint = start.as_ref().map(|(version, _)| *version);
        let read = |version: u64| async move {
            let file = self.entry_file(version)?;
            LogEntry::read(&file).await?.ok_or_else(|| file.missing())
        };
        let first = checkpoint.map_or(0, |version| version.saturating_add(1));
        let later: Vec<LogEntry> =
            stream::iter(first..=version).map(read).buffered(PARALLEL_READS).try_collect().await?;
        let truncated = self.find_truncated_entry(start.as_ref().map(|(_, entry)| entry), first, &later).await?;
        let (mut protocol, mut metadata, mut files) = (None, None, HashMap::<String, FileAction>::new());
        for entry in start.map(|(_, entry)| entry).into_iter().chain(later) {
            (protocol, metadata) = (entry.protocol.or(protocol), entry.metadata.or(metadata));
            entry.removed.iter().for_each(|file| drop(files.remove(&file.path)));
            files.extend(entry.added.into_iter().map(|file| (file.path.clone(), file)));
        }
        let Some((protocol, metadata)) = protocol.zip(metadata) else {
            return Err(self.entry_file(0)?.damaged("it does not describe the table"));
        };
        Ok(Replayed { version, checkpoint, protocol, metadata, files: files.into_values().collect(), truncated })
    }

    /// The entry that makes a replay fail: the one that is truncated at the end of a line, or else the first missing
    /// one.
    pub(crate) async fn first_incomplete_entry(&self) -> Result<File> {
        if let Ok(Some(Replayed { truncated: Some(truncated), .. })) = self.replay(&mut DamagedFiles::default()).await {
            return self.entry_file(truncated.version);
        }
        let (start, _) = self.starting_point(&mut DamagedFiles::default()).await?;
        let mut version = start.map_or(0, |(version, _)| version.saturating_add(1));
        while self.entry_file(version)?.exists().await? {
            version += 1;
        }
        self.entry_file(version)
    }

    /// Returns the newest intact checkpoint, and the newest version for which the log has any file.
    async fn starting_point(&self, skipped: &mut DamagedFiles) -> Result<(Option<(u64, LogEntry)>, Option<u64>)> {
        let (hint_file, hint) = (self.hint_file()?, self.hint().await);
        let hint = skipped.note(&hint_file, hint, CHECKPOINT_REMEDY)?.flatten();
        let (mut from, mut tried_from) = (hint.as_ref().map_or(0, |hint| hint.version), u64::MAX);
        loop {
            let names = self.names(from).await?;
            let mut checkpoints = self.checkpoints(&names)?;
            let versions = names.iter().filter_map(|name| entry_version(name));
            let newest = versions.chain(checkpoints.first().map(|newest| newest.version)).max();
            if hint.is_some()
                && tried_from == u64::MAX
                && checkpoints.iter().all(|checkpoint| checkpoint.version != from)
            {
                skipped.add(
                    &hint_file,
                    hint_file.damaged("the checkpoint that it names is missing"),
                    CHECKPOINT_REMEDY,
                );
            }
            checkpoints.retain(|checkpoint| checkpoint.version < tried_from);
            for checkpoint in &checkpoints {
                match checkpoint.read(hint.as_ref()).await {
                    Ok(entry) => return Ok((Some((checkpoint.version, entry)), newest)),
                    Err(error) if error.is_damage() => {
                        checkpoint.parts.iter().for_each(|part| skipped.add(part, error.clone(), CHECKPOINT_REMEDY));
                    }
                    Err(error) => return Err(error),
                }
            }
            if from == 0 {
                return Ok((None, newest));
            }
            (from, tried_from) = (0, from);
        }
    }
}
