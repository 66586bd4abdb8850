//! A plan node that passes its input's rows through a function of ours.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties, execute_stream,
};
use elt_io::base::Rows;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

pub(crate) type StepFunction = Arc<dyn Fn(SendableRecordBatchStream, Arc<TaskContext>) -> Rows + Send + Sync>;

/// Which rows must go to the same call of the function.
#[derive(Clone)]
pub(crate) enum StepGrouping {
    Any,
    All,
    /// As `All`, but several partitions take their record batches from the function's one result.
    Shared {
        partitions: usize,
        result: Arc<OnceLock<Arc<Mutex<Rows>>>>,
    },
    /// Rows with equal values of these expressions.
    ByKey(Vec<Arc<dyn PhysicalExpr>>),
}

#[derive(Clone)]
pub(crate) struct StepExec {
    input: Arc<dyn ExecutionPlan>,
    grouping: StepGrouping,
    run: StepFunction,
    properties: Arc<PlanProperties>,
    /// The name of the node that it replaces in a finished plan. It then keeps that node's name and properties.
    replaces: Option<String>,
}

impl StepExec {
    pub(crate) fn over(
        input: Arc<dyn ExecutionPlan>,
        schema: SchemaRef,
        grouping: StepGrouping,
        run: StepFunction,
    ) -> Arc<dyn ExecutionPlan> {
        let partitioning = Partitioning::UnknownPartitioning(match grouping {
            StepGrouping::All => 1,
            StepGrouping::Shared { partitions, .. } => partitions,
            StepGrouping::Any | StepGrouping::ByKey(_) => input.output_partitioning().partition_count(),
        });
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Arc::new(StepExec { input, grouping, run, properties: Arc::new(properties), replaces: None })
    }

    pub(crate) fn instead_of(
        node: &dyn ExecutionPlan,
        input: Arc<dyn ExecutionPlan>,
        run: StepFunction,
    ) -> Arc<dyn ExecutionPlan> {
        Arc::new(StepExec {
            input,
            grouping: StepGrouping::Any,
            run,
            properties: Arc::clone(node.properties()),
            replaces: Some(node.name().to_owned()),
        })
    }
}

impl fmt::Debug for StepExec {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        self.replaces.as_deref().unwrap_or("StepExec")
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match &self.grouping {
            StepGrouping::ByKey(key) => Distribution::KeyPartitioned(key.clone()),
            StepGrouping::Any | StepGrouping::All | StepGrouping::Shared { .. } => {
                Distribution::UnspecifiedDistribution
            }
        }])
    }

    /// Spreading the input of a shared result over partitions would only lose its order.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![!matches!(self.grouping, StepGrouping::Shared { .. })]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().unwrap_or_else(|| Arc::clone(&self.input));
        if self.replaces.is_some() {
            return Ok(Arc::new(StepExec { input, ..Arc::unwrap_or_clone(self) }));
        }
        Ok(StepExec::over(input, self.schema(), self.grouping.clone(), Arc::clone(&self.run)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = match &self.grouping {
            StepGrouping::Shared { result, .. } => {
                let start = || match execute_stream(Arc::clone(&self.input), Arc::clone(&context)) {
                    Ok(input) => (self.run)(input, Arc::clone(&context)),
                    Err(error) => stream::iter([Err(error.into())]).boxed(),
                };
                let shared = Arc::clone(result.get_or_init(|| Arc::new(Mutex::new(start().fuse().boxed()))));
                let next = |shared: Arc<Mutex<Rows>>| async move {
                    let rows = shared.lock().await.next().await;
                    rows.map(|rows| (rows.map_err(Into::into), shared))
                };
                return Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::unfold(shared, next))));
            }
            StepGrouping::All => execute_stream(Arc::clone(&self.input), Arc::clone(&context))?,
            _ => self.input.execute(partition, Arc::clone(&context))?,
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), (self.run)(input, context).map_err(Into::into))))
    }
}
