//! Computes once what several values have in common, such as `price * (1 - discount)` in two sums.

use std::collections::HashMap;

use datafusion_common::Result;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::{BinaryExpr, Expr, Operator};

use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::relation::Relation;

pub(super) fn compute_shared_values_once(relation: Relation, columns: &mut Columns) -> Result<Relation> {
    match relation.map_inputs(|input| compute_shared_values_once(input, columns))? {
        Relation::Compute { input, values } => compute(*input, values, columns),
        other => Ok(other),
    }
}

fn compute(input: Relation, values: Vec<(Id, Expr)>, columns: &mut Columns) -> Result<Relation> {
    let mut counts: HashMap<&Expr, usize> = HashMap::new();
    for (_, value) in &values {
        value.apply(|part| {
            let count = counts.entry(part).or_default();
            *count += 1;
            Ok(if *count > 1 || is_conditional(part) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })?;
    }
    let is_shared = |part: &Expr| {
        !matches!(part, Expr::Column(_) | Expr::Literal(..)) && counts.get(part) > Some(&1) && !part.is_volatile()
    };
    let (mut shared, mut rewritten) = (Vec::<(Id, Expr)>::new(), Vec::new());
    for (id, value) in &values {
        let value = value.clone().transform_down(|part| {
            if !is_shared(&part) {
                return Ok(Transformed::no(part));
            }
            let index = shared.iter().position(|(_, known)| *known == part).unwrap_or(shared.len());
            if index == shared.len() {
                shared.push((columns.add_for(&part)?, part));
            }
            Ok(Transformed::yes(shared[index].0.expr()))
        })?;
        rewritten.push((*id, value.data));
    }
    Ok(if shared.is_empty() { input } else { compute(input, shared, columns)? }.compute(rewritten))
}

/// Whether some of its operands are not computed for every row, and might fail for the others.
fn is_conditional(expression: &Expr) -> bool {
    matches!(expression, Expr::Case(_) | Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }))
}
