//! The aggregates that choose one of their values, which DataFusion lacks: `mode`, `percentile_disc`, `arg_min` and
//! `arg_max`. None depends on the order of the rows.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array, make_comparator, new_empty_array};
use arrow::compute::{SortOptions, concat, take};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion_common::utils::SingleRowListArrayBuilder;
use datafusion_common::{Result, ScalarValue, internal_err, plan_err};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, Signature, Volatility};

use crate::kernels::length::length;
use crate::row_error::row_error;

/// `mode` and `percentile_disc` take a further argument at the end, which says whether their order is descending.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Choice {
    name: &'static str,
    signature: Signature,
}

impl Choice {
    pub(crate) fn all() -> [Arc<AggregateUDF>; 4] {
        let function = |name| Choice { name, signature: Signature::user_defined(Volatility::Immutable) };
        ["arg_max", "arg_min", "mode", "percentile_disc"].map(|name| Arc::new(function(name).into()))
    }
}

impl AggregateUDFImpl for Choice {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match (self.name, arguments) {
            ("percentile_disc", [value, fraction, descending]) if fraction.is_numeric() => {
                Ok(vec![value.clone(), DataType::Float64, descending.clone()])
            }
            ("arg_max" | "arg_min" | "mode", [_, _]) => Ok(arguments.to_vec()),
            _ => plan_err!("`{}` does not take these arguments", self.name),
        }
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Null))
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let values = DataType::new_list(call.return_type().clone(), true);
        Ok(vec![Arc::new(Field::new(format!("{}[values]", call.name), values, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let empty = |field: &FieldRef| new_empty_array(field.data_type());
        if let ("arg_max" | "arg_min", [value, key]) = (self.name, call.expr_fields) {
            return Ok(Box::new(Extreme { value: empty(value), key: empty(key), is_max: self.name == "arg_max" }));
        }
        let (fraction, descending) = constants(&call)?;
        Ok(Box::new(Collected { parts: vec![empty(&call.return_field)], bytes: 0, fraction, descending }))
    }
}

/// The fraction of a percentile, and whether the order is descending.
pub(super) fn constants(call: &AccumulatorArgs) -> Result<(Option<f64>, bool)> {
    let (no_rows, mut fraction, mut descending) = (RecordBatch::new_empty(Arc::new(Schema::empty())), None, false);
    for option in call.exprs.iter().skip(1) {
        match option.evaluate(&no_rows)? {
            ColumnarValue::Scalar(ScalarValue::Boolean(Some(own))) => descending = own,
            ColumnarValue::Scalar(ScalarValue::Float64(Some(own @ 0.0..=1.0))) => fraction = Some(own),
            _ => return Err(row_error("a percentile must be a constant from 0 to 1")),
        }
    }
    Ok((fraction, descending))
}

/// For `mode`, or with a fraction for `percentile_disc`.
#[derive(Debug)]
struct Collected {
    /// The values that are not null. There is always one part, which may be empty.
    parts: Vec<ArrayRef>,
    bytes: usize,
    fraction: Option<f64>,
    descending: bool,
}

impl Collected {
    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        // This also copies the values, so that a slice does not keep its whole batch in memory.
        let part = take(values, &UInt64Array::from_iter_values(present(values).map(|row| row as u64)), None)?;
        self.bytes += part.get_array_memory_size();
        self.parts.push(part);
        Ok(())
    }

    fn values(&self) -> Result<ArrayRef> {
        Ok(concat(&Vec::from_iter(self.parts.iter().map(AsRef::as_ref)))?)
    }
}

impl Accumulator for Collected {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        arguments.iter().take(1).try_for_each(|values| self.add(values))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states.iter().flat_map(|lists| lists.as_list::<i32>().iter().flatten()).try_for_each(|values| self.add(&values))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![SingleRowListArrayBuilder::new(self.values()?).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let values = self.values()?;
        let (compare, mut rows) = (order(&values, self.descending)?, Vec::from_iter(0..values.len()));
        rows.sort_unstable_by(|one, other| compare(*one, *other));
        let chosen = match self.fraction {
            // The quotient is compared, since a product such as 0.14 * 100 is a little more than 14.
            Some(fraction) => (1..=rows.len())
                .find(|&count| count as f64 / rows.len() as f64 >= fraction)
                .map(|count| rows[count - 1]),
            None => {
                let runs = rows.chunk_by(|one, next| compare(*one, *next).is_eq());
                runs.min_by_key(|run| std::cmp::Reverse(run.len())).map(|run| run[0])
            }
        };
        value_at(&values, chosen)
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes
    }
}

/// For `arg_min` and `arg_max` over a window. In a group, the optimiser uses `first_value`.
#[derive(Debug)]
struct Extreme {
    /// Both are empty, or have the best row so far.
    value: ArrayRef,
    key: ArrayRef,
    is_max: bool,
}

impl Accumulator for Extreme {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let [values, keys] = arguments else { return internal_err!("`arg_max` needs a value and a key") };
        let (values, keys) = (concat(&[&self.value, values])?, concat(&[&self.key, keys])?);
        let (by_key, by_value, null_keys) = (order(&keys, self.is_max)?, order(&values, false)?, keys.logical_nulls());
        let rows = present(&values).filter(|&row| null_keys.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        let best = rows.min_by(|&one, &other| by_key(one, other).then_with(|| by_value(one, other)));
        let best = UInt64Array::from_iter_values(best.map(|row| row as u64));
        (self.value, self.key) = (take(&values, &best, None)?, take(&keys, &best, None)?);
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        value_at(&self.value, (!self.value.is_empty()).then_some(0))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.value.get_array_memory_size() + self.key.get_array_memory_size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }
}

/// The rows that are not null.
pub(super) fn present(values: &ArrayRef) -> impl Iterator<Item = usize> + use<> {
    let nulls = values.logical_nulls();
    (0..values.len()).filter(move |&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
}

/// Compares two rows as `order by` does. Intervals of one length, such as a month and 30 days, still have an order.
fn order(values: &ArrayRef, descending: bool) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
    let comparator =
        |values: &ArrayRef| make_comparator(values, values, SortOptions { descending, nulls_first: descending });
    let lengths = matches!(values.data_type(), DataType::Interval(_)).then(|| length(values)).transpose()?;
    let (by_length, by_value) = (lengths.as_ref().map(comparator).transpose()?, comparator(values)?);
    Ok(move |one, other| {
        by_length.as_ref().map_or(Ordering::Equal, |compare| compare(one, other)).then_with(|| by_value(one, other))
    })
}

fn value_at(values: &ArrayRef, row: Option<usize>) -> Result<ScalarValue> {
    row.map_or_else(|| ScalarValue::try_new_null(values.data_type()), |row| ScalarValue::try_from_array(values, row))
}
