//! Replaces a window function that would read its whole frame again for each row.

use datafusion_common::{Result, ScalarValue};
use datafusion_expr::expr::NullTreatment;
use datafusion_expr::{Expr, ExprSchemable, WindowFunctionDefinition};

use crate::kernels::{incremental, nth_present};
use crate::optimiser::columns::Columns;

pub(super) fn update_incrementally(function: &mut Expr, columns: &Columns) -> Result<()> {
    let Expr::WindowFunction(call) = function else { return Ok(()) };
    let (params, frame) = (&call.params, &call.params.window_frame);
    let is_running = frame.is_ever_expanding();
    let replacement = match &call.fun {
        // An aggregate of a whole partition is computed only once.
        WindowFunctionDefinition::AggregateUDF(_) if is_running && frame.end_bound.is_unbounded() => None,
        WindowFunctionDefinition::AggregateUDF(aggregate) => {
            let types = params.args.iter().map(|argument| argument.get_type(columns)).collect::<Result<Vec<_>>>()?;
            incremental(aggregate, &types, params.distinct, is_running)
        }
        WindowFunctionDefinition::WindowUDF(own) if params.null_treatment == Some(NullTreatment::IgnoreNulls) => {
            let position = match (own.name(), params.args.get(1).and_then(Expr::as_literal)) {
                ("first_value", _) => Some(1),
                ("last_value", _) => Some(-1),
                ("nth_value", Some(ScalarValue::Int64(position))) => *position,
                _ => None,
            };
            position.map(nth_present)
        }
        WindowFunctionDefinition::WindowUDF(_) => None,
    };
    if let Some(replacement) = replacement {
        call.fun = replacement.into();
    }
    Ok(())
}
