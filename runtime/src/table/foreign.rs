//! Tells whether another writer has changed a table's rows since our last commit. Compaction changes none.

use super::log::DeltaLog;
use super::{DataFile, FILES_PROPERTY, Snapshot};
use crate::error::Result;
use crate::store::OnDamage;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Provenance {
    /// The rows are those that we left. The entries from this version on show that.
    Ours { since: u64 },
    /// Another writer changed them in this version.
    Changed { version: u64 },
    /// Other files hold as many rows as we left, and the entries that would say why have been cleaned up.
    Unknown,
}

/// The value of `elt.files`: the number of rows, and a hash of the files' paths that does not depend on their order.
pub(super) fn describe(files: &[DataFile]) -> String {
    format!("{}-{:016x}", rows(files), paths_hash(files))
}

fn parse(description: &str) -> Option<(u64, u64)> {
    let (rows, hash) = description.split_once('-')?;
    Some((rows.parse().ok()?, u64::from_str_radix(hash, 16).ok()?))
}

fn rows(files: &[DataFile]) -> u64 {
    files.iter().fold(0, |rows, file| rows.saturating_add(file.rows))
}

fn paths_hash(files: &[DataFile]) -> u64 {
    files.iter().fold(0, |hash, file| hash ^ path_hash(&file.path))
}

fn path_hash(path: &str) -> u64 {
    blake3::hash(path.as_bytes()).as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}

/// Undoes other writers' entries, newest first, until the files are those that we left.
pub(super) async fn provenance(log: &DeltaLog, snapshot: &Snapshot) -> Result<Provenance> {
    // The first release did not record its files.
    let recorded = parse(snapshot.property(FILES_PROPERTY));
    let (mut hash, mut provenance) = (paths_hash(&snapshot.files), Provenance::Unknown);
    for version in (0..=snapshot.version).rev() {
        if recorded.is_some_and(|(_, recorded)| recorded == hash) {
            provenance = Provenance::Ours { since: version };
            break;
        }
        // An entry that is damaged here lies before a checkpoint, so the table itself is whole.
        let Some(entry) = log.entry(version).await.unless_damaged()?.flatten() else {
            provenance = if recorded.is_some() { Provenance::Unknown } else { Provenance::Ours { since: version } };
            break;
        };
        if entry.is_ours() || recorded.is_none() && entry.metadata.is_some() {
            provenance = Provenance::Ours { since: version };
            break;
        } else if entry.changes_rows() {
            return Ok(Provenance::Changed { version });
        }
        hash = entry.added.iter().chain(&entry.removed).fold(hash, |hash, file| hash ^ path_hash(&file.decoded_path()));
    }
    // A compaction whose entry was cut short also says that it changes no row.
    Ok(match provenance {
        _ if recorded.is_none_or(|(recorded, _)| recorded == rows(&snapshot.files)) => provenance,
        Provenance::Ours { since } => Provenance::Changed { version: snapshot.version.min(since.saturating_add(1)) },
        _ => Provenance::Changed { version: snapshot.version },
    })
}
