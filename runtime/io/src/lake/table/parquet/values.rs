//! The two Parquet encodings that every reader supports: plain values, and indices into a dictionary.

/// A column with more distinct values than fit here gains little from a dictionary.
pub(super) const DICTIONARY_BYTES: usize = 128 << 10;
const MAX_ENTRIES: usize = 1 << 14;
const MAX_SLOT_BITS: u32 = 16;

const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) trait PlainValue<'a>: Copy + PartialEq {
    /// A 64-bit hash of the value. If `is_word_unique` is true, no other value has the same word.
    fn word(self) -> u64;

    fn is_word_unique(self) -> bool {
        true
    }

    fn size(self) -> usize {
        size_of::<Self>()
    }

    fn put(values: &[Self], bytes: &mut Vec<u8>);

    /// Reads what `put` wrote. Returns `None` if there are fewer than `count` values.
    fn get(bytes: &'a [u8], count: usize, values: &mut Vec<Self>) -> Option<()>;
}

impl PlainValue<'_> for i32 {
    fn word(self) -> u64 {
        self.cast_unsigned().into()
    }

    fn put(values: &[i32], bytes: &mut Vec<u8>) {
        bytes.extend(values.iter().flat_map(|number| number.to_le_bytes()));
    }

    fn get(bytes: &[u8], count: usize, values: &mut Vec<i32>) -> Option<()> {
        values.extend(bytes.as_chunks().0.get(..count)?.iter().copied().map(i32::from_le_bytes));
        Some(())
    }
}

impl PlainValue<'_> for i64 {
    fn word(self) -> u64 {
        self.cast_unsigned()
    }

    fn put(values: &[i64], bytes: &mut Vec<u8>) {
        bytes.extend(values.iter().flat_map(|number| number.to_le_bytes()));
    }

    fn get(bytes: &[u8], count: usize, values: &mut Vec<i64>) -> Option<()> {
        values.extend(bytes.as_chunks().0.get(..count)?.iter().copied().map(i64::from_le_bytes));
        Some(())
    }
}

impl<'a> PlainValue<'a> for &'a [u8] {
    /// A text of up to seven bytes is packed into the word, with its length. A longer one is hashed, and the top bit is
    /// set.
    #[inline]
    fn word(self) -> u64 {
        let Some(last) = self.last_chunk() else {
            let (low, high) = match (self.first_chunk(), self.last_chunk()) {
                (Some(first), Some(last)) => (u32::from_le_bytes(*first), u32::from_le_bytes(*last) >> 8),
                _ => (self.iter().fold(0, |word, &byte| word << 8 | u32::from(byte)), 0),
            };
            return u64::from(low) | u64::from(high) << 32 | (self.len() as u64) << 56;
        };
        let mix = |word: u64, bytes: &[u8; 8]| {
            (word ^ u64::from_le_bytes(*bytes)).wrapping_mul(HASH_MULTIPLIER).rotate_left(29)
        };
        mix(self.as_chunks().0.iter().fold(self.len() as u64, mix), last) | 1 << 63
    }

    fn is_word_unique(self) -> bool {
        self.len() < 8
    }

    fn size(self) -> usize {
        self.len() + 4
    }

    fn put(values: &[&[u8]], bytes: &mut Vec<u8>) {
        bytes.reserve(values.iter().map(|text| text.size()).sum());
        for text in values {
            bytes.extend((text.len() as u32).to_le_bytes());
            bytes.extend_from_slice(text);
        }
    }

    fn get(mut bytes: &'a [u8], count: usize, values: &mut Vec<&'a [u8]>) -> Option<()> {
        for _ in 0..count {
            let length = u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?);
            values.push(bytes.split_off(..length as usize)?);
        }
        Some(())
    }
}

/// The values of a column chunk that are not null.
pub(super) enum Values<T> {
    Plain(Vec<T>),
    Indexed(Dictionary<T>),
}

impl<'a, T: PlainValue<'a>> Values<T> {
    pub(super) fn of(values: Vec<T>) -> Values<T> {
        Dictionary::of(&values).map_or(Values::Plain(values), Values::Indexed)
    }

    /// Each value at least once.
    pub(super) fn entries(&self) -> &[T] {
        match self {
            Values::Plain(entries) | Values::Indexed(Dictionary { entries, .. }) => entries,
        }
    }

    pub(super) fn get(&self, index: usize) -> T {
        match self {
            Values::Plain(values) => values[index],
            Values::Indexed(Dictionary { entries, indices }) => entries[usize::from(indices[index])],
        }
    }

    /// `removed` must be sorted and distinct.
    pub(super) fn remove(&mut self, removed: &[usize]) {
        match self {
            Values::Plain(values) => remove_sorted(values, removed),
            Values::Indexed(dictionary) => {
                remove_sorted(&mut dictionary.indices, removed);
                dictionary.remove_unused();
                if dictionary.entries.is_empty() {
                    *self = Values::Plain(Vec::new());
                }
            }
        }
    }
}

fn remove_sorted<T: Copy>(values: &mut Vec<T>, removed: &[usize]) {
    const SHORT_MOVE: usize = 24;
    for (earlier, &index) in removed.iter().enumerate() {
        let end = removed.get(earlier + 1).copied().unwrap_or(values.len());
        // A short move of a fixed length needs no call. It must not reach the values that are still to be moved.
        match values[index + 1..].first_chunk::<SHORT_MOVE>().copied() {
            Some(short) if end - index <= SHORT_MOVE && earlier >= SHORT_MOVE => {
                values[index - earlier..][..SHORT_MOVE].copy_from_slice(&short);
            }
            _ => values.copy_within(index + 1..end, index - earlier),
        }
    }
    values.truncate(values.len() - removed.len());
}

pub(super) struct Dictionary<T> {
    pub(super) entries: Vec<T>,
    pub(super) indices: Vec<u16>,
}

impl<'a, T: PlainValue<'a>> Dictionary<T> {
    /// Returns `None` if there are too many distinct values for a dictionary to help.
    fn of(values: &[T]) -> Option<Dictionary<T>> {
        let max_entries = MAX_ENTRIES.min(values.len() / 2);
        let bits = MAX_SLOT_BITS.min((4 * max_entries).checked_ilog2()? + 1);
        // A hash table with linear probing. A slot holds 0 if it is empty, and otherwise an entry's index plus 1.
        let mut slots = vec![0_u16; 1 << bits];
        let (mut entries, mut words, mut size) = (Vec::<T>::new(), Vec::new(), 0);
        let mut indices = vec![0; values.len()];
        for (index, &value) in indices.iter_mut().zip(values) {
            let word = value.word();
            let mut slot = (word.wrapping_mul(HASH_MULTIPLIER) >> (64 - bits)) as usize;
            *index = loop {
                let Some(entry) = slots[slot].checked_sub(1) else {
                    size += value.size();
                    if entries.len() == max_entries || size > DICTIONARY_BYTES {
                        return None;
                    }
                    entries.push(value);
                    words.push(word);
                    slots[slot] = entries.len() as u16;
                    break slots[slot] - 1;
                };
                if words[usize::from(entry)] == word && (value.is_word_unique() || entries[usize::from(entry)] == value)
                {
                    break entry;
                }
                slot = (slot + 1) & (slots.len() - 1);
            };
        }
        Some(Dictionary { entries, indices })
    }

    fn remove_unused(&mut self) {
        let mut is_used = vec![false; self.entries.len()];
        self.indices.iter().for_each(|&index| is_used[usize::from(index)] = true);
        let unused = Vec::from_iter((0..is_used.len()).filter(|&entry| !is_used[entry]));
        if !unused.is_empty() {
            let used_before = |count: &mut u16, &is: &bool| Some(std::mem::replace(count, *count + u16::from(is)));
            let renumbered = Vec::from_iter(is_used.iter().scan(0, used_before));
            self.indices.iter_mut().for_each(|index| *index = renumbered[usize::from(*index)]);
            remove_sorted(&mut self.entries, &unused);
        }
    }

    /// The number of bits in one index.
    pub(super) fn width(&self) -> u8 {
        (self.entries.len().next_power_of_two().ilog2() as u8).max(1)
    }
}
