//! Numbers the distinct keys in the order in which they appear.

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use elt_io::base::Result;

use super::keys::KeyEncoder;

/// The most words in a key, without the one for its nulls.
pub(super) const MAX_KEY_WORDS: usize = 15;
/// With this many, nearly every group is in the first slot that is tried for it.
const SLOTS_PER_GROUP: usize = 4;
/// It is not zero, since fresh memory that is read before it is written takes two page faults.
const EMPTY: u32 = u32::MAX;

pub(super) struct Groups {
    encoder: KeyEncoder,
    /// The number of words in a key. Each is one that `assign` has a loop for.
    stride: usize,
    /// The words of each group's key.
    keys: Vec<u64>,
    /// A hash table with linear probing, which is at most half full, and usually far less. A slot holds a group's
    /// number, or `EMPTY`.
    slots: Vec<u32>,
    /// For each key column, the values of the groups that each record batch has added.
    values: Vec<Vec<ArrayRef>>,
    value_bytes: usize,
    /// For each word of a key, its value in each row of the last record batch.
    words: Vec<Vec<u64>>,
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
        let stride = if words <= 4 { words } else { words.next_power_of_two() };
        Groups {
            encoder: KeyEncoder::default(),
            stride,
            keys: Vec::new(),
            slots: Vec::new(),
            values: vec![Vec::new(); columns],
            value_bytes: 0,
            words: vec![Vec::new(); stride],
            rows: Vec::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.keys.len() / self.stride
    }

    pub(super) fn size(&self) -> usize {
        8 * (self.keys.capacity() + self.stride * self.rows.len())
            + 4 * self.slots.len()
            + self.value_bytes
            + self.encoder.size
    }

    /// Sets `numbers` to the group of each row.
    pub(super) fn assign(&mut self, columns: &[ArrayRef], matching: Matching, numbers: &mut Vec<usize>) -> Result<()> {
        let rows = columns.first().map_or(0, |column| column.len());
        numbers.resize(rows, 0);
        self.encoder.encode(columns, &mut self.words);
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
        1 + (1..self.rows.len()).filter(|&row| self.words.iter().any(|words| words[row] != words[row - 1])).count()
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

    #[inline(never)]
    fn number_runs<const STRIDE: usize>(&mut self, numbers: &mut [usize]) -> Vec<u32> {
        let (key, earlier) = (keys::<STRIDE>(&self.words, numbers.len()), self.count());
        let (first_rows, mut runs) = (&mut self.rows[..], 0);
        for (row, number) in numbers.iter_mut().enumerate() {
            first_rows[runs] = row as u32;
            runs += usize::from((row == 0) | differ(&key(row), &key(row.saturating_sub(1))));
            *number = earlier + runs - 1;
        }
        self.keys.resize((earlier + runs) * STRIDE, 0);
        first_rows[..runs].to_vec()
    }

    #[inline(never)]
    fn look_up<const STRIDE: usize>(&mut self, numbers: &mut [usize]) -> Vec<u32> {
        self.make_room::<STRIDE>(numbers.len());
        let (key, slots) = (keys::<STRIDE>(&self.words, numbers.len()), &mut self.slots[..]);
        let (mask, known) = (slots.len() - 1, self.keys.as_chunks::<STRIDE>().0);
        // Most rows find their group in the first slot. These loops are short and have no branch that depends on a key,
        // so the processor fetches the slots and the keys of many rows at once.
        numbers.iter_mut().enumerate().for_each(|(row, number)| *number = hash(&key(row)) & mask);
        numbers.iter_mut().for_each(|number| *number = slots[*number] as usize);
        let is_other = |row: usize| known.get(numbers[row]).is_none_or(|own| differ(own, &key(row)));
        let others = BooleanBuffer::collect_bool(numbers.len(), is_other);
        let mut first_rows = Vec::new();
        for row in others.set_indices() {
            let key = &key(row);
            let mut slot = hash(key) & mask;
            numbers[row] = loop {
                let known = self.keys.as_chunks::<STRIDE>().0;
                match (slots[slot] != EMPTY).then_some(slots[slot] as usize) {
                    Some(group) if differ(&known[group], key) => slot = (slot + 1) & mask,
                    Some(group) => break group,
                    None => {
                        let group = known.len();
                        slots[slot] = group as u32;
                        self.keys.extend_from_slice(key);
                        first_rows.push(row as u32);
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
        self.slots = vec![EMPTY; needed];
        for (number, key) in (0..).zip(self.keys.as_chunks::<STRIDE>().0) {
            let mut slot = hash(key) & (needed - 1);
            while self.slots[slot] != EMPTY {
                slot = (slot + 1) & (needed - 1);
            }
            self.slots[slot] = number;
        }
    }
}

/// Returns the key of a row, given its number.
#[inline(always)]
fn keys<const STRIDE: usize>(words: &[Vec<u64>], rows: usize) -> impl Fn(usize) -> [u64; STRIDE] {
    let lists: [&[u64]; STRIDE] = std::array::from_fn(|word| &words[word][..rows]);
    move |row| std::array::from_fn(|word| lists[word][row])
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
