//! Keeps a frame's values in order, as bytes in Arrow's row format. The aggregate itself then computes its result from
//! the one or two values that decide it, so that it is the same as for a group.

use arrow::array::{Array, ArrayRef};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::Accumulator;
use datafusion_expr::function::AccumulatorArgs;

use super::frame::Frame;
use super::values::{ByCount, ByRank, Key};
use crate::kernels::aggregates::choice::constants;
use crate::kernels::aggregates::finish::interpolate;
use crate::kernels::aggregates::recompute::Start;

/// Intervals are ordered by their length, which their bytes do not show.
pub(super) fn can_order(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Interval(_) | DataType::Null)
        && RowConverter::supports_fields(&[SortField::new(data_type.clone())])
}

/// The values that decide the result.
#[derive(Clone, Copy, PartialEq)]
enum Pick {
    Middle,
    /// The first that is at or past this fraction of the values.
    Reaching(f64),
    /// The two on either side of this fraction.
    Around(f64),
    Commonest,
    /// For `arg_min` and `arg_max`, whose rows are ordered by their second argument first.
    First,
    All,
}

pub(super) fn accumulator(function: &str, call: &AccumulatorArgs, start: Start) -> Result<Box<dyn Accumulator>> {
    let (pick, descending) = match function {
        "median" => (Pick::Middle, false),
        "arg_max" | "arg_min" => (Pick::First, function == "arg_max"),
        "mode" | "percentile_cont" | "percentile_disc" => match constants(call)? {
            (None, descending) => (Pick::Commonest, descending),
            (Some(fraction), _) if function == "percentile_cont" => (Pick::Around(fraction), false),
            (Some(fraction), descending) => (Pick::Reaching(fraction), descending),
        },
        _ => (Pick::All, false),
    };
    let arguments = match pick {
        Pick::First => vec![1, 0],
        Pick::All => Vec::from_iter(0..call.expr_fields.len()),
        _ => vec![0],
    };
    let types = Vec::from_iter(arguments.iter().map(|index| call.expr_fields[*index].data_type()));
    let field = |(data_type, descending): (&&DataType, bool)| {
        SortField::new_with_options((*data_type).clone(), SortOptions { descending, nulls_first: descending })
    };
    let directions = [descending].into_iter().chain(std::iter::repeat(false));
    let converter = RowConverter::new(types.iter().zip(directions).map(field).collect())?;
    let order = Order { pick, arguments, converter, start, result: call.return_type().clone() };
    // The row format adds one byte to a number. A short key takes far less memory without an allocation of its own.
    Ok(match types[..] {
        [only] if only.primitive_width() == Some(8) => Ordered::<[u8; 9]>::new(order).into_accumulator(),
        [only] if only.primitive_width() == Some(16) => Ordered::<[u8; 17]>::new(order).into_accumulator(),
        _ => Ordered::<Box<[u8]>>::new(order).into_accumulator(),
    })
}

struct Order {
    pick: Pick,
    /// The indices of the arguments that make a key.
    arguments: Vec<usize>,
    converter: RowConverter,
    start: Start,
    result: DataType,
}

impl Order {
    /// The aggregate of only these values.
    fn result_of(&self, keys: &[&[u8]]) -> Result<ScalarValue> {
        let (parser, mut accumulator) = (self.converter.parser(), (self.start)()?);
        if !keys.is_empty() {
            let mut columns = self.converter.convert_rows(keys.iter().map(|key| parser.parse(key)))?;
            if self.pick == Pick::First {
                columns.reverse();
            }
            accumulator.update_batch(&columns)?;
        }
        accumulator.evaluate()
    }

    fn between(&self, keys: &[&[u8]], weight: f64) -> Result<ScalarValue> {
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(keys.iter().map(|key| parser.parse(key)))?;
        let value = |row| f64::try_from(ScalarValue::try_from_array(&columns[0], row)?.cast_to(&DataType::Float64)?);
        ScalarValue::from(interpolate(value(0)?, value(keys.len() - 1)?, weight)).cast_to(&self.result)
    }
}

struct Ordered<K> {
    order: Order,
    /// Only one of the two is used.
    by_rank: ByRank<K>,
    by_count: ByCount<K>,
}

impl<K: Key> Ordered<K> {
    fn new(order: Order) -> Self {
        Ordered { order, by_rank: ByRank::new(), by_count: ByCount::new() }
    }

    fn change(&mut self, arguments: &[ArrayRef], is_entering: bool) -> Result<()> {
        let columns = Vec::from_iter(self.order.arguments.iter().map(|index| arguments[*index].clone()));
        // A list of all values may include a null.
        let skips_nulls = self.order.pick != Pick::All;
        for (row, key) in self.order.converter.convert_columns(&columns)?.iter().enumerate() {
            if skips_nulls && columns.iter().any(|column| column.is_null(row)) {
                continue;
            }
            let Ok(key) = K::try_from(key.data()) else { return internal_err!("a value has an unexpected width") };
            match self.order.pick {
                Pick::Commonest => self.by_count.change(key, is_entering),
                _ if is_entering => self.by_rank.insert(key),
                _ => self.by_rank.remove(&key),
            }
        }
        Ok(())
    }
}

impl<K: Key> Frame for Ordered<K> {
    fn add(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.change(arguments, true)
    }

    fn remove(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.change(arguments, false)
    }

    fn result(&mut self) -> Result<ScalarValue> {
        let count = self.by_rank.len();
        let keys = match self.order.pick {
            Pick::Commonest => Vec::from_iter(self.by_count.commonest()),
            _ if count == 0 => Vec::new(),
            Pick::Middle => self.by_rank.starting_at((count - 1) / 2).take(2 - count % 2).collect(),
            Pick::Reaching(fraction) => {
                // The product may be rounded either way, so the quotient decides.
                let near = ((fraction * count as f64) as usize).saturating_sub(2);
                let index = (near..count).find(|index| (index + 1) as f64 / count as f64 >= fraction);
                self.by_rank.starting_at(index.unwrap_or(count - 1)).take(1).collect()
            }
            Pick::Around(fraction) => {
                let position = fraction * (count - 1) as f64;
                let keys = Vec::from_iter(self.by_rank.starting_at(position as usize).take(2));
                return self.order.between(&keys, position.fract());
            }
            Pick::First => self.by_rank.starting_at(0).take(1).collect(),
            Pick::All => self.by_rank.starting_at(0).collect(),
        };
        self.order.result_of(&keys)
    }
}
