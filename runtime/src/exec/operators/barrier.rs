//! Executes the compiler's `Barrier`. It passes rows on, and hides from DataFusion all that is known about them except
//! their partitioning and their number. `tests/python/engine_reports/` has the queries that are wrong without it.

use std::fmt;
use std::future::ready;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::spilling::{restore_disk, without_disk};

#[derive(Clone, Debug)]
pub(in crate::exec) enum BarrierRequirement {
    Nothing,
    /// As `Nothing`, with the compiler's estimate of the number of rows in place of DataFusion's.
    Estimate(usize),
    /// Rows with the same key are in one partition, in this order.
    Order {
        key: Vec<Arc<dyn PhysicalExpr>>,
        order: LexOrdering,
    },
    /// Only drops empty record batches, which every barrier does.
    NoEmptyBatches,
    /// The operator below must fail rather than spill.
    NoDisk,
    /// The operators below must not start until the first record batch is asked for.
    LateStart,
}

#[derive(Debug)]
pub(in crate::exec) struct BarrierExec {
    input: Arc<dyn ExecutionPlan>,
    needs: BarrierRequirement,
    properties: Arc<PlanProperties>,
}

impl BarrierExec {
    pub(in crate::exec) fn over(input: Arc<dyn ExecutionPlan>, needs: BarrierRequirement) -> Arc<dyn ExecutionPlan> {
        let known = match &needs {
            BarrierRequirement::Nothing | BarrierRequirement::Estimate(_) => EquivalenceProperties::new(input.schema()),
            BarrierRequirement::Order { order, .. } => {
                EquivalenceProperties::new_with_orderings(input.schema(), [order.clone()])
            }
            // These are added to a finished plan, whose order must stay visible.
            BarrierRequirement::NoEmptyBatches | BarrierRequirement::NoDisk | BarrierRequirement::LateStart => {
                input.equivalence_properties().clone()
            }
        };
        let partitioning = input.output_partitioning().clone();
        let properties = PlanProperties::new(known, partitioning, input.pipeline_behavior(), input.boundedness());
        Arc::new(BarrierExec { input, needs, properties: Arc::new(properties) })
    }
}

impl DisplayAs for BarrierExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for BarrierExec {
    fn name(&self) -> &str {
        "BarrierExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match &self.needs {
            BarrierRequirement::Order { key, .. } if key.is_empty() => Distribution::SinglePartition,
            BarrierRequirement::Order { key, .. } => Distribution::KeyPartitioned(key.clone()),
            _ => Distribution::UnspecifiedDistribution,
        }])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![if let BarrierRequirement::Order { order, .. } = &self.needs { Some(order.clone().into()) } else { None }]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![matches!(&self.needs, BarrierRequirement::Order { key, .. } if !key.is_empty())]
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    /// Marks all statistics as estimates, since some operators rely on one that is marked exact.
    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(match self.needs {
            BarrierRequirement::Estimate(rows) => {
                Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows))
            }
            _ => inputs[0].as_ref().clone().to_inexact(),
        }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(BarrierExec::over(children.pop().unwrap_or_else(|| Arc::clone(&self.input)), self.needs.clone()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let context = restore_disk(context);
        let context = if let BarrierRequirement::NoDisk = self.needs { without_disk(context)? } else { context };
        let input = Arc::clone(&self.input);
        let batches = match self.needs {
            BarrierRequirement::LateStart => {
                stream::once(async move { input.execute(partition, context) }).try_flatten().boxed()
            }
            _ => input.execute(partition, context)?.boxed(),
        };
        let batches = batches.try_filter(|batch| ready(batch.num_rows() > 0));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
