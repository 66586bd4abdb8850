//! Gives a constant key to a join that has none, so that it runs as a sort-merge join. Of the other joins without a
//! key, only an inner one with a condition can spill.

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
    let key_types = |op: Operator| {
        let keys = conditions.iter().filter_map(|condition| join_key(condition, op, &left_side, &right_side));
        let types = keys.filter_map(|(key, _)| key.get_type(columns).ok());
        let types = Vec::from_iter(types.filter(|own| can_hash(own) && !own.is_nested() && !own.is_null()));
        (!types.is_empty()).then_some((op, types))
    };
    // `emit` takes the keys of only one operator.
    let keys = key_types(Operator::Eq).or_else(|| key_types(Operator::IsNotDistinctFrom));
    let (op, types) = keys.unwrap_or((Operator::Eq, Vec::new()));
    let has_usable_keys = !types.is_empty() && !types.iter().any(|own| needs_float_key(kind, own));
    match kind {
        _ if has_usable_keys => left.join(kind, right, conditions),
        JoinKind::Inner if right.has_one_row() => left.join(JoinKind::Scalar, right, conditions),
        JoinKind::Inner if left.has_one_row() || !conditions.is_empty() => left.join(kind, right, conditions),
        JoinKind::Scalar => left.join(kind, right, conditions),
        _ => {
            let [one, other] = [(); 2].map(|()| columns.add(&DataType::Float32));
            conditions.push(binary_expr(one.expr(), op, other.expr()));
            left.compute(vec![(one, lit(0.0_f32))]).join(kind, right.compute(vec![(other, lit(0.0_f32))]), conditions)
        }
    }
}

/// DataFusion's sort-merge join for `in` and `exists` refuses a key of such a type, unless another key is a float. See
/// `tests/python/test_sorted_joins.py`.
fn needs_float_key(kind: JoinKind, key: &DataType) -> bool {
    use DataType::{Decimal256, Duration, Interval, Time32, Time64, Timestamp};
    matches!(kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_))
        && matches!(key, Timestamp(_, Some(_)) | Time32(_) | Time64(_) | Duration(_) | Interval(_) | Decimal256(..))
}
