//! Wraps DataFusion's aggregates under their own names, so that results are exact and do not depend on the order of the
//! rows. DataFusion's own lose digits (apache/datafusion#24953, and see `tests/cases/sql/statistics.case`).

mod accumulators;
mod bins;
mod choice;
mod extremes;
mod finish;
mod frames;
mod moments;
mod recompute;
mod summary;
mod wide;

use std::sync::Arc;

use accumulators::{Accumulators, STATE};
use arrow::datatypes::{DataType, Field, FieldRef};
pub(crate) use choice::Choice;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::expr::{AggregateFunctionParams, WindowFunctionParams};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::AggregateOrderSensitivity;
use datafusion_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, GroupsAccumulator, ReversedUDAF, ScalarUDF, Signature,
    Volatility, create_udf,
};
use datafusion_functions_aggregate::min_max::{max_udaf, min_udaf};
pub(crate) use finish::interpolation;
use finish::{Finish, Finished};
pub(crate) use frames::{incremental, nth_present};
use recompute::{Recompute, starter};

use super::decimal::{Decimal, Rounding};

/// Statistics of floats are computed here. For other aggregates the wrapped function collects the rows, so its speed
/// and its partial states are kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExactAggregate(Arc<AggregateUDF>, Rounding);

impl ExactAggregate {
    pub(crate) fn wrap(function: &Arc<AggregateUDF>) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(ExactAggregate(Arc::clone(function), Rounding::Nearest)))
    }

    /// If this is a wrapped `avg`, the form of it whose result will be rounded to fewer places.
    pub(crate) fn average_for_rounding(function: &AggregateUDF) -> Option<Arc<AggregateUDF>> {
        let ExactAggregate(inner, _) =
            function.inner().downcast_ref::<ExactAggregate>().filter(|own| own.name() == "avg")?;
        Some(Arc::new(AggregateUDF::new_from_impl(ExactAggregate(Arc::clone(inner), Rounding::Sticky))))
    }

    /// If this is a wrapped `avg` of decimals, a function that gives its result from a count, as a `UInt64`, and a sum.
    pub(crate) fn average_of_totals(function: &AggregateUDF, sum: &DataType, result: &DataType) -> Option<ScalarUDF> {
        let ExactAggregate(_, rounding) = function.inner().downcast_ref::<ExactAggregate>()?;
        let (DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) = sum else { return None };
        let decimal = Decimal::of(result)?;
        let places = decimal.scale.saturating_sub(scale.unsigned_abs());
        let finish = Finish::Average { result: decimal, places, rounding: *rounding };
        let average =
            move |totals: &[ColumnarValue]| finish.apply(&ColumnarValue::values_to_arrays(totals)?).map(Into::into);
        let totals = vec![DataType::UInt64, sum.clone()];
        Some(create_udf("AverageOfTotals", totals, result.clone(), Volatility::Immutable, Arc::new(average)))
    }

    pub(crate) fn is_float_statistic(function: &str, result: &DataType) -> bool {
        *result == DataType::Float64 && moments::statistic(function).is_some()
    }

    fn statistic(&self, result: &DataType) -> Option<Box<dyn Accumulators>> {
        moments::statistic(self.name()).filter(|_| *result == DataType::Float64)
    }

    /// DataFusion distinguishes the aggregates of a select by their names.
    fn distinguished(&self, name: String) -> String {
        if self.1 == Rounding::Sticky { name + " to be rounded" } else { name }
    }

    fn finished(&self, inner: Box<dyn Accumulator>, call: &AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match Finish::of(self.name(), self.1, call)? {
            Some(finish) => Box::new(Finished { inner, finish }),
            None => inner,
        })
    }

    /// Over a window, DataFusion would list the distinct values in an arbitrary order. The test is
    /// `tests/python/differential`.
    fn collects_distinct(&self, call: &AccumulatorArgs) -> bool {
        call.is_distinct && matches!(self.name(), "array_agg" | "string_agg")
    }

    fn recomputed(&self, call: &AccumulatorArgs) -> Recompute {
        let sorts_values = self.collects_distinct(call);
        let call = AccumulatorArgs { is_distinct: call.is_distinct && !sorts_values, ..call.clone() };
        Recompute::new(sorts_values, starter(Arc::new(self.clone().into()), &call))
    }
}

impl AggregateUDFImpl for ExactAggregate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_name(&self, call: &AggregateFunctionParams) -> Result<String> {
        Ok(self.distinguished(self.0.schema_name(call)?))
    }

    fn window_function_schema_name(&self, call: &WindowFunctionParams) -> Result<String> {
        Ok(self.distinguished(self.0.window_function_schema_name(call)?))
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        match self.statistic(call.return_type()) {
            Some(_) => Ok(vec![Arc::new(Field::new(format!("{}[summary]", call.name), STATE, true))]),
            None => self.0.state_fields(call),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    /// A list or a text that is collected in reverse is a different value (apache/datafusion#26440).
    fn reverse_expr(&self) -> ReversedUDAF {
        match self.0.reverse_udf() {
            ReversedUDAF::Identical => ReversedUDAF::Identical,
            _ => ReversedUDAF::NotSupported,
        }
    }

    /// The result for an empty frame.
    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        match self.name() {
            "regr_count" | "approx_distinct" => ScalarValue::new_zero(data_type),
            _ => self.0.default_value(data_type),
        }
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.statistic(call.return_type()) {
            Some(statistic) => Ok(statistic.single(call.is_distinct)),
            None if self.collects_distinct(&call) => Ok(Box::new(self.recomputed(&call))),
            None => self.finished(self.0.accumulator(call.clone())?, &call),
        }
    }

    /// DataFusion's grouped `bit_xor` ignores `distinct` (apache/datafusion#24989).
    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct && (self.statistic(call.return_type()).is_some() || self.0.groups_accumulator_supported(call))
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if let Some(statistic) = self.statistic(call.return_type()) {
            return Ok(statistic.grouped());
        }
        if let Some(extreme) = extremes::grouped(self.name(), call.return_type()) {
            return Ok(extreme);
        }
        let inner = self.0.create_groups_accumulator(call.clone())?;
        Ok(match Finish::of(self.name(), self.1, &call)? {
            Some(finish) => Box::new(Finished { inner, finish }),
            None => inner,
        })
    }

    /// DataFusion subtracts the rows that leave a frame, which is exact only for some aggregates and types
    /// (apache/datafusion#23872, apache/datafusion#22138, apache/datafusion#26485).
    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match (self.name(), self.statistic(call.return_type())) {
            _ if call.is_distinct => Ok(Box::new(self.recomputed(&call))),
            (_, Some(statistic)) => Ok(statistic.moving()),
            ("bool_and", _) => min_udaf().create_sliding_accumulator(call),
            ("bool_or", _) => max_udaf().create_sliding_accumulator(call),
            ("sum" | "avg" | "regr_count", _) => self.finished(self.0.create_sliding_accumulator(call.clone())?, &call),
            _ => Ok(Box::new(self.recomputed(&call))),
        }
    }
}
