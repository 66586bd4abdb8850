//! Answers `x > any (…)`, and an `exists` with one inequality, from the subquery's minimum or maximum.

use datafusion_common::Result;
use datafusion_expr::{Operator, binary_expr};
use datafusion_functions_aggregate::min_max::{max_udaf, min_udaf};

use super::comparison::Comparison;
use crate::kernels::ExactAggregate;
use crate::optimiser::columns::{Columns, ids_in};
use crate::optimiser::relation::{JoinKind, Relation};

pub(super) fn compare_with_extreme(join: Relation, columns: &mut Columns) -> Result<Relation> {
    let Relation::Join { kind: kind @ (JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_)), left, right, conditions } =
        join
    else {
        return Ok(join);
    };
    let sides = [&left.columns(), &right.columns()];
    let (kept, shared): (Vec<_>, Vec<_>) =
        conditions.iter().partition(|condition| ids_in(condition).is_disjoint(sides[1]));
    let comparisons: Option<Vec<Comparison>> =
        shared.into_iter().map(|condition| Comparison::of(condition, sides, columns)).collect();
    let is_key = |comparison: &Comparison| matches!(comparison.op, Operator::Eq | Operator::IsNotDistinctFrom);
    let has_one_inequality = |all: &Vec<Comparison>| {
        let others = Vec::from_iter(all.iter().filter(|comparison| !is_key(comparison)));
        matches!(others[..], [only] if only.is_above().is_some())
    };
    let Some(comparisons) = comparisons.filter(has_one_inequality) else {
        return Ok(left.join(kind, *right, conditions));
    };
    let (mut values, mut keys, mut functions, mut on) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for comparison in comparisons {
        let value = columns.add_for(comparison.other)?;
        let result = columns.add_like(value);
        values.push((value, comparison.other.clone()));
        match comparison.is_above() {
            Some(is_above) => {
                let extreme = ExactAggregate::wrap(&if is_above { min_udaf() } else { max_udaf() });
                functions.push((result, extreme.call(vec![value.expr()])));
            }
            None => keys.push((result, value)),
        }
        on.push(binary_expr(comparison.own.clone(), comparison.op, result.expr()));
    }
    on.extend(kept.into_iter().cloned());
    Ok(left.join(kind, right.compute(values).aggregate(keys, functions), on))
}
