//! A filter of fixed size over the new keys, with which most stored rows need not be read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use elt_io::base::Result;
use elt_io::lake::table::{Bounds, DataFile, DataFiles, RowRanges};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::exec::operators::hashes;

/// With 100,000 new keys, about one other key in ten million is a false positive.
const WORD_BITS: u32 = 20;
const BITS_PER_KEY: u32 = 7;
/// A run holds the summaries of all its tasks in memory. Beyond this size, a summary says only that every key may be
/// new.
const MAX_SUMMARY_WORDS: usize = 1 << 18;
/// More new keys than this are unlikely to miss many row groups.
const MAX_KEPT_KEY_BYTES: usize = 8 << 20;

pub(crate) struct KeyFilter {
    /// A Bloom filter in which all bits of a key are in one word.
    words: Vec<u64>,
    /// A bit for each word that is not zero. Unlike the words, these fit in the processor's cache.
    used: Vec<u64>,
    /// For each file, the bounds of its key columns; `None` once a new key has fallen within them.
    unmatched_files: Vec<Option<Vec<(usize, Bounds)>>>,
    schema: SchemaRef,
    /// The new keys and their size, while they are few and all in this process.
    keys: Option<(Vec<RecordBatch>, usize)>,
}

/// The content of a `KeyFilter`, in a form that can be sent to another process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct KeySummary {
    words: BTreeMap<usize, u64>,
    lets_all_through: bool,
    files: BTreeSet<usize>,
}

impl KeySummary {
    pub(crate) fn absorb(&mut self, other: KeySummary) {
        other.words.into_iter().for_each(|(word, bits)| *self.words.entry(word).or_default() |= bits);
        self.lets_all_through |= other.lets_all_through;
        self.files.extend(other.files);
    }
}

impl KeyFilter {
    pub(crate) fn new<'a>(schema: SchemaRef, files: impl Iterator<Item = &'a DataFile>) -> KeyFilter {
        let key = schema.fields();
        let bounds =
            |file| Some((0..).zip(key).filter_map(|(index, field)| Some((index, Bounds::of(file, field)?))).collect());
        let unmatched_files = files.map(bounds).collect();
        let (words, used) = (vec![0; 1 << WORD_BITS], vec![0; (1 << WORD_BITS) / 64]);
        KeyFilter { words, used, unmatched_files, schema, keys: Some(Default::default()) }
    }

    /// `key` is the key's columns.
    pub(crate) fn insert(&mut self, key: &[ArrayRef]) -> Result<()> {
        let hashes = hashes(key)?;
        hashes.iter().map(bits).for_each(|(word, bits)| self.set(word, bits));
        for file in &mut self.unmatched_files {
            let Some(bounds) = file else { continue };
            let mut within = BooleanBuffer::new_set(hashes.len());
            for (index, bounds) in bounds {
                within = &within & &bounds.may_contain(&key[*index])?;
            }
            file.take_if(|_| within.count_set_bits() > 0);
        }
        if let Some((batches, bytes)) = &mut self.keys {
            *bytes += key.iter().map(|column| column.get_array_memory_size()).sum::<usize>();
            batches.push(RecordBatch::try_new(Arc::clone(&self.schema), key.to_vec())?);
        }
        self.keys.take_if(|(_, bytes)| *bytes > MAX_KEPT_KEY_BYTES);
        Ok(())
    }

    fn set(&mut self, word: usize, bits: u64) {
        self.words[word] |= bits;
        self.used[word / 64] |= 1 << (word % 64);
    }

    /// The row groups that may have one of the new keys.
    pub(super) async fn row_groups(&self, files: &DataFiles) -> Result<RowRanges> {
        match &self.keys {
            Some((keys, _)) => files.that_may_have(&self.schema, &|| stream::iter(keys.clone()).map(Ok).boxed()).await,
            None => files.all_row_groups().await,
        }
    }

    /// Whether the file with this index may have one of the new keys.
    pub(super) fn may_contain(&self, file: usize) -> bool {
        self.unmatched_files[file].is_none()
    }

    pub(super) fn may_be_new(&self, key: &[ArrayRef]) -> Result<BooleanBuffer> {
        let is_set = |(word, bits): (usize, u64)| {
            self.used[word / 64] >> (word % 64) & 1 == 1 && self.words[word] & bits == bits
        };
        let hashes = hashes(key)?;
        Ok(BooleanBuffer::collect_bool(hashes.len(), |row| is_set(bits(&hashes[row]))))
    }

    pub(crate) fn summary(&self) -> KeySummary {
        let words = self.words.iter().copied().enumerate().filter(|(_, bits)| *bits != 0);
        let lets_all_through = words.clone().count() > MAX_SUMMARY_WORDS;
        KeySummary {
            words: if lets_all_through { BTreeMap::new() } else { words.collect() },
            lets_all_through,
            files: (0..self.unmatched_files.len()).filter(|&file| self.may_contain(file)).collect(),
        }
    }

    pub(crate) fn absorb(&mut self, summary: &KeySummary) {
        self.keys = None;
        if summary.lets_all_through {
            self.words.fill(u64::MAX);
            self.used.fill(u64::MAX);
        }
        summary.words.iter().for_each(|(&word, &bits)| self.set(word, bits));
        summary.files.iter().for_each(|&file| self.unmatched_files[file] = None);
    }
}

fn bits(hash: &u64) -> (usize, u64) {
    // DataFusion's hash is fast, but its bits are not all evenly distributed.
    let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = mixed ^ mixed >> 32;
    (
        (mixed >> (64 - WORD_BITS)) as usize,
        (0..BITS_PER_KEY).fold(0, |bits, index| bits | 1 << (mixed >> (6 * index) & 63)),
    )
}
