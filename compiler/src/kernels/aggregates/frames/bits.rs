//! `bit_and`, `bit_or` and `bit_xor`, from a count of the values that have each bit.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use datafusion_common::{Result, ScalarValue};

use super::frame::Frame;

pub(super) struct BitCounts {
    /// Whether the result has a bit, from the count for that bit and the count of all values.
    is_set: fn(i64, i64) -> bool,
    result: DataType,
    counts: [i64; 64],
    values: i64,
}

impl BitCounts {
    pub(super) fn new(function: &str, result: &DataType) -> BitCounts {
        let is_set: fn(i64, i64) -> bool = match function {
            "bit_and" => |count, all| count == all,
            "bit_or" => |count, _| count > 0,
            _ => |count, _| count % 2 == 1,
        };
        BitCounts { is_set, result: result.clone(), counts: [0; 64], values: 0 }
    }

    fn count(&mut self, values: &ArrayRef, change: i64) -> Result<()> {
        for value in cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().iter().flatten() {
            self.values += change;
            self.counts.iter_mut().enumerate().for_each(|(bit, count)| *count += change * ((value >> bit) & 1));
        }
        Ok(())
    }
}

impl Frame for BitCounts {
    fn add(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.count(&arguments[0], 1)
    }

    fn remove(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.count(&arguments[0], -1)
    }

    fn result(&mut self) -> Result<ScalarValue> {
        let bits = self.counts.iter().rev().map(|count| i64::from((self.is_set)(*count, self.values)));
        ScalarValue::Int64((self.values > 0).then(|| bits.fold(0, |all, bit| (all << 1) | bit))).cast_to(&self.result)
    }
}
