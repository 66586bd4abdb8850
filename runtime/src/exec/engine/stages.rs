//! Cuts a query into stages wherever rows move between partitions. A run and its executors all get the same stages.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use elt_compiler::internal::{Executable, dialect};
use elt_io::base::{QuerySession, Result};
use elt_plan::fingerprint;

use super::planner::{PlannedQuery, Planner};
use crate::exec::operators::PlanRef;

/// The operators that compute each partition only from the same partition of their inputs.
const PARTITION_WISE: [&str; 23] = [
    "AggregateExec",
    "BarrierExec",
    "BoundedWindowAggExec",
    "CooperativeExec",
    "DataSourceExec",
    "EmptyExec",
    "FilterExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "InterleaveExec",
    "LocalLimitExec",
    "PartialSortExec",
    "PlaceholderRowExec",
    "ProjectionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortMergeJoinExec",
    "SortedRangeJoinExec",
    "StepExec",
    "StreamingTableExec",
    "TapExec",
    "UnnestExec",
    "WindowAggExec",
];

/// Plans a query so that its partitions share nothing.
pub(super) async fn plan(
    query: &Executable,
    planner: &Planner,
    session: impl Fn(ConfigOptions) -> QuerySession,
) -> Result<PlannedQuery> {
    let mut options = dialect().options.as_ref().clone();
    options.execution.enable_file_stream_work_stealing = false;
    let first = planner.plan(query, &session(options.clone())).await?;
    if Stages::of(&first.plan).is_ok() {
        return Ok(first);
    }
    // Some joins cannot broadcast their small side to all partitions, so try again with only partitioned joins.
    options.optimizer.hash_join_single_partition_threshold = 0;
    options.optimizer.hash_join_single_partition_threshold_rows = 0;
    let second = planner.plan(query, &session(options)).await?;
    Ok(if Stages::of(&second.plan).is_ok() { second } else { first })
}

/// Each stage comes after the stages that it reads. The last one produces the query's rows.
#[derive(Default)]
pub(in crate::exec) struct Stages(pub(in crate::exec) Vec<QueryStage>);

pub(in crate::exec) struct QueryStage {
    pub(in crate::exec) plan: PlanRef,
    /// The key by which its rows are partitioned for the next stage, and the number of partitions. Without a key, each
    /// partition of that stage gets all rows.
    pub(in crate::exec) key: Option<(Vec<Arc<dyn PhysicalExpr>>, usize)>,
    pub(in crate::exec) branches: Vec<StageBranch>,
}

/// Partitions that read the same stages. Only a union makes more than one.
pub(in crate::exec) struct StageBranch {
    pub(in crate::exec) partitions: Range<usize>,
    pub(in crate::exec) inputs: Vec<StageInput>,
}

#[derive(Clone, Debug)]
pub(in crate::exec) struct StageInput {
    /// The indices of the children that lead to the node which the other stage's rows replace.
    pub(in crate::exec) path: Vec<usize>,
    pub(in crate::exec) stage: usize,
}

/// The part of a query that cannot be divided into stages.
#[derive(Debug, thiserror::Error)]
pub(in crate::exec) enum Indivisible {
    #[error("an outer join or a subquery without equal keys")]
    JoinWithoutKeys,
    #[error("a join of unions")]
    JoinOfUnions,
    #[error("`with recursive`")]
    Recursion,
    #[error("one of its steps")]
    OtherOperator,
}

impl QueryStage {
    pub(in crate::exec) fn partitions(&self) -> usize {
        partition_count(&self.plan)
    }
}

impl Stages {
    pub(in crate::exec) fn of(plan: &PlanRef) -> Result<Stages, Indivisible> {
        // A table's rows have no order, so the partitions need not be merged at the end.
        let top = if merges_partitions(plan) && plan.fetch().is_none() { plan.children()[0] } else { plan };
        let mut stages = Stages::default();
        stages.add(top, None).map(|_| stages)
    }

    /// A hash with which an executor checks that it has the same stages as the run.
    pub(in crate::exec) fn signature(&self) -> String {
        let describe = |QueryStage { plan, key, branches }: &QueryStage| {
            let key = key.iter().flat_map(|(key, count)| key.iter().map(move |part| format!("{part} {count}")));
            let branches = branches.iter().map(|branch| format!("{:?} {:?}", branch.partitions, branch.inputs));
            Vec::from_iter(plan.schema().fields().iter().map(|field| field.name().clone()).chain(key).chain(branches))
        };
        fingerprint(&Vec::from_iter(self.0.iter().map(describe)))
    }

    fn add(&mut self, plan: &PlanRef, key: Option<(Vec<Arc<dyn PhysicalExpr>>, usize)>) -> Result<usize, Indivisible> {
        let branches = self.branches(plan, Vec::new())?;
        self.0.push(QueryStage { plan: Arc::clone(plan), key, branches });
        Ok(self.0.len() - 1)
    }

    /// Makes a stage of an exchange's input. Any other node becomes a stage together with its inputs.
    fn cut(&mut self, node: &PlanRef, path: Vec<usize>) -> Result<StageInput, Indivisible> {
        let stage = match node.downcast_ref::<RepartitionExec>().map(RepartitionExec::partitioning) {
            Some(Partitioning::Hash(key, count)) => self.add(node.children()[0], Some((key.clone(), *count)))?,
            Some(_) => return Err(Indivisible::OtherOperator),
            None => self.add(if merges_partitions(node) { node.children()[0] } else { node }, None)?,
        };
        Ok(StageInput { path, stage })
    }

    fn branches(&mut self, node: &PlanRef, path: Vec<usize>) -> Result<Vec<StageBranch>, Indivisible> {
        let (children, below) = (node.children(), |child: usize| [&path[..], &[child]].concat());
        let mut branches = vec![StageBranch { partitions: 0..partition_count(node), inputs: Vec::new() }];
        if merges_partitions(node) || node.is::<RepartitionExec>() {
            branches[0].inputs.push(self.cut(node, path)?);
        } else if node.is::<UnionExec>() {
            let mut start = 0;
            branches.clear();
            for (number, child) in children.into_iter().enumerate() {
                let shift = |StageBranch { partitions, inputs }| StageBranch {
                    partitions: start + partitions.start..start + partitions.end,
                    inputs,
                };
                branches.extend(self.branches(child, below(number))?.into_iter().map(shift));
                start += partition_count(child);
            }
        } else if let (Some(is_divisible), [left, right]) = (is_divisible_broadcast(node), &children[..]) {
            if !is_divisible && partition_count(right) > 1 {
                return Err(Indivisible::JoinWithoutKeys);
            }
            // All partitions must see the same rows, so a limit is applied once, and not by each reader.
            let input = match left.fetch() {
                Some(_) => StageInput { path: below(0), stage: self.add(left, None)? },
                None => self.cut(left, below(0))?,
            };
            branches = self.branches(right, below(1))?;
            // Ballista would compute the left side again for each branch.
            if branches.len() > 1 {
                return Err(Indivisible::JoinOfUnions);
            }
            branches.iter_mut().for_each(|branch| branch.inputs.push(input.clone()));
        } else if !PARTITION_WISE.contains(&node.name())
            || children.iter().any(|child| partition_count(child) != partition_count(node))
        {
            return Err(match node.name() {
                "RecursiveQueryExec" => Indivisible::Recursion,
                _ => Indivisible::OtherOperator,
            });
        } else if let [only] = children[..] {
            branches = self.branches(only, below(0))?;
        } else {
            for (number, child) in children.into_iter().enumerate() {
                let [own] = &self.branches(child, below(number))?[..] else { return Err(Indivisible::JoinOfUnions) };
                branches[0].inputs.extend(own.inputs.iter().cloned());
            }
        }
        Ok(branches)
    }
}

fn partition_count(plan: &PlanRef) -> usize {
    plan.output_partitioning().partition_count()
}

fn merges_partitions(node: &PlanRef) -> bool {
    node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>()
}

/// For a join that holds all of its left side in memory, whether each partition of the right side can be joined on its
/// own. `None` for any other node.
fn is_divisible_broadcast(node: &PlanRef) -> Option<bool> {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    let is_of_right = |kind: &JoinType| matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark);
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        let holds_all = *join.partition_mode() != PartitionMode::Partitioned;
        return holds_all.then(|| is_of_right(join.join_type()));
    }
    let looped = node.downcast_ref::<NestedLoopJoinExec>().map(|join| is_of_right(join.join_type()));
    looped.or((node.is::<CrossJoinExec>() || node.name() == "RangeJoinExec").then_some(true))
}
