//! Window aggregates that are updated as rows enter and leave their frame, so that a row costs `log n` at most.
//! DataFusion's own would sort or read the whole frame for each row.

mod bits;
mod distinct;
mod frame;
mod nth;
mod ordered;
mod values;

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::function::AccumulatorArgs;
use datafusion_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
pub(crate) use nth::nth_present;

use self::bits::BitCounts;
use self::distinct::Distinct;
use self::frame::Frame;
use super::recompute::starter;

/// The incremental form of a window's aggregate, if it needs one. No row ever leaves a running frame.
pub(crate) fn incremental(
    function: &Arc<AggregateUDF>,
    arguments: &[DataType],
    is_distinct: bool,
    is_running: bool,
) -> Option<Arc<AggregateUDF>> {
    let first = arguments.first().filter(|_| arguments.iter().all(ordered::can_order))?;
    let method = match function.name() {
        "median" | "mode" | "percentile_disc" => Method::Ordered,
        "percentile_cont" if first.is_floating() => Method::Ordered,
        "arg_max" | "arg_min" if !is_running => Method::Ordered,
        "bit_and" | "bit_or" | "bit_xor" if first.is_signed_integer() && (is_distinct || !is_running) => Method::Bits,
        "count" | "max" | "min" => return None,
        _ if !is_distinct => return None,
        "array_agg" | "string_agg" => Method::Ordered,
        _ if is_running => Method::Running,
        "avg" | "sum" if first.is_decimal() => Method::Subtracting,
        _ => Method::Ordered,
    };
    Some(Arc::new(Incremental { function: Arc::clone(function), method }.into()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Method {
    /// Keeps the frame's values in order, and passes the function only those that decide its result.
    Ordered,
    Bits,
    /// The function's own accumulator, which is only ever given more values.
    Running,
    /// The function's own accumulator for a moving frame, from which values can leave in any order.
    Subtracting,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Incremental {
    function: Arc<AggregateUDF>,
    method: Method,
}

impl AggregateUDFImpl for Incremental {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.function.return_field(arguments)
    }

    fn is_nullable(&self) -> bool {
        self.function.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.function.default_value(data_type)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let (name, is_distinct) = (self.name(), call.is_distinct);
        let call = AccumulatorArgs { is_distinct: false, ..call };
        let accumulator = match self.method {
            Method::Ordered => ordered::accumulator(name, &call, starter(Arc::clone(&self.function), &call))?,
            Method::Bits => BitCounts::new(name, call.return_type()).into_accumulator(),
            Method::Running => self.function.accumulator(call.clone())?,
            Method::Subtracting => self.function.create_sliding_accumulator(call.clone())?,
        };
        Ok(if is_distinct { Distinct::new(accumulator, &call)?.into_accumulator() } else { accumulator })
    }
}
