//! Computes any number of `distinct` aggregates with two groupings, and reads the input once.
//!
//! Each row is repeated: once for each distinct argument, and once more for all other aggregates. The first grouping is
//! also by the copy's number and its value. So it leaves each distinct value once, and one row with the other results.

use datafusion_common::Result;
use datafusion_expr::{Expr, lit};
use datafusion_functions_aggregate::first_last::first_value_udaf;

use super::rows::{null_like, repeated, restricted};
use crate::optimiser::columns::{Columns, Id};
use crate::optimiser::guard::case;
use crate::optimiser::relation::Aggregate;
use crate::optimiser::sortable::can_sort;

/// The number of the copy for the aggregates that are not `distinct`, if there are any.
const OTHERS: usize = 0;

/// A list of distinct values is left as it is, since the result itself holds them all.
pub(super) fn distinct_argument(function: &Expr, columns: &Columns) -> Option<Id> {
    let Expr::AggregateFunction(call) = function else { return None };
    let (first, constants) = call.params.args.split_first()?;
    let applies = call.params.distinct
        && call.params.order_by.is_empty()
        && call.func.name() != "array_agg"
        && constants.iter().all(|argument| argument.as_literal().is_some());
    Id::of(first).filter(|id| applies && can_sort(columns.type_of(*id)) && !columns.type_of(*id).is_null())
}

/// Returns the second grouping, and the results that must be computed from it.
pub(super) fn group_values_first(aggregate: Aggregate, columns: &mut Columns) -> Result<(Aggregate, Vec<(Id, Expr)>)> {
    let Aggregate { input, keys, functions, .. } = aggregate;
    let (mut distinct, others): (Vec<_>, Vec<_>) =
        functions.into_iter().partition(|(_, function)| distinct_argument(function, columns).is_some());
    let (mut arguments, first_copy) = (Vec::new(), usize::from(!others.is_empty()));
    let mut argument_of = Vec::new();
    for (_, function) in &mut distinct {
        let (Some(id), Expr::AggregateFunction(call)) = (distinct_argument(function, columns), function) else {
            continue;
        };
        let argument = (id, call.params.filter.take());
        let index = arguments.iter().position(|known| *known == argument).unwrap_or(arguments.len());
        arguments.extend((index == arguments.len()).then_some(argument));
        argument_of.push(index);
    }
    let (rows, copy) = repeated(*input, first_copy + arguments.len(), columns)?;
    let is_copy = |column: Id, number: usize| column.expr().eq(lit(number as i64));

    // Arguments of one type share a column, so that a group's key does not grow with their number.
    let (mut shared, mut column_of) = (Vec::<(Id, Vec<(Expr, Expr)>)>::new(), Vec::new());
    for (index, (id, filter)) in arguments.into_iter().enumerate() {
        let same_type = shared.iter().position(|(own, _)| columns.type_of(*own) == columns.type_of(id));
        let column = same_type.unwrap_or(shared.len());
        shared.extend(same_type.is_none().then(|| (columns.add_like(id), Vec::new())));
        let is_wanted = filter.into_iter().fold(is_copy(copy, first_copy + index), |own, filter| own.and(*filter));
        shared[column].1.push((is_wanted, id.expr()));
        column_of.push(column);
    }
    let values = shared.into_iter().map(|(id, branches)| Ok((id, case(branches, null_like(id, columns)?))));
    let values = values.collect::<Result<Vec<_>>>()?;
    let mut as_key = |source: Id| (columns.add_like(source), source);
    let (copy_key, value_keys) = (as_key(copy), Vec::from_iter(values.iter().map(|(id, _)| as_key(*id))));
    let own_keys = Vec::from_iter(keys.iter().map(|(_, source)| as_key(*source)));

    for ((_, function), index) in distinct.iter_mut().zip(argument_of) {
        if let Expr::AggregateFunction(call) = function {
            (call.params.distinct, call.params.args[0]) = (false, value_keys[column_of[index]].0.expr());
            call.params.filter = Some(Box::new(is_copy(copy_key.0, first_copy + index)));
        }
    }
    let (mut first_functions, mut functions, mut defaults) = (Vec::new(), distinct, Vec::new());
    for (mut id, function) in others {
        let Expr::AggregateFunction(call) = &function else { continue };
        // Without keys there is a result even for no rows, such as a count of 0.
        let empty = call.func.default_value(columns.type_of(id))?;
        if keys.is_empty() && !empty.is_null() {
            let found = columns.add_like(id);
            defaults.push((id, case(vec![(found.expr().is_null(), lit(empty))], found.expr())));
            id = found;
        }
        let result = columns.add_like(id);
        first_functions.push((result, restricted(function, is_copy(copy, OTHERS))));
        functions.push((id, restricted(first_value_udaf().call(vec![result.expr()]), is_copy(copy_key.0, OTHERS))));
    }
    let keys = keys.iter().zip(&own_keys).map(|((result, _), (between, _))| (*result, *between)).collect();
    let input = rows.compute(values).aggregate([own_keys, vec![copy_key], value_keys].concat(), first_functions);
    Ok((Aggregate { input: Box::new(input), keys, sets: None, functions }, defaults))
}
