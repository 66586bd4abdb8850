//! Makes a physical plan, with our operators for the compiler's own plan nodes.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{LexOrdering, create_physical_expr, create_physical_sort_exprs};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use elt_compiler::internal::{
    Barrier, Executable, KeyedNode, PythonNode, RowCheckNode, SeriesNode, TotalsNode, guarded,
};
use elt_io::base::{Erased, QuerySession};

use crate::exec::fold::FoldStep;
use crate::exec::operators::{BarrierExec, BarrierRequirement, StepExec, StepGrouping, TapExec, series};
use crate::exec::python::PythonRunner;
use crate::exec::row_checks::{RowCheck, RowChecker};
use crate::exec::totals::TotalsWriter;

/// Holds what a rule's steps need. A plain query has none of these.
#[derive(Clone, Default)]
pub(crate) struct Planner {
    pub(crate) checker: Option<Arc<RowChecker>>,
    pub(crate) fold_step: Option<Arc<FoldStep>>,
    pub(crate) python: Option<PythonRunner>,
    pub(crate) totals: Option<Arc<TotalsWriter>>,
}

/// A query that is ready to run.
pub(crate) struct PlannedQuery {
    pub(crate) plan: Arc<dyn ExecutionPlan>,
    pub(crate) context: Arc<TaskContext>,
}

impl Planner {
    /// This does not call the session's own planner, which would run DataFusion's logical optimiser.
    pub(crate) async fn plan(&self, query: &Executable, session: &QuerySession) -> elt_io::base::Result<PlannedQuery> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(self.clone())]);
        let is_low_memory = !session.config().options().optimizer.prefer_hash_join;
        let spillable = is_low_memory.then(|| query.spillable_plan().map(Erased::new)).transpose()?;
        Ok(PlannedQuery {
            plan: planner.create_physical_plan(spillable.as_deref().unwrap_or(query.plan()), &**session).await?,
            context: session.task_ctx(),
        })
    }
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        logical_inputs: &[&LogicalPlan],
        physical_inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let Some(node) = node.as_any().downcast_ref::<SeriesNode>() {
            return Ok(Some(series(node, session.config().batch_size())?));
        }
        let ([logical], [input]) = (logical_inputs, physical_inputs) else { return Ok(None) };
        let schema = Arc::clone(node.schema().inner());
        let physical =
            |expression: &Expr| create_physical_expr(expression, logical.schema(), session.execution_props(), context);
        if let Some(barrier) = node.as_any().downcast_ref::<Barrier>() {
            let needs = barrier.rows.map_or(BarrierRequirement::Nothing, BarrierRequirement::Estimate);
            let plain = BarrierExec::over(Arc::clone(input), needs);
            let key = barrier.partition.iter().map(physical).collect::<Result<_>>()?;
            let order =
                create_physical_sort_exprs(&barrier.order, logical.schema(), session.execution_props(), context)?;
            return Ok(Some(match LexOrdering::new(order) {
                Some(order) => BarrierExec::over(plain, BarrierRequirement::Order { key, order }),
                None => plain,
            }));
        }
        if let (Some(keep), Some(checker)) = (node.as_any().downcast_ref::<RowCheckNode>(), &self.checker) {
            let condition = physical(&guarded(keep.condition.clone())?)?;
            let details = keep.details.iter().map(physical).collect::<Result<_>>()?;
            let check = RowCheck::new(checker, keep, condition, details, Arc::clone(&schema));
            let run = Arc::new(move |rows, _| Arc::clone(&check).apply(rows));
            return Ok(Some(StepExec::over(Arc::clone(input), schema, StepGrouping::Any, run)));
        }
        if let (Some(totals), Some(writer)) = (node.as_any().downcast_ref::<TotalsNode>(), &self.totals) {
            let stored = totals.stored.iter().map(physical).collect::<Result<_>>()?;
            return Ok(Some(TapExec::over(Arc::clone(input), Arc::new(writer.tap(totals, stored, &input.schema())?))));
        }
        if let (Some(python), Some(runner)) = (node.as_any().downcast_ref::<PythonNode>(), &self.python) {
            return Ok(Some(runner.plan(&python.step, Arc::clone(input), session.config().target_partitions())));
        }
        let Some(fold_step) = self.fold_step.as_ref().filter(|_| node.as_any().is::<KeyedNode>()) else {
            return Ok(None);
        };
        Ok(Some(fold_step.plan(Arc::clone(input), schema, session).await?))
    }
}
