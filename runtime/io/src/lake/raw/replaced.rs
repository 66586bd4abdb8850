//! Hides the records that `elt reload` has landed again with a new column, so that only their new copies are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};

use super::file::merge_ranges;
use super::manifest::{Manifest, ReplacedRecords};

/// Applies the last of `manifests` to `batches`, which are the manifests as readers see them.
pub(crate) fn update(
    batches: &mut [Arc<Manifest>],
    manifests: &[Arc<Manifest>],
    discarded: &BTreeMap<u64, DateTime<Utc>>,
) {
    let Some(last) = manifests.last() else { return };
    if !discarded.contains_key(&last.batch) {
        return apply_replacements(batches, last);
    } else if batch_mut(batches, last.batch).is_none_or(|batch| replaced_by(batch).is_empty()) {
        return;
    }
    // A batch that replaced records has been discarded, so apply all replacements again from the start. Its own no
    // longer apply, unless a later batch has replaced its records too.
    let (mut effective, landed) =
        (Vec::<&Manifest>::new(), manifests.iter().filter(|manifest| manifest.reach.is_some()));
    for manifest in landed.rev() {
        if let Some(batch) = batch_mut(batches, manifest.batch) {
            *batch = Arc::clone(manifest);
        }
        let is_replaced =
            || effective.iter().flat_map(|later| replaced_by(later)).any(|old| old.batch == manifest.batch);
        if !discarded.contains_key(&manifest.batch) || is_replaced() {
            effective.push(manifest);
        }
    }
    effective.into_iter().rev().for_each(|manifest| apply_replacements(batches, manifest));
}

fn replaced_by(manifest: &Manifest) -> &[ReplacedRecords] {
    manifest.reach.as_ref().map_or(&[], |reach| &reach.replaces)
}

fn batch_mut(batches: &mut [Arc<Manifest>], number: u64) -> Option<&mut Arc<Manifest>> {
    batches.get_mut(usize::try_from(number).ok()?.checked_sub(1)?)
}

/// Marks the records that `later` replaces as repeats. A file with no other record is left out, so it is never opened
/// and need not have the new column.
fn apply_replacements(batches: &mut [Arc<Manifest>], later: &Manifest) {
    for group in replaced_by(later).chunk_by(|one, next| one.batch == next.batch) {
        let Some(batch) = batch_mut(batches, group[0].batch) else { continue };
        let ranges: BTreeMap<&str, _> =
            group.iter().map(|replaced| (replaced.path.as_str(), &replaced.records)).collect();
        let mut files = batch.files.to_vec();
        files.retain_mut(|file| {
            let Some(records) = ranges.get(file.name.as_str()) else { return true };
            file.repeats = merge_ranges([file.repeats.as_slice(), records.as_slice()].concat());
            file.replaced_by = Some(later.batch);
            file.repeats != [(0, file.rows.unwrap_or(0))]
        });
        Arc::make_mut(batch).files = files.into();
    }
}
