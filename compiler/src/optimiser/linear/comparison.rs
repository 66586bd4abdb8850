//! Recognises a comparison between the two sides of a join.

use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use crate::optimiser::columns::{Columns, Ids};
use crate::optimiser::emit::join_key;
use crate::optimiser::rules::is_movable;
use crate::optimiser::sortable::{can_sort, needs_stand_in};

/// `own op other`, where each operand reads only its own side, and can be computed before the join.
pub(super) struct Comparison<'a> {
    pub(super) own: &'a Expr,
    pub(super) op: Operator,
    pub(super) other: &'a Expr,
}

impl<'a> Comparison<'a> {
    pub(super) fn of(condition: &'a Expr, [own, other]: [&Ids; 2], columns: &Columns) -> Option<Comparison<'a>> {
        let Expr::BinaryExpr(BinaryExpr { left, op, .. }) = condition else { return None };
        let (own, other) = join_key(condition, *op, own, other).filter(|_| is_movable(condition))?;
        let data_type = own.get_type(columns).ok()?;
        let is_plain = can_sort(&data_type) && !needs_stand_in(&data_type) && !data_type.is_null();
        let op = if own == &**left { *op } else { op.swap()? };
        (is_plain && other.get_type(columns).ok()? == data_type).then_some(Comparison { own, op, other })
    }

    /// For an inequality, whether it says that `own` is the larger operand.
    pub(super) fn is_above(&self) -> Option<bool> {
        match self.op {
            Operator::Gt | Operator::GtEq => Some(true),
            Operator::Lt | Operator::LtEq => Some(false),
            _ => None,
        }
    }
}
