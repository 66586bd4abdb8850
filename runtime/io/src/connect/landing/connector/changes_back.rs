//! A row may go back to values that it has had before. Without a cursor, its record then equals a landed one, and only
//! the order of the records of its key tells it from a repeat.

use std::collections::HashMap;

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use blake3::Hash;
use elt_plan::Column;
use futures::TryStreamExt;

use crate::base::Result;
use crate::connect::database::Cell;
use crate::connect::landing::compare::RecordComparison;
use crate::connect::landing::writer::WrittenFiles;
use crate::lake::raw::LandedFile;
use crate::storage::Folder;

/// The records of one key. The hashes are those of their values.
#[derive(Default)]
struct Versions {
    sent: usize,
    /// The first sent records, as long as raw has their equals.
    repeats: Vec<Hash>,
    newest_landed: Option<Hash>,
}

impl Versions {
    /// True repeats end with the newest landed record, unless the connector has failed before it got there.
    fn true_repeats(&self, is_complete: bool) -> usize {
        let last = self.repeats.iter().rposition(|values| Some(*values) == self.newest_landed);
        last.map_or(if is_complete { 0 } else { self.repeats.len() }, |index| index + 1)
    }
}

/// Also sets the bits of the records that have an equal in raw, but are changes.
pub(super) async fn with_changes_back(
    comparison: &RecordComparison<'_>,
    new: &WrittenFiles,
    missing: BooleanBuffer,
    is_complete: bool,
) -> Result<BooleanBuffer> {
    let new_files = Vec::from_iter(&new.files);
    let (mut keys, mut bits) = (HashMap::<Hash, Versions>::new(), missing.iter());
    each_record(comparison, &new.folder, &new_files, &mut |rows, row| {
        if bits.next() == Some(false) {
            keys.entry(hash(comparison.key, rows, row)).or_default();
        }
    })
    .await?;
    let mut bits = missing.iter();
    each_record(comparison, &new.folder, &new_files, &mut |rows, row| {
        let is_repeat = bits.next() == Some(false);
        if let Some(versions) = keys.get_mut(&hash(comparison.key, rows, row)) {
            if is_repeat && versions.repeats.len() == versions.sent {
                versions.repeats.push(hash(comparison.declared, rows, row));
            }
            versions.sent += 1;
        }
    })
    .await?;
    // The only record of a key has been compared with the newest landed one already.
    keys.retain(|_, versions| versions.sent > 1);
    if keys.is_empty() {
        return Ok(missing);
    }

    let landed = Vec::from_iter(comparison.landed.iter().map(|landed| landed.file));
    each_record(comparison, comparison.folder, &landed, &mut |rows, row| {
        if let Some(versions) = keys.get_mut(&hash(comparison.key, rows, row)) {
            versions.newest_landed = Some(hash(comparison.declared, rows, row));
        }
    })
    .await?;
    let mut to_skip: HashMap<Hash, usize> =
        keys.iter().map(|(key, own)| (*key, own.true_repeats(is_complete))).collect();
    let (mut result, mut bits) = (BooleanBufferBuilder::new(missing.len()), missing.iter());
    each_record(comparison, &new.folder, &new_files, &mut |rows, row| {
        let mut is_missing = bits.next() == Some(true);
        if let Some(count) = to_skip.get_mut(&hash(comparison.key, rows, row)) {
            is_missing = *count == 0;
            *count = count.saturating_sub(1);
        }
        result.append(is_missing);
    })
    .await?;
    Ok(result.finish())
}

async fn each_record(
    comparison: &RecordComparison<'_>,
    folder: &Folder,
    files: &[&LandedFile],
    take: &mut (dyn FnMut(&RecordBatch, usize) + Send),
) -> Result<()> {
    for file in files {
        let mut batches = comparison.cancel.stream(comparison.reader.read(folder, file).await?);
        while let Some(rows) = batches.try_next().await? {
            for row in 0..rows.num_rows() {
                take(&rows, row);
            }
        }
    }
    Ok(())
}

fn hash(columns: &[Column], rows: &RecordBatch, row: usize) -> Hash {
    let arrays = columns.iter().filter_map(|column| rows.column_by_name(&column.name));
    let texts = Vec::from_iter(arrays.map(|array| Cell::at(array, row).text().map(|text| text.to_string())));
    blake3::hash(format!("{texts:?}").as_bytes())
}
