//! The rewrites that wait until DataFusion has matched a select's expressions with its group keys. They change neither
//! the name nor the type of an expression.

use std::cell::LazyCell;
use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{DFSchema, Result};
use datafusion_expr::{Expr, LogicalPlan};

use super::multisets::count_copies;
use super::places::{DecimalPlaces, text_operands};
use super::rounding::prepare_quotients;
use super::search::has_expression;
use crate::kernels::{Adapter, Kernel};

pub(super) fn plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let finish = |node: LogicalPlan| {
        if !has_expression(&node, may_change) {
            return count_copies(node).map(Transformed::yes);
        }
        let places = LazyCell::new(|| DecimalPlaces::of_inputs(&node));
        let rewritten = node.clone().map_expressions(|own| rewrite(own, &|operand| places.shorten(operand)))?;
        count_copies(rewritten.data).map(Transformed::yes)
    };
    Ok(plan.transform_up_with_subqueries(finish)?.data)
}

pub(super) fn expression(expression: Expr, schema: &DFSchema) -> Result<Expr> {
    let places = LazyCell::new(|| DecimalPlaces::of_schema(schema));
    Ok(rewrite(expression, &|operand| places.shorten(operand))?.data)
}

/// False only for a part that `rewrite` leaves as it is.
fn may_change(part: &Expr) -> bool {
    match part {
        Expr::Cast(cast) => cast.field.data_type().is_string(),
        Expr::ScalarFunction(call) => !matches!(Kernel::of(&call.func), Some(Kernel::Arithmetic(_) | Kernel::Trim(_))),
        _ => false,
    }
}

fn rewrite(expression: Expr, shorten: &dyn Fn(&mut Expr)) -> Result<Transformed<Expr>> {
    expression.transform_up(|mut part| {
        prepare_quotients(&mut part);
        text_operands(&mut part).iter_mut().for_each(shorten);
        if let Expr::ScalarFunction(call) = &mut part {
            call.func = Adapter::wrap(Arc::clone(&call.func));
        }
        Ok(Transformed::yes(part))
    })
}
