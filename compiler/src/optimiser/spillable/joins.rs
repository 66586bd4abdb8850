//! Gives a constant key to a join that has none, so that it runs as a sort-merge join. Of the other joins without a key,
//! only an inner one with a condition can spill.

use arrow::datatypes::DataType;
use datafusion_expr::utils::can_hash;
use datafusion_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};

use crate::optimiser::columns::Columns;
use crate::optimiser::emit::join_key;
use crate::optimiser::relation::{JoinKind, Relation};

pub(super) fn with_key(
    left: Relation,
    kind: JoinKind,
    right: Relation,
    mut conditions: Vec<Expr>,
    columns: &mut Columns,
) -> Relation {
    let (left_side, right_side) = (left.columns(), right.columns());
    let is_key = |condition: &Expr| {
        let keys =
            [Operator::Eq, Operator::IsNotDistinctFrom].map(|op| join_key(condition, op, &left_side, &right_side));
        let mut types = keys.into_iter().flatten().filter_map(|(key, _)| key.get_type(columns).ok());
        types.any(|own| can_hash(&own) && !own.is_nested() && !own.is_null())
    };
    match kind {
        _ if conditions.iter().any(is_key) => left.join(kind, right, conditions),
        JoinKind::Inner if right.has_one_row() => left.join(JoinKind::Scalar, right, conditions),
        JoinKind::Inner if left.has_one_row() || !conditions.is_empty() => left.join(kind, right, conditions),
        JoinKind::Scalar => left.join(kind, right, conditions),
        _ => {
            let [one, other] = [(); 2].map(|()| columns.add(&DataType::Boolean));
            conditions.push(binary_expr(one.expr(), Operator::Eq, other.expr()));
            left.compute(vec![(one, lit(true))]).join(kind, right.compute(vec![(other, lit(true))]), conditions)
        }
    }
}
