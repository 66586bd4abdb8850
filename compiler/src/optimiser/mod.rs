//! Turns a typed plan into the plan that DataFusion executes. None of DataFusion's logical optimiser rules is used,
//! since many return wrong rows for some queries. `tests/python/engine_reports` has a query for each such report.
//!
//! | Stage | Takes | Gives |
//! |---|---|---|
//! | `convert` | A typed `LogicalPlan` | A `Relation`: every column has an id of its own, subqueries are joins, and ties are broken |
//! | `rules` | A `Relation` | A faster `Relation` with the same rows. This stage can be left out |
//! | `costs` | A `Relation` | A `Relation` whose joins are ordered by the sizes of the tables. This stage can be left out |
//! | `spillable` | A `Relation` | A slower `Relation` whose operators can spill to disk. Only for a query that has run out of memory |
//! | `linear` | A `Relation` | A `Relation` without the joins and windows that would take quadratic time. This stage can be left out |
//! | `sortable` | A `Relation` | A `Relation` that sorts only by plain values |
//! | `emit` | A `Relation` | A `LogicalPlan` without the columns that nothing reads |

mod barrier;
mod coalesce;
mod columns;
mod constants;
mod convert;
mod costs;
mod decorrelate;
mod emit;
mod floats;
mod guard;
mod linear;
mod long_orders;
mod only_row;
mod plain;
mod relation;
mod rules;
mod series;
mod settings;
mod sortable;
mod sorted_lists;
mod spillable;

use std::sync::Arc;

pub use barrier::Barrier;
pub(crate) use columns::{Columns, Id, Ids, ids_in, renaming, size, substitute};
pub(crate) use costs::{SizedSource, order_joins};
use datafusion_common::config::ConfigOptions;
use datafusion_common::{DFSchema, Result};
use datafusion_expr::LogicalPlan;
pub(crate) use emit::join_key;
pub(crate) use guard::case;
pub use guard::{guarded, is_harmless};
pub(crate) use linear::IN_RANGE;
pub(crate) use relation::{Aggregate, JoinKind, Relation};
pub(crate) use rules::is_movable;
pub use series::SeriesNode;
pub(crate) use settings::OptimiserSettings;
pub(crate) use sortable::can_sort;

/// A query after the stages `convert` and `rules`.
pub(crate) struct Optimised {
    pub(crate) relation: Relation,
    /// The id of each of the plan's columns.
    pub(crate) results: Vec<Id>,
    pub(crate) columns: Columns,
}

pub(crate) fn optimise(plan: &LogicalPlan, settings: &OptimiserSettings) -> Result<Optimised> {
    let mut columns = Columns::default();
    let (mut relation, results) = convert::convert(plan, &mut columns, settings)?;
    if settings.optimise {
        relation = rules::RULES.iter().try_fold(relation, |relation, rule| rule(relation, &mut columns))?;
    }
    Ok(Optimised { relation, results, columns })
}

pub(crate) struct Plans {
    pub(crate) usual: LogicalPlan,
    /// Few queries need this plan, so it is made on demand.
    pub(crate) spillable: Box<dyn Fn() -> Result<LogicalPlan> + Send + Sync>,
}

/// The stages after `rules`. The plans have the columns `results`, under the names in `schema`.
pub(crate) fn finish(
    relation: Relation,
    (results, schema): (&[Id], &DFSchema),
    columns: &mut Columns,
    optimise: bool,
) -> Result<Plans> {
    let (original, own_columns) = (relation.clone(), columns.clone());
    let (results, schema) = (results.to_vec(), schema.clone());
    let last_stages = move |mut relation: Relation, columns: &mut Columns, must_spill: bool| {
        if optimise && must_spill {
            relation = spillable::with_spillable_operators(relation, columns)?;
        }
        if optimise {
            relation = linear::without_quadratic_work(relation, columns)?;
        }
        emitted(relation, (&results, &schema), columns, optimise)
    };
    let usual = last_stages(relation, columns, false)?;
    Ok(Plans { usual, spillable: Box::new(move || last_stages(original.clone(), &mut own_columns.clone(), true)) })
}

/// Only the stages `sortable` and `emit`.
pub(crate) fn emitted(
    relation: Relation,
    (results, schema): (&[Id], &DFSchema),
    columns: &mut Columns,
    joins_by_key: bool,
) -> Result<LogicalPlan> {
    let relation = sortable::with_stand_ins(costs::without_sizes(relation)?, columns)?;
    let relation = long_orders::shortened(relation, columns)?;
    emit::PlanEmitter { columns, joins_by_key }.named(relation, results, schema)
}

/// Refuses a plan that cannot be made executable.
pub(crate) fn check(plan: &LogicalPlan, options: &Arc<ConfigOptions>) -> Result<()> {
    if plain::is_plain(plan) {
        return Ok(());
    }
    // Breaking ties never fails, so the search for keys is skipped.
    let settings = OptimiserSettings { options, optimise: false, is_shown: false, is_unique: &|_, _| true };
    let mut columns = columns::Columns::default();
    let (relation, _) = convert::convert(plan, &mut columns, &settings)?;
    constants::ConstantFolder::new(Arc::clone(options)).check_patterns(&relation, &columns)
}
