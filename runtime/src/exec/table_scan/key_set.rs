//! The values of one key column on a join's build side. It may wrongly say that it has a value, but never that it lacks
//! one. Null always counts as present, so it suits a join in which null matches null.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, UInt64Type};
use datafusion::execution::memory_pool::MemoryReservation;
use elt_io::base::Result;
use elt_io::lake::table::ChunkStatistics;

use crate::exec::operators::hashes;

const BITS_PER_KEY: usize = 16;
/// A bitmap of this size fits in the processor's cache, so it is used however few the keys are.
const SMALL_BITMAP_BITS: usize = 8 << 20;

pub(super) struct KeySet {
    least: i64,
    greatest: i64,
    /// If true, there is one bit for each number from `least` on, and then a word of zeros. Otherwise it is a Bloom
    /// filter, in which a key sets two bits of one word.
    is_exact: bool,
    words: Vec<u64>,
    _reservation: MemoryReservation,
}

/// Floats are left out, since equal ones can have different bits.
pub(super) fn supports(data_type: &DataType) -> bool {
    is_ordered(data_type) || matches!(data_type, DataType::Decimal128(..) | DataType::Utf8)
}

/// Whether `numbers` keeps the order of such values.
fn is_ordered(data_type: &DataType) -> bool {
    data_type.is_signed_integer() || matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

/// One number for each row, which is the same for equal values. That of a null is arbitrary.
pub(super) fn numbers(values: &ArrayRef) -> Result<Vec<i64>> {
    Ok(match values.data_type() {
        DataType::Decimal128(..) => {
            values.as_primitive::<Decimal128Type>().values().iter().map(|&digits| digits as i64).collect()
        }
        own if is_ordered(own) => cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().values().to_vec(),
        _ => hashes(std::slice::from_ref(values))?.into_iter().map(u64::cast_signed).collect(),
    })
}

impl KeySet {
    /// `None` if there is no memory for it.
    pub(super) fn of(arrays: &[ArrayRef], reservation: MemoryReservation) -> Option<KeySet> {
        let present = |values: &ArrayRef| {
            let numbers = numbers(values).ok()?;
            Some(match values.nulls() {
                Some(nulls) => nulls.valid_indices().map(|row| numbers[row]).collect(),
                None => numbers,
            })
        };
        let (mut bounds, mut count) = (None, 0);
        for values in arrays {
            let numbers = present(values)?;
            let Some(&first) = numbers.first() else { continue };
            let widen = |(least, greatest): (i64, i64), &number: &i64| (least.min(number), greatest.max(number));
            (bounds, count) =
                (Some(numbers.iter().fold(bounds.unwrap_or((first, first)), widen)), count + numbers.len());
        }
        let (least, greatest) = bounds.unwrap_or((0, 0));
        let (span, bits) = (greatest.abs_diff(least), count * BITS_PER_KEY);
        let is_exact = span < bits.max(SMALL_BITMAP_BITS) as u64;
        let length = if is_exact { span as usize / 64 + 2 } else { bits.div_ceil(64).next_power_of_two() };
        reservation.try_resize(8 * length).ok()?;
        let mut keys = KeySet { least, greatest, is_exact, words: vec![0; length], _reservation: reservation };
        for values in arrays {
            for number in present(values)? {
                let (word, bits) = keys.place(number);
                keys.words[word] |= bits;
            }
        }
        Some(keys)
    }

    /// The index of a number's word, and its bits in that word.
    #[inline]
    fn place(&self, number: i64) -> (usize, u64) {
        let last = self.words.len() as u64 - 1;
        if self.is_exact {
            let offset = number.wrapping_sub(self.least).cast_unsigned();
            return ((offset / 64).min(last) as usize, 1 << (offset % 64));
        }
        let product = u128::from(number.cast_unsigned()) * 0x9e37_79b9_7f4a_7c15;
        let hash = product as u64 ^ (product >> 64) as u64;
        ((hash >> 12 & last) as usize, 1 << (hash % 64) | 1 << (hash >> 58))
    }

    #[inline]
    pub(super) fn may_contain(&self, number: i64) -> bool {
        let (word, bits) = self.place(number);
        self.words[word] & bits == bits
    }

    pub(super) fn test(&self, values: &ArrayRef) -> Result<BooleanBuffer> {
        let numbers = numbers(values)?;
        let found = BooleanBuffer::collect_bool(numbers.len(), |row| self.may_contain(numbers[row]));
        Ok(match values.nulls() {
            Some(nulls) => &found | &!nulls.inner(),
            None => found,
        })
    }

    /// Whether a column chunk with these statistics has none of the keys.
    pub(super) fn rules_out(&self, statistics: &ChunkStatistics) -> bool {
        let bound = |value: &ArrayRef| {
            let is_usable = is_ordered(value.data_type()) && value.null_count() == 0;
            numbers(value).ok()?.pop().filter(|_| is_usable)
        };
        let nulls = statistics.nulls.as_primitive_opt::<UInt64Type>().and_then(|nulls| nulls.iter().next()?);
        let (Some(least), Some(greatest), Some(0)) = (bound(&statistics.least), bound(&statistics.greatest), nulls)
        else {
            return false;
        };
        let (least, greatest) = (least.max(self.least), greatest.min(self.greatest));
        least > greatest
            || self.is_exact && self.words[self.place(least).0..=self.place(greatest).0].iter().all(|&word| word == 0)
    }
}
