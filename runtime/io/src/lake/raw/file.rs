//! What a manifest records about one landed file.

use serde::{Deserialize, Serialize};

use super::mark::WatermarkSummary;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LandedFile {
    /// The file's name, relative to the source's location. Data from a database or an API has no such name, and is
    /// identified by `path`.
    pub name: String,
    /// Relative to the stream's folder.
    pub path: String,
    pub size: u64,
    pub blake3: String,
    /// The source's version of the file when it was read.
    pub version: String,
    /// The number of records, for a database or an API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// The values of the watermark column. For `load changes`, those of the key's first column if it is an integer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marks: Option<WatermarkSummary>,
    /// The records that readers skip because raw already had them, as half-open ranges of indices from 0. They exist
    /// because an API's reply is landed unchanged. The empty records in the place of erased ones are listed here too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<(u64, u64)>,
    /// The last batch that replaced some of this file's records. Those records are then included in `repeats`.
    #[serde(skip)]
    pub replaced_by: Option<u64>,
    /// The value of `for_each` that the file was requested for. For a file of an external Delta table, its partition
    /// values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub each: Option<String>,
    /// Set if records have been erased from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Original>,
}

/// A file as the source had it, by which it is recognised there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Original {
    pub size: u64,
    pub blake3: String,
}

impl LandedFile {
    pub(crate) fn source_size(&self) -> u64 {
        self.original.as_ref().map_or(self.size, |original| original.size)
    }

    pub(crate) fn source_hash(&self) -> &String {
        self.original.as_ref().map_or(&self.blake3, |original| &original.blake3)
    }

    /// Makes readers skip these records too.
    pub fn skip_records(&mut self, records: impl IntoIterator<Item = u64>) {
        self.repeats.extend(records.into_iter().map(|record| (record, record + 1)));
        self.repeats = merge_ranges(std::mem::take(&mut self.repeats));
    }

    pub(crate) fn is_repeat(&self, record: u64) -> bool {
        let run = self.repeats.get(self.repeats.partition_point(|&(_, end)| end <= record));
        run.is_some_and(|&(start, _)| start <= record)
    }
}

/// Sorts the ranges, and merges those that touch or overlap.
pub(super) fn merge_ranges(mut ranges: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    ranges.sort_unstable();
    ranges.dedup_by(|next, range| {
        let touches = next.0 <= range.1;
        if touches {
            range.1 = range.1.max(next.1);
        }
        touches
    });
    ranges
}
