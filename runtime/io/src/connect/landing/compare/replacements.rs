//! The landed records that a reload replaces with new ones.

use std::collections::BTreeMap;

use arrow::array::BooleanBufferBuilder;

use super::comparison::ComparedFile;
use crate::lake::raw::ReplacedRecords;

/// Packs the location of a landed record: the index of its file among the compared files, and its index in that file.
pub(super) fn location(file: usize, index: u64) -> u128 {
    (file as u128) << 64 | u128::from(index)
}

/// A set of locations. For each file, it has one bit per record.
#[derive(Default)]
pub(super) struct Replacements(BTreeMap<usize, BooleanBufferBuilder>);

impl Replacements {
    pub(super) fn insert(&mut self, location: u128) {
        let (bits, index) = (self.0.entry((location >> 64) as usize), location as u64 as usize);
        let bits = bits.or_insert_with(|| BooleanBufferBuilder::new(0));
        bits.append_n((index + 1).saturating_sub(bits.len()), false);
        bits.set_bit(index, true);
    }

    pub(super) fn contains(&self, location: u128) -> bool {
        let (bits, index) = (self.0.get(&((location >> 64) as usize)), location as u64 as usize);
        bits.is_some_and(|bits| index < bits.len() && bits.get_bit(index))
    }

    /// Converts them to the form that a manifest stores. `files` are the landed files that were compared.
    pub(super) fn into_ranges(self, files: &[ComparedFile]) -> Vec<ReplacedRecords> {
        let describe = |(number, mut bits): (usize, BooleanBufferBuilder)| ReplacedRecords {
            batch: files[number].batch,
            path: files[number].file.name.clone(),
            records: bits.finish().set_slices().map(|(start, end)| (start as u64, end as u64)).collect(),
        };
        self.0.into_iter().map(describe).collect()
    }
}
