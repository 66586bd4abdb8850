//! Computes an aggregate's result from its partial state. DataFusion truncates a decimal average (see
//! `tests/cases/sql/functions.case`), and keeps only six places of the weight between a percentile's two neighbours
//! (apache/datafusion#24419).

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Schema, UInt64Type, i256};
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{Accumulator, ColumnarValue, EmitTo, GroupsAccumulator, ScalarUDF, Volatility, create_udf};

use crate::kernels::decimal::{Decimal, Rounding, decimals};
use crate::row_error::row_error;

#[derive(Debug)]
pub(super) enum Finish {
    /// `places` is how many more decimal places the result has than the values.
    Average {
        result: Decimal,
        places: u8,
        rounding: Rounding,
    },
    Percentile {
        result: DataType,
        fraction: f64,
    },
}

impl Finish {
    /// `None` where DataFusion's own result is exact.
    pub(super) fn of(function: &str, rounding: Rounding, call: &AccumulatorArgs) -> Result<Option<Finish>> {
        let input = call.expr_fields.first().map_or(&DataType::Null, |field| field.data_type());
        Ok(match (function, call.exprs) {
            ("avg", _) => Decimal::of(input).zip(Decimal::of(call.return_type())).map(|(input, result)| {
                Finish::Average { result, places: result.scale.saturating_sub(input.scale), rounding }
            }),
            ("percentile_cont", [_, fraction]) if input.is_floating() => {
                let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
                let ColumnarValue::Scalar(ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) =
                    fraction.evaluate(&no_rows)?
                else {
                    return Err(row_error("a percentile must be a constant from 0 to 1"));
                };
                Some(Finish::Percentile { result: call.return_type().clone(), fraction })
            }
            _ => None,
        })
    }

    /// One result for each row of the state.
    pub(super) fn apply(&self, state: &[ArrayRef]) -> Result<ArrayRef> {
        match self {
            Finish::Average { result, places, rounding } => {
                let average = |(count, sum): (u64, i256)| {
                    (count > 0).then(|| result.quotient(sum, count.into(), *places, *rounding)).transpose()
                };
                let averages = totals(state)?.into_iter().map(average).collect::<Result<Decimal128Array, _>>()?;
                Ok(Arc::new(averages.with_data_type(result.to_arrow())))
            }
            Finish::Percentile { result, fraction } => {
                let Some(lists) = state.first().and_then(|lists| lists.as_list_opt::<i32>()) else {
                    return internal_err!("a percentile's state is not a list");
                };
                let of_list = |values: Option<ArrayRef>| -> Result<Option<f64>> {
                    let Some(values) = values else { return Ok(None) };
                    let values = cast(&values, &DataType::Float64)?;
                    let values = values.as_primitive::<Float64Type>().values().to_vec();
                    Ok(percentile(values, *fraction))
                };
                Ok(cast(&lists.iter().map(of_list).collect::<Result<Float64Array>>()?, result)?)
            }
        }
    }
}

/// The counts and sums in the state of an average. The state of `avg(distinct …)` is a list of the values instead.
fn totals(state: &[ArrayRef]) -> Result<Vec<(u64, i256)>> {
    if let [counts, sums] = state
        && let Some(counts) = counts.as_primitive_opt::<UInt64Type>()
    {
        let counts = counts.iter().map(Option::unwrap_or_default);
        return Ok(match sums.as_primitive_opt::<Decimal256Type>() {
            Some(wide) => counts.zip(wide.values().iter().copied()).collect(),
            None => counts.zip(decimals(sums)?.values().iter().map(|&sum| i256::from_i128(sum))).collect(),
        });
    }
    let Some(lists) = state.first().and_then(|lists| lists.as_list_opt::<i32>()) else {
        return internal_err!("an average's state is neither totals nor a list");
    };
    let total = |values: Option<ArrayRef>| {
        let values = values.as_ref().and_then(|values| values.as_primitive_opt::<Decimal128Type>());
        let values = values.into_iter().flat_map(|values| values.iter().flatten());
        values.fold((0, i256::ZERO), |(count, sum), value| (count + 1, sum.wrapping_add(i256::from_i128(value))))
    };
    Ok(lists.iter().map(total).collect())
}

fn percentile(mut values: Vec<f64>, fraction: f64) -> Option<f64> {
    let last = values.len().checked_sub(1)?;
    let position = fraction * last as f64;
    let (_, &mut before, later) = values.select_nth_unstable_by((position as usize).min(last), f64::total_cmp);
    Some(interpolate(before, later.iter().copied().min_by(f64::total_cmp).unwrap_or(before), position.fract()))
}

/// The value at the fraction `weight` of the way from `before` to `after`.
pub(super) fn interpolate(before: f64, after: f64, weight: f64) -> f64 {
    match after - before {
        _ if weight == 0.0 || before == after => before,
        gap if gap.is_finite() => before + gap * weight,
        _ => before * (1.0 - weight) + after * weight,
    }
}

/// `interpolate` as a function of three columns. `after` is null if `before` is the last value.
pub(crate) fn interpolation() -> ScalarUDF {
    let each_row = |arguments: &[ColumnarValue]| {
        let columns = ColumnarValue::values_to_arrays(arguments)?;
        let [before, after, weight] = [0, 1, 2].map(|index| columns[index].as_primitive::<Float64Type>());
        let rows = before.iter().zip(after).zip(weight);
        let results = rows.map(|((before, after), weight)| Some(interpolate(before?, after.or(before)?, weight?)));
        Ok(ColumnarValue::Array(Arc::new(results.collect::<Float64Array>())))
    };
    create_udf("Interpolate", vec![DataType::Float64; 3], DataType::Float64, Volatility::Immutable, Arc::new(each_row))
}

#[derive(Debug)]
pub(super) struct Finished<Inner> {
    pub(super) inner: Inner,
    pub(super) finish: Finish,
}

impl Accumulator for Finished<Box<dyn Accumulator>> {
    fn evaluate(&mut self) -> Result<ScalarValue> {
        let state = self.inner.state()?.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?;
        // Taking a percentile's state empties it, but a window will ask for a result again. See
        // `tests/cases/sql/frames.case`.
        if let Finish::Percentile { .. } = self.finish {
            self.inner.merge_batch(&state)?;
        }
        ScalarValue::try_from_array(&self.finish.apply(&state)?, 0)
    }

    /// Merges one state at a time, because DataFusion's percentile reads only the first. See
    /// `tests/cases/sql/functions.case`.
    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        (0..states.first().map_or(0, |first| first.len())).try_for_each(|row| {
            self.inner.merge_batch(&states.iter().map(|part| part.slice(row, 1)).collect::<Vec<_>>())
        })
    }

    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.update_batch(values)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.inner.size()
    }
}

impl GroupsAccumulator for Finished<Box<dyn GroupsAccumulator>> {
    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.finish.apply(&self.inner.state(emit_to)?)
    }

    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.inner.update_batch(values, groups, filter, group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.inner.merge_batch(states, groups, group_count)
    }

    /// Only the first argument has values to collect, and DataFusion's percentile panics if it gets both. The test is
    /// `tests/python/differential`.
    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.inner.convert_to_state(values.get(..1).unwrap_or(values), filter)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.inner.state(emit_to)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
