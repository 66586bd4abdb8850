//! Numbers the distinct keys in the order in which they appear.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::{concat, take};
use elt_io::base::Result;

use super::keys::KeyEncoder;

/// The most words in a key, without the one for its nulls.
pub(super) const MAX_KEY_WORDS: usize = 15;
const MIN_SLOTS: usize = 1 << 10;

pub(super) struct Groups {
    encoder: KeyEncoder,
    /// The number of words in a key. Each is one that `assign` has a loop for.
    stride: usize,
    /// The words of each group's key.
    keys: Vec<u64>,
    /// A hash table with linear probing, which is at most half full. A slot holds 0 if it is empty, and otherwise a
    /// group's number plus 1.
    slots: Vec<u32>,
    /// For each key column, the values of the groups that each record batch has added.
    values: Vec<Vec<ArrayRef>>,
    value_bytes: usize,
    /// The words of the last record batch.
    words: Vec<u64>,
}

impl Groups {
    pub(super) fn new(columns: usize, words: usize) -> Groups {
        Groups {
            encoder: KeyEncoder::default(),
            stride: if words <= 4 { words } else { words.next_power_of_two() },
            keys: Vec::new(),
            slots: vec![0; MIN_SLOTS],
            values: vec![Vec::new(); columns],
            value_bytes: 0,
            words: Vec::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.keys.len() / self.stride
    }

    pub(super) fn size(&self) -> usize {
        8 * (self.keys.capacity() + self.words.capacity()) + 4 * self.slots.len() + self.value_bytes + self.encoder.size
    }

    /// Sets `numbers` to the group of each row.
    pub(super) fn assign(&mut self, columns: &[ArrayRef], numbers: &mut Vec<usize>) -> Result<()> {
        let rows = columns.first().map_or(0, |column| column.len());
        numbers.resize(rows, 0);
        self.words.clear();
        self.words.resize(rows * self.stride, 0);
        self.encoder.encode(columns, &mut self.words, self.stride);
        let first_rows = UInt32Array::from(match self.stride {
            1 => self.look_up::<1>(numbers),
            2 => self.look_up::<2>(numbers),
            3 => self.look_up::<3>(numbers),
            4 => self.look_up::<4>(numbers),
            8 => self.look_up::<8>(numbers),
            _ => self.look_up::<{ MAX_KEY_WORDS + 1 }>(numbers),
        });
        for (values, column) in self.values.iter_mut().zip(columns).filter(|_| !first_rows.is_empty()) {
            let added = take(column, &first_rows, None)?;
            self.value_bytes += added.get_array_memory_size();
            values.push(added);
        }
        Ok(())
    }

    /// Returns the key columns of all groups, of which there must be some, and starts again with none.
    pub(super) fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        let (columns, slots) = (self.values.len(), self.slots.len());
        let values = std::mem::replace(self, Groups::new(columns, self.stride)).values;
        // The next groups are probably as many, and growing the table costs as much as filling it.
        self.slots = vec![0; slots.min(MIN_SLOTS << 7)];
        values.iter().map(|parts| Ok(concat(&Vec::from_iter(parts.iter().map(AsRef::as_ref)))?)).collect()
    }

    /// Returns the first row of each new group.
    fn look_up<const STRIDE: usize>(&mut self, numbers: &mut [usize]) -> Vec<u32> {
        let needed = (2 * (self.count() + numbers.len())).next_power_of_two();
        if needed > self.slots.len() {
            self.slots = vec![0; needed];
            for (number, key) in (1..).zip(self.keys.as_chunks::<STRIDE>().0) {
                let mut slot = hash(key) & (needed - 1);
                while self.slots[slot] != 0 {
                    slot = (slot + 1) & (needed - 1);
                }
                self.slots[slot] = number;
            }
        }
        let (slots, keys, mut first_rows) = (&mut self.slots[..], &mut self.keys, Vec::new());
        let mask = slots.len() - 1;
        for ((row, key), number) in (0..).zip(self.words.as_chunks::<STRIDE>().0).zip(numbers) {
            let mut slot = hash(key) & mask;
            *number = loop {
                let Some(group) = (slots[slot] as usize).checked_sub(1) else {
                    keys.extend_from_slice(key);
                    first_rows.push(row);
                    slots[slot] = (keys.len() / STRIDE) as u32;
                    break keys.len() / STRIDE - 1;
                };
                if keys[group * STRIDE..][..STRIDE].iter().zip(key).fold(0, |differ, (a, b)| differ | a ^ b) == 0 {
                    break group;
                }
                slot = (slot + 1) & mask;
            };
        }
        first_rows
    }
}

#[inline]
fn hash<const STRIDE: usize>(key: &[u64; STRIDE]) -> usize {
    let mix = |hash: u64, word: &u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    key.iter().fold(0x243f_6a88_85a3_08d3, mix) as usize
}
