//! Numbers the distinct keys in the order in which they appear.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use elt_io::base::Result;

use super::keys::KeyEncoder;

/// The most words in a key, without the one for its nulls.
pub(super) const MAX_KEY_WORDS: usize = 15;
/// With this many, nearly every group is in the first slot that is tried for it.
const SLOTS_PER_GROUP: usize = 4;

pub(super) struct Groups {
    encoder: KeyEncoder,
    /// The number of words in a key. Each is one that `assign` has a loop for.
    stride: usize,
    /// The words of each group's key.
    keys: Vec<u64>,
    /// A hash table with linear probing, which is at most half full, and usually far less. A slot holds 0 if it is
    /// empty, and otherwise a group's number plus 1.
    slots: Vec<u32>,
    /// For each key column, the values of the groups that each record batch has added.
    values: Vec<Vec<ArrayRef>>,
    value_bytes: usize,
    /// The words of the last record batch.
    words: Vec<u64>,
    /// The numbers of some of its rows.
    rows: Vec<u32>,
}

/// Which rows with equal keys get the same group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Matching {
    All,
    /// Only neighbours in one record batch, which needs no hash table. It must be the same for all rows until the keys
    /// are taken.
    Neighbours,
}

impl Groups {
    pub(super) fn new(columns: usize, words: usize) -> Groups {
        Groups {
            encoder: KeyEncoder::default(),
            stride: if words <= 4 { words } else { words.next_power_of_two() },
            keys: Vec::new(),
            slots: Vec::new(),
            values: vec![Vec::new(); columns],
            value_bytes: 0,
            words: Vec::new(),
            rows: Vec::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.keys.len() / self.stride
    }

    pub(super) fn size(&self) -> usize {
        8 * (self.keys.capacity() + self.words.capacity()) + 4 * self.slots.len() + self.value_bytes + self.encoder.size
    }

    /// Sets `numbers` to the group of each row.
    pub(super) fn assign(&mut self, columns: &[ArrayRef], matching: Matching, numbers: &mut Vec<usize>) -> Result<()> {
        let rows = columns.first().map_or(0, |column| column.len());
        numbers.resize(rows, 0);
        self.words.clear();
        self.words.resize(rows * self.stride, 0);
        self.encoder.encode(columns, &mut self.words, self.stride);
        let first_rows = UInt32Array::from(match self.stride {
            1 => self.number_rows::<1>(matching, numbers),
            2 => self.number_rows::<2>(matching, numbers),
            3 => self.number_rows::<3>(matching, numbers),
            4 => self.number_rows::<4>(matching, numbers),
            8 => self.number_rows::<8>(matching, numbers),
            _ => self.number_rows::<{ MAX_KEY_WORDS + 1 }>(matching, numbers),
        });
        for (values, column) in self.values.iter_mut().zip(columns).filter(|_| !first_rows.is_empty()) {
            let added = take(column, &first_rows, None)?;
            self.value_bytes += added.get_array_memory_size();
            values.push(added);
        }
        Ok(())
    }

    /// How many rows of the last record batch have another key than the row before them.
    pub(super) fn runs(&self) -> usize {
        let keys = self.words.chunks_exact(self.stride);
        1 + keys.clone().zip(keys.skip(1)).filter(|(one, next)| one != next).count()
    }

    /// Returns the key columns of all groups, of which there must be some, and starts again with none.
    pub(super) fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        let empty = Groups::new(self.values.len(), self.stride);
        let values = std::mem::replace(self, empty).values;
        values.iter().map(|parts| Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)).collect()
    }

    /// Returns the first row of each new group.
    fn number_rows<const STRIDE: usize>(&mut self, matching: Matching, numbers: &mut [usize]) -> Vec<u32> {
        self.rows.resize(numbers.len(), 0);
        match matching {
            Matching::All => self.look_up::<STRIDE>(numbers),
            Matching::Neighbours => self.number_runs::<STRIDE>(numbers),
        }
    }

    fn number_runs<const STRIDE: usize>(&mut self, numbers: &mut [usize]) -> Vec<u32> {
        let (words, earlier) = (self.words.as_chunks::<STRIDE>().0, self.count());
        let (first_rows, mut runs) = (&mut self.rows[..], 0);
        for (row, number) in numbers.iter_mut().enumerate() {
            first_rows[runs] = row as u32;
            runs += usize::from((row == 0) | differ(&words[row], &words[row.saturating_sub(1)]));
            *number = earlier + runs - 1;
        }
        self.keys.resize((earlier + runs) * STRIDE, 0);
        first_rows[..runs].to_vec()
    }

    fn look_up<const STRIDE: usize>(&mut self, numbers: &mut [usize]) -> Vec<u32> {
        self.make_room::<STRIDE>(numbers.len());
        let (words, slots) = (self.words.as_chunks::<STRIDE>().0, &mut self.slots[..]);
        let (mask, known) = (slots.len() - 1, self.keys.as_chunks::<STRIDE>().0);
        // Most rows find their group in the first slot. This pass has no branch that depends on a key, so the processor
        // fetches the slots of many rows at once.
        let (others, mut count) = (&mut self.rows[..], 0);
        for ((row, key), number) in (0..).zip(words).zip(&mut *numbers) {
            let slot = slots[hash(key) & mask] as usize;
            *number = slot.saturating_sub(1);
            others[count] = row;
            count += usize::from((slot == 0) | known.get(*number).is_none_or(|own| differ(own, key)));
        }
        let mut first_rows = Vec::new();
        for &row in &others[..count] {
            let key = &words[row as usize];
            let mut slot = hash(key) & mask;
            numbers[row as usize] = loop {
                let known = self.keys.as_chunks::<STRIDE>().0;
                match (slots[slot] as usize).checked_sub(1) {
                    Some(group) if differ(&known[group], key) => slot = (slot + 1) & mask,
                    Some(group) => break group,
                    None => {
                        let group = known.len();
                        slots[slot] = group as u32 + 1;
                        self.keys.extend_from_slice(key);
                        first_rows.push(row);
                        break group;
                    }
                }
            };
        }
        first_rows
    }

    fn make_room<const STRIDE: usize>(&mut self, rows: usize) {
        let needed = (SLOTS_PER_GROUP * self.count() + 2 * rows).next_power_of_two();
        if needed <= self.slots.len() {
            return;
        }
        self.slots = vec![0; needed];
        for (number, key) in (1..).zip(self.keys.as_chunks::<STRIDE>().0) {
            let mut slot = hash(key) & (needed - 1);
            while self.slots[slot] != 0 {
                slot = (slot + 1) & (needed - 1);
            }
            self.slots[slot] = number;
        }
    }
}

#[inline]
fn differ<const STRIDE: usize>(one: &[u64; STRIDE], other: &[u64; STRIDE]) -> bool {
    one.iter().zip(other).fold(0, |bits, (one, other)| bits | (one ^ other)) != 0
}

#[inline]
fn hash<const STRIDE: usize>(key: &[u64; STRIDE]) -> usize {
    let mix = |hash: u64, word: &u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    // The top half of a last product depends on all bits, so keys that differ only in their high bits spread too.
    (key.iter().fold(0x243f_6a88_85a3_08d3, mix).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) as usize
}
