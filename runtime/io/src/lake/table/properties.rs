//! The Delta table properties that we set. Unlike a commit's metadata, properties survive checkpoints.

use deltalake_core::kernel::Metadata;
use elt_plan::fingerprint;

/// The hash of the table's state, which is also the name of the state's file.
pub(super) const STATE_PROPERTY: &str = "elt.state";

/// A value that changes in every commit that changes rows. Compaction does not change it.
pub(super) const ROWS_PROPERTY: &str = "elt.rows";

/// The number of rows and a hash of the files' paths, as of our last commit.
pub(super) const FILES_PROPERTY: &str = "elt.files";

/// A copy of the state, in a table that keeps history. A rebuild could not restore such a table's state.
pub(super) const HISTORY_PROPERTY: &str = "elt.past";

/// A value that changes whenever `elt erase` removes the files that the table does not list.
pub(super) const PURGE_PROPERTY: &str = "elt.purged";

/// Returns an empty text if the table does not have the property.
pub(super) fn property<'a>(metadata: &'a Metadata, name: &str) -> &'a str {
    metadata.configuration().get(name).map_or("", String::as_str)
}

/// The copy of the state, if it is current. The first release does not update the copy when it commits.
pub(super) fn state_copy(metadata: &Metadata) -> Option<serde_json::Value> {
    let copy = serde_json::from_str::<serde_json::Value>(property(metadata, HISTORY_PROPERTY)).ok();
    copy.filter(|copy| fingerprint(copy) == property(metadata, STATE_PROPERTY))
}
