//! Finds a table's earlier versions.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use super::open::Table;
use super::position::InputPosition;
use super::properties::{STATE_PROPERTY, property};
use super::snapshot::Snapshot;
use super::state::TableState;
use crate::base::{Cause, Result, instant};

const PARALLEL_READS: usize = 16;

#[derive(Debug, thiserror::Error)]
enum VersionError {
    #[error("`{table}` has not been built, so it has no earlier version")]
    NotBuilt { table: String },
    #[error("`{table}` has no version that old; its oldest is from {}", instant(*oldest))]
    TooEarly { table: String, oldest: i64 },
    #[error(
        "the version that `{table}` had then has been removed; choose a later time, and keep versions longer with \
        `elt maintain --retain`"
    )]
    Removed { table: String },
}

impl Cause for VersionError {}

/// The times are in microseconds.
#[derive(Clone, Copy)]
struct VersionTimes {
    version: u64,
    committed: i64,
    /// The time that was given to the run which wrote it.
    given: Option<i64>,
    /// False for a commit that is not a run's result, such as another writer's.
    has_state: bool,
}

impl Table {
    /// The newest version that was committed at or before `time`, in microseconds.
    pub async fn version_at(&self, time: i64) -> Result<Snapshot> {
        let current = self.current.as_ref().ok_or_else(|| VersionError::NotBuilt { table: self.name.clone() })?;
        let version = self.find_version(current.version, time).await?;
        Ok(self.stored_version(version).await?.ok_or_else(|| VersionError::Removed { table: self.name.clone() })?)
    }

    /// Makes this handle show the version that a reader has seen. Returns false if that is no longer stored.
    pub async fn go_back_to(&mut self, position: &InputPosition) -> Result<bool> {
        let (InputPosition::Table { version, .. }, Some(current)) = (position, &self.current) else { return Ok(false) };
        let earlier = if *version < current.version { self.stored_version(*version).await? } else { None };
        let Some(earlier) = earlier.filter(|earlier| earlier.position() == *position) else { return Ok(false) };
        self.current = Some(earlier);
        Ok(true)
    }

    /// The state of each of the last runs that the log still has, newest first, with the run's time in microseconds.
    /// If the state lacks that, it is the time of the commit.
    pub async fn runs(&self, limit: usize) -> Result<Vec<(TableState, i64)>> {
        let (mut runs, mut hash) = (Vec::<(TableState, i64)>::new(), String::new());
        for version in (0..self.current.as_ref().map_or(0, |current| current.version + 1)).rev() {
            let Some(entry) = self.log.entry(version).await? else { break };
            let Some(metadata) = entry.metadata.as_ref().filter(|_| entry.is_ours()) else { continue };
            // A compaction repeats the state of the run before it.
            if hash == property(metadata, STATE_PROPERTY) {
                runs.pop();
            } else if runs.len() == limit {
                break;
            }
            let Some(state) = self.state_in(metadata).await? else { continue };
            let committed = entry.timestamp().map(|milliseconds| milliseconds.cast_signed().saturating_mul(1000));
            let time = state.history.as_ref().map(|history| history.time).or(state.given_time).or(committed);
            runs.push((state, time.unwrap_or_default()));
            hash = property(metadata, STATE_PROPERTY).to_owned();
        }
        Ok(runs)
    }

    /// Whether `runs` can go back to the table's first.
    pub async fn has_all_runs(&self) -> Result<bool> {
        self.log.is_whole().await
    }

    /// `None` if the log or the folder has lost a part of it.
    async fn stored_version(&self, version: u64) -> Result<Option<Snapshot>> {
        let Some(replayed) = self.log.replay_to(version).await? else { return Ok(None) };
        let snapshot = Snapshot::new(replayed, &self.folder, &self.log, None).await?;
        let live: HashSet<&String> = self.live_files().iter().map(|file| &file.path).collect();
        for file in Vec::from_iter(snapshot.files.iter().filter(|file| !live.contains(&file.path))) {
            if !self.folder.file(&file.path)?.exists().await? {
                return Ok(None);
            }
        }
        Ok(Some(snapshot))
    }

    async fn find_version(&self, newest: u64, time: i64) -> Result<u64> {
        // Given times need not rise with the versions, so this cannot be a binary search.
        let mut entries =
            stream::iter((0..=newest).rev()).map(|version| self.times_of(version)).buffered(PARALLEL_READS);
        let (mut versions, mut is_cut_short) = (Vec::new(), false);
        while let Some(entry) = entries.try_next().await? {
            let Some(own) = entry else {
                is_cut_short = true;
                break;
            };
            versions.push(own);
            if own.has_state && own.given.is_none() && own.committed <= time {
                break;
            }
        }
        let (mut found, mut oldest, mut latest) = (None, i64::MAX, i64::MIN);
        for own in versions.iter().rev() {
            // A run with a time in the past must not hide the versions that the table has had since then.
            let counts_from = own.given.filter(|&given| given >= latest).unwrap_or(own.committed);
            if own.has_state {
                latest = latest.max(counts_from);
            }
            if counts_from <= time {
                found = Some(own.version);
            }
            oldest = oldest.min(counts_from);
        }
        match found {
            Some(version) => Ok(version),
            None if is_cut_short => Err(VersionError::Removed { table: self.name.clone() }.into()),
            None => Err(VersionError::TooEarly { table: self.name.clone(), oldest }.into()),
        }
    }

    /// `None` if the log has lost the version.
    async fn times_of(&self, version: u64) -> Result<Option<VersionTimes>> {
        let Some(entry) = self.log.entry(version).await? else { return Ok(None) };
        let state = match entry.metadata.as_ref().filter(|_| entry.is_ours()) {
            Some(metadata) => self.state_in(metadata).await?,
            None => None,
        };
        let (has_state, given) = (state.is_some(), state.and_then(|state| state.given_time));
        let committed = entry.timestamp().map(|milliseconds| milliseconds.cast_signed().saturating_mul(1000));
        Ok(committed.or(given).map(|committed| VersionTimes { version, committed, given, has_state }))
    }
}
