//! Decides how long to wait before a file is read.
//!
//! A file's version is its size and its time in whole seconds. If it were read within the second of its last write, a
//! second write could change it and keep the version. And nothing in SFTP tells that an upload is still under way.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chrono::Utc;
use object_store::ObjectMeta;
use object_store::path::Path;

/// This long after a version was first seen, the server's clock is in a later second, however wrong that clock is.
const NEXT_SECOND: Duration = Duration::from_millis(1_100);

/// A server that reports its local time as UTC is wrong by less than this.
const MAX_CLOCK_ERROR: Duration = Duration::from_secs(24 * 3_600);

struct Observation {
    version: Option<String>,
    since: Instant,
    /// Whether the file had another version earlier in this run.
    has_changed: bool,
}

/// The versions of the recent files that this run has seen.
pub(super) struct RecentFiles {
    /// How long a file must be unchanged.
    settle: Duration,
    seen: Mutex<HashMap<Path, Observation>>,
}

impl RecentFiles {
    pub(super) fn new(settle: Duration) -> RecentFiles {
        RecentFiles { settle, seen: Mutex::default() }
    }

    pub(super) fn observe(&self, file: &ObjectMeta) {
        let mut seen = self.lock();
        let has_changed = match seen.get(&file.location) {
            Some(earlier) if earlier.version == file.e_tag => return,
            None if age(file) > self.settle + MAX_CLOCK_ERROR => return,
            earlier => earlier.is_some(),
        };
        let observation = Observation { version: file.e_tag.clone(), since: Instant::now(), has_changed };
        seen.insert(file.location.clone(), observation);
    }

    /// How much longer the file must keep this version.
    pub(super) fn remaining(&self, file: &ObjectMeta) -> Duration {
        // This run stores no version of a file that it has not listed, such as one of a Delta table.
        if !self.lock().contains_key(&file.location) && age(file) >= self.settle {
            return Duration::ZERO;
        }
        self.observe(file);
        self.lock().get(&file.location).map_or(Duration::ZERO, |seen| {
            let watched = seen.since.elapsed();
            let unchanged = if seen.has_changed { watched } else { watched.max(age(file)) };
            self.settle.saturating_sub(unchanged).max(NEXT_SECOND.saturating_sub(watched))
        })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Path, Observation>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The least time since the last write, if the server's clock is right.
fn age(file: &ObjectMeta) -> Duration {
    (Utc::now() - file.last_modified).to_std().unwrap_or_default().saturating_sub(Duration::from_secs(1))
}
