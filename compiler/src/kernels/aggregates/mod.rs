//! DataFusion's aggregates under their own names, with exact results and with moving frames that forget.

mod finish;
mod moments;
mod recompute;

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion_expr::utils::AggregateOrderSensitivity;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature};
use datafusion_functions_aggregate::min_max::{max_udaf, min_udaf};
use finish::{Finish, Finished};
use moments::MovingMoments;
use recompute::Recompute;

/// Leaves the collecting of rows to the inner function, and so keeps its speed and its partial states.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Exact(Arc<AggregateUDF>);

impl Exact {
    pub(crate) fn wrap(function: &Arc<AggregateUDF>) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(Exact(Arc::clone(function))))
    }

    fn finished(&self, inner: Box<dyn Accumulator>, call: &AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(match Finish::of(self.name(), call)? {
            Some(finish) => Box::new(Finished { inner, finish }),
            None => inner,
        })
    }

    fn recomputed(&self, call: &AccumulatorArgs) -> Recompute {
        let AccumulatorArgs { ignore_nulls, is_reversed, is_distinct, .. } = *call;
        let (function, name, schema) = (self.clone(), call.name.to_owned(), call.schema.clone());
        let (result, exprs, fields) = (Arc::clone(&call.return_field), call.exprs.to_vec(), call.expr_fields.to_vec());
        Recompute::new(Box::new(move || {
            function.accumulator(AccumulatorArgs {
                return_field: Arc::clone(&result),
                schema: &schema,
                ignore_nulls,
                order_bys: &[],
                is_reversed,
                name: &name,
                is_distinct,
                exprs: &exprs,
                expr_fields: &fields,
            })
        }))
    }
}

impl AggregateUDFImpl for Exact {
    fn name(&self) -> &str {
        self.0.name()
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
        self.0.state_fields(call)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }

    /// A list or a text that is collected backwards is another value.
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
        self.finished(self.0.accumulator(call.clone())?, &call)
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let inner = self.0.create_groups_accumulator(call.clone())?;
        Ok(match Finish::of(self.name(), &call)? {
            Some(finish) => Box::new(Finished { inner, finish }),
            None => inner,
        })
    }

    /// DataFusion subtracts the rows that leave a frame, which is exact only for some aggregates and types.
    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let result = call.return_type();
        match (self.name(), moments::statistic(self.name())) {
            _ if call.is_distinct => Ok(Box::new(self.recomputed(&call))),
            (_, Some(statistic)) if *result == DataType::Float64 => Ok(Box::new(MovingMoments::new(statistic))),
            ("bool_and", _) => min_udaf().create_sliding_accumulator(call),
            ("bool_or", _) => max_udaf().create_sliding_accumulator(call),
            ("sum" | "avg" | "regr_count", _) => self.finished(self.0.create_sliding_accumulator(call.clone())?, &call),
            _ => Ok(Box::new(self.recomputed(&call))),
        }
    }
}
