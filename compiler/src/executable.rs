//! The last stage of planning, which the runtime calls on a lowered rule or query.

use std::sync::Arc;

use datafusion_common::Result;
use datafusion_expr::{Expr, LogicalPlan};
use elt_plan::Pipeline;

use crate::analysis::is_unique;
use crate::optimiser::{self, Optimised, OptimiserSettings, Plans, SizedSource};
use crate::sql::{ResolvedTable, analyse, dialect};

/// What a plan is executed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Store,
    /// The rows are only shown, so a final `limit` without an order may return any rows.
    Show,
    /// As `Store`, with no optimisation. Tests compare the two.
    Reference,
}

/// A plan for DataFusion's physical planner. It is behind a trait object for the same reason as the runtime's `Erased`.
pub struct Executable(Box<dyn AsRef<Plans> + Send + Sync>);

impl Executable {
    /// The function that marks a join as one of points and ranges. See `optimiser/linear/ranges.rs`.
    pub const IN_RANGE: &str = optimiser::IN_RANGE;

    pub(crate) fn new(plans: Plans) -> Executable {
        Executable(Box::new(Box::new(plans)))
    }

    pub fn plan(&self) -> &LogicalPlan {
        &(*self.0).as_ref().usual
    }

    /// A slower plan with the same rows, whose operators can spill to disk.
    pub fn spillable_plan(&self) -> Result<LogicalPlan> {
        ((*self.0).as_ref().spillable)()
    }
}

impl ResolvedTable {
    /// Tells the optimiser how many rows the table has.
    pub fn with_rows(self, rows: u64) -> ResolvedTable {
        ResolvedTable { source: Arc::new(SizedSource { source: self.source, rows }), ..self }
    }
}

/// `pipeline` has the keys of the tables that the plan reads.
pub fn executable(plan: LogicalPlan, pipeline: &Pipeline, goal: Goal) -> Result<Executable> {
    let plan = analyse(plan)?;
    let Optimised { mut relation, results, mut columns } = optimised(&plan, pipeline, goal)?;
    if goal != Goal::Reference {
        relation = optimiser::order_joins(relation, pipeline)?;
    }
    optimiser::finish(relation, (&results, plan.schema()), &mut columns, goal != Goal::Reference).map(Executable::new)
}

/// `plan` must have been analysed.
pub(crate) fn optimised(plan: &LogicalPlan, pipeline: &Pipeline, goal: Goal) -> Result<Optimised> {
    let is_unique = |plan: &LogicalPlan, values: &[Expr]| is_unique(plan, values, &|name| pipeline.node(name));
    let settings = OptimiserSettings {
        options: &dialect().options,
        optimise: goal != Goal::Reference,
        is_shown: goal == Goal::Show,
        is_unique: &is_unique,
    };
    optimiser::optimise(plan, &settings)
}
