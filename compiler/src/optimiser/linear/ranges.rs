//! Finds the joins that look for a point among ranges, as `lookup … at` does, and marks them for the runtime's range
//! join. The join keeps all of its conditions, so it has the same rows whichever operator runs it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::utils::{disjunction, split_binary};
use datafusion_expr::{Between, ColumnarValue, Expr, ExprSchemable, Operator, Volatility, create_udf, lit};

use super::comparison::Comparison;
use crate::optimiser::columns::{Columns, Id, Ids, ids_in};
use crate::optimiser::guard::case;
use crate::optimiser::relation::{JoinKind, Relation};
use crate::optimiser::rules::is_movable;

/// The name of the mark, which is a condition that is always true. Its arguments are the point, the lower bound and the
/// upper bound. Every match has its point within those bounds, where a null is no bound.
pub(crate) const IN_RANGE: &str = "InRange";

struct Bound {
    point: Expr,
    is_lower: bool,
    value: Expr,
}

pub(super) fn mark_range(join: Relation, columns: &mut Columns) -> Result<Relation> {
    let Relation::Join { kind, left, right, mut conditions } = join else { return Ok(join) };
    // Rows without a match can be kept only on the side of the points.
    let point_sides: &[usize] = match kind {
        JoinKind::Inner => &[0, 1],
        JoinKind::Left | JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => &[0],
        JoinKind::Right => &[1],
        JoinKind::Full | JoinKind::Scalar => &[],
    };
    let (sides, mut added) = ([left.columns(), right.columns()], [Vec::new(), Vec::new()]);
    let range = |&side: &usize| Some((side, find_range(&conditions, [&sides[side], &sides[1 - side]], columns)?));
    if let Some((points, values)) = point_sides.iter().find_map(range) {
        let mut ids = Vec::<Id>::new();
        for (value, side) in values.into_iter().zip([points, 1 - points, 1 - points]) {
            let id = columns.add_for(&value)?;
            added[side].push((id, value));
            ids.push(id);
        }
        let types = ids.iter().map(|id| columns.type_of(*id).clone()).collect();
        let always = Arc::new(|_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(true.into())));
        let mark = create_udf(IN_RANGE, types, DataType::Boolean, Volatility::Immutable, always);
        conditions.push(mark.call(ids.into_iter().map(Id::expr).collect()));
    }
    let [for_left, for_right] = added;
    Ok(left.compute(for_left).join(kind, right.compute(for_right), conditions))
}

/// A value of the first side, and its lower and upper bounds on the second.
fn find_range(conditions: &[Expr], sides: [&Ids; 2], columns: &Columns) -> Option<[Expr; 3]> {
    let parts = conditions.iter().flat_map(|condition| match condition.clone() {
        Expr::Between(Between { expr, negated: false, low, high }) => vec![expr.clone().gt_eq(*low), expr.lt_eq(*high)],
        other => vec![other],
    });
    let bounds = Vec::from_iter(parts.filter_map(|part| bound(&part, sides, columns)));
    bounds.iter().filter(|lower| lower.is_lower).find_map(|lower| {
        let upper = bounds.iter().find(|upper| !upper.is_lower && upper.point == lower.point)?;
        Some([lower.point.clone(), lower.value.clone(), upper.value.clone()])
    })
}

/// Takes an inequality, or one with exceptions for some ranges, as in `valid_to is null or time < valid_to`.
fn bound(condition: &Expr, sides: [&Ids; 2], columns: &Columns) -> Option<Bound> {
    let (exceptions, others): (Vec<&Expr>, Vec<&Expr>) =
        split_binary(condition, Operator::Or).into_iter().partition(|branch| ids_in(branch).is_subset(sides[1]));
    let [inequality] = others[..] else { return None };
    let comparison = Comparison::of(inequality, sides, columns).filter(|_| is_movable(condition))?;
    let null = lit(ScalarValue::try_new_null(&comparison.other.get_type(columns).ok()?).ok()?);
    let value = match disjunction(exceptions.into_iter().cloned()) {
        Some(is_open) => case(vec![(is_open, null)], comparison.other.clone()),
        None => comparison.other.clone(),
    };
    Some(Bound { point: comparison.own.clone(), is_lower: comparison.is_above()?, value })
}
