//! Rewrites the joins and windows for which DataFusion would take quadratic time. Refresh and tracing never see the
//! result, since this stage comes after them.

mod comparison;
mod extremes;
mod frames;
mod ranges;

use datafusion_common::Result;
pub(crate) use ranges::IN_RANGE;

use super::columns::Columns;
use super::relation::Relation;

pub(super) fn without_quadratic_work(relation: Relation, columns: &mut Columns) -> Result<Relation> {
    match relation.map_inputs(|input| without_quadratic_work(input, columns))? {
        join @ Relation::Join { .. } => ranges::mark_range(extremes::compare_with_extreme(join, columns)?, columns),
        Relation::Window { input, partition, order, mut functions } => {
            functions.iter_mut().try_for_each(|(_, function)| frames::update_incrementally(function, columns))?;
            Ok(Relation::Window { input, partition, order, functions })
        }
        other => Ok(other),
    }
}
