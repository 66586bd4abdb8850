//! Says whether it matters which rows an expression sees.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, binary_expr, cast, col, lit};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use elt_compiler::internal::Executable;

/// Whether it cannot fail, and has the same value for the same row. It may then be evaluated for more rows or fewer.
pub(super) fn is_harmless(expression: &Arc<dyn PhysicalExpr>) -> bool {
    let matters = |part: &Arc<dyn PhysicalExpr>| {
        Ok(part.is_volatile_node() || outline(part).is_some_and(|own| !Executable::is_harmless(&own)))
    };
    matches!(expression.exists(matters), Ok(false))
}

/// The top of an expression in the form that the compiler judges. `None` for an operator that never fails.
fn outline(expression: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
    let operand = |own: &Arc<dyn PhysicalExpr>| match own.downcast_ref::<Literal>() {
        Some(literal) => lit(literal.value().clone()),
        None => col("operand"),
    };
    if let Some(binary) = expression.downcast_ref::<BinaryExpr>() {
        return Some(binary_expr(operand(binary.left()), *binary.op(), operand(binary.right())));
    }
    if let Some(own) = expression.downcast_ref::<CastExpr>() {
        return Some(cast(operand(own.expr()), own.cast_type().clone()));
    }
    let call = expression.downcast_ref::<ScalarFunctionExpr>()?;
    Some(call.fun().call(call.args().iter().map(operand).collect()))
}
