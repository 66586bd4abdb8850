//! Rewrites the operators that cannot spill to disk as sorts, groupings and joins that can. The result is slower, so it
//! is used only after a query has run out of memory.

mod distinct;
mod grouping_sets;
mod joins;
mod percentiles;
mod rows;
mod windows;

use datafusion_common::Result;

use super::columns::Columns;
use super::relation::{Aggregate, Relation};

pub(super) fn with_spillable_operators(relation: Relation, columns: &mut Columns) -> Result<Relation> {
    match relation.map_inputs(|input| with_spillable_operators(input, columns))? {
        Relation::Aggregate(aggregate) if holds_values(&aggregate, columns) => {
            let aggregate = grouping_sets::as_plain_grouping(aggregate, columns)?;
            let (aggregate, mut results) = percentiles::rank_first(aggregate, columns)?;
            if !aggregate.functions.iter().any(|(_, function)| distinct::distinct_argument(function, columns).is_some())
            {
                return Ok(Relation::Aggregate(aggregate).compute(results));
            }
            let (aggregate, defaults) = distinct::group_values_first(aggregate, columns)?;
            // This finds what was `median(distinct x)`.
            let (aggregate, later) = percentiles::rank_first(aggregate, columns)?;
            results.extend(later);
            Ok(Relation::Aggregate(aggregate).compute(defaults).compute(results))
        }
        Relation::Join { kind, left, right, conditions } => {
            Ok(joins::with_key(*left, kind, *right, conditions, columns))
        }
        Relation::Window { input, partition, order, functions } => {
            Ok(windows::in_two_passes(*input, partition, order, functions, columns))
        }
        other => Ok(other),
    }
}

/// Whether one group's state grows with its rows, although its result does not.
fn holds_values(aggregate: &Aggregate, columns: &Columns) -> bool {
    aggregate.functions.iter().any(|(_, function)| {
        distinct::distinct_argument(function, columns).or(percentiles::ranked_argument(function, columns)).is_some()
    })
}
