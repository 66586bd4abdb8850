//! Runs the `filter` step, and counts the rows that it drops.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, create_physical_expr};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use elt_compiler::internal::{Keep, guard_conditions, guarded};
use futures::StreamExt;

const FILTERED: &str = "rows_filtered";

/// The rows that the `filter` steps of a finished plan dropped.
pub(crate) fn rows_filtered(plan: &dyn ExecutionPlan) -> u64 {
    let own =
        plan.metrics().and_then(|metrics| metrics.sum_by_name(FILTERED)).map_or(0, |count| count.as_usize() as u64);
    own + plan.children().into_iter().map(|child| rows_filtered(child.as_ref())).sum::<u64>()
}

#[derive(Debug)]
pub(super) struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Planner)])
            .create_physical_plan(&guard_conditions(plan.clone())?, session)
            .await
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
        let (Some(keep), [logical], [input]) = (node.as_any().downcast_ref::<Keep>(), logical_inputs, physical_inputs)
        else {
            return Ok(None);
        };
        let condition = create_physical_expr(
            guarded(&keep.condition)?.as_ref().unwrap_or(&keep.condition),
            logical.schema(),
            session.execution_props(),
            context,
        )?;
        Ok(Some(KeepExec::over(Arc::clone(input), condition, Arc::clone(node.schema().inner()))))
    }
}

#[derive(Debug)]
struct KeepExec {
    input: Arc<dyn ExecutionPlan>,
    condition: Arc<dyn PhysicalExpr>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl KeepExec {
    fn over(
        input: Arc<dyn ExecutionPlan>,
        condition: Arc<dyn PhysicalExpr>,
        schema: SchemaRef,
    ) -> Arc<dyn ExecutionPlan> {
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Arc::new(KeepExec {
            input,
            condition,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl DisplayAs for KeepExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "KeepExec: {}", self.condition)
    }
}

impl ExecutionPlan for KeepExec {
    fn name(&self) -> &str {
        "KeepExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        visit(&self.condition)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().unwrap_or_else(|| Arc::clone(&self.input));
        Ok(KeepExec::over(input, Arc::clone(&self.condition), self.schema()))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (condition, schema) = (Arc::clone(&self.condition), self.schema());
        let filtered = MetricBuilder::new(&self.metrics).counter(FILTERED, partition);
        let kept = self.input.execute(partition, context)?.map(move |rows| {
            let rows = rows?;
            let kept = filter_record_batch(
                &rows,
                as_boolean_array(&condition.evaluate(&rows)?.into_array(rows.num_rows())?)?,
            )?;
            filtered.add(rows.num_rows() - kept.num_rows());
            let options = RecordBatchOptions::new().with_row_count(Some(kept.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), kept.columns().to_vec(), &options)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), kept)))
    }
}
