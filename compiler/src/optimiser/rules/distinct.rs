//! Computes `count(distinct x)` by grouping on `x` first, which is quicker than a set for each group, and can spill.

use datafusion_common::Result;
use datafusion_expr::Expr;
use datafusion_expr::expr::AggregateFunctionParams;

use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::relation::{Aggregate, Relation};

pub(super) fn group_distinct_arguments(relation: Relation, columns: &mut Columns) -> Result<Relation> {
    let relation = relation.map_inputs(|input| group_distinct_arguments(input, columns))?;
    let Relation::Aggregate(aggregate) = relation else { return Ok(relation) };
    let Some(argument) = shared_argument(&aggregate) else { return Ok(Relation::Aggregate(aggregate)) };
    let Aggregate { input, keys, mut functions, .. } = aggregate;
    let value = columns.add_like(argument);
    let (mut inner_keys, mut outer_keys) = (vec![(value, argument)], Vec::new());
    for (result, source) in keys {
        let between = columns.add_like(source);
        inner_keys.push((between, source));
        outer_keys.push((result, between));
    }
    for (_, function) in &mut functions {
        if let Expr::AggregateFunction(call) = function {
            (call.params.distinct, call.params.args) = (false, vec![value.expr()]);
        }
    }
    Ok(input.aggregate(inner_keys, Vec::new()).aggregate(outer_keys, functions))
}

/// The column whose distinct values all the functions take, if there is one.
fn shared_argument(aggregate: &Aggregate) -> Option<Id> {
    let mut arguments = aggregate.functions.iter().map(|(_, function)| match function {
        Expr::AggregateFunction(call) => match &call.params {
            AggregateFunctionParams { args, distinct: true, filter: None, order_by, .. }
                if args.len() == 1 && order_by.is_empty() =>
            {
                Id::of(&args[0])
            }
            _ => None,
        },
        _ => None,
    });
    let first = arguments.next()??;
    (aggregate.sets.is_none() && arguments.all(|other| other == Some(first))).then_some(first)
}
