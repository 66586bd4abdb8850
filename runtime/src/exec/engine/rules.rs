//! The physical optimiser rules and options that are on. All others are off.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, Column, TryCastExpr};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::combine_partial_final_agg::CombinePartialFinalAggregate;
use datafusion::physical_optimizer::ensure_coop::EnsureCooperative;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::output_requirements::OutputRequirements;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::{ProjectionExec, try_embed_projection};

use crate::exec::grouping::group_partially;
use crate::exec::operators::{
    BarrierExec, BarrierRequirement, PlanRef, drop_repeated_members, join_by_sorting, join_ranges, own_sort,
    stream_window,
};
use crate::exec::shortcuts::{merge_projections, project_with_shortcuts};
use crate::exec::table_scan::{FilterByJoinKeys, move_into_scan};

type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Returns the rules in order. Without `optimise`, it returns only those marked `true`, which a plan needs in order to
/// run. The differential test compares the results of both lists. Barriers hide constants and sort orders, so no rule
/// can be wrong about those.
pub(super) fn physical_rules(optimise: bool) -> Vec<PhysicalRule> {
    let rules: [(PhysicalRule, bool); _] = [
        // Keeps the order of a query's result. Tested by `tests/cases/sql/ordering.case`.
        (Arc::new(OutputRequirements::new_add_mode()), true),
        // These two are tested by `tests/python/test_spilling.py`.
        (Arc::new(EachNode("JoinRanges", join_ranges)), false),
        (Arc::new(EachNode("JoinBySorting", join_by_sorting)), false),
        // Holds the smaller side of a join in memory. Tested by `tests/cases/sql/filters.case`.
        (Arc::new(JoinSelection::new()), false),
        // Tested by `tests/python/engine_reports/`, on tables of several files.
        (Arc::new(EachNode("SkipRowGroups", skip_row_groups)), false),
        // These three are tested by `tests/python/test_table_scans.py`.
        (Arc::new(EachNode("MoveIntoScan", move_into_scan)), false),
        (Arc::new(EachNode("MergeProjections", merge_projections)), false),
        (Arc::new(EachNode("ProjectWithShortcuts", project_with_shortcuts)), false),
        // Adds the shuffles and sorts that operators ask for. Tested by `tests/cases/sql/ordering.case`.
        (Arc::new(EnsureRequirements::new()), true),
        // Aggregates in one phase if there is no shuffle between the two. Tested by `tests/cases/sql/grouping.case`.
        (Arc::new(CombinePartialFinalAggregate::new()), false),
        // Tested by `tests/python/test_table_scans.py`.
        (Arc::new(FilterByJoinKeys), false),
        // Tested by `tests/cases/sql/filters.case`.
        (Arc::new(EachNode("CopyOnlyNeededColumns", copy_only_needed_columns)), false),
        (Arc::new(OutputRequirements::new_remove_mode()), true),
        // Lets a signal stop a long query. Tested by `tests/suite/faults.rs`.
        (Arc::new(EnsureCooperative::new()), true),
        // Changes nothing. It refuses a plan in which an operator's requirements are not met.
        (Arc::new(SanityCheckPlan::new()), true),
        // Tested by `tests/suite/faults.rs` and `tests/cases/sql/guards.case`.
        (Arc::new(EachNode("GuardJoins", guard_join)), true),
        // Tested by `tests/python/test_spilling.py`.
        (Arc::new(EachNode("DropRepeatedMembers", drop_repeated_members)), false),
        // Tested by `tests/python/test_table_scans.py`.
        (Arc::new(EachNode("GroupPartially", group_partially)), false),
        // These two come last, since their nodes ask for no order of their input. Tested by `tests/suite/faults.rs`.
        (Arc::new(EachNode("OwnSort", own_sort)), false),
        (Arc::new(EachNode("StreamWindows", stream_window)), true),
    ];
    rules.into_iter().filter(|(_, is_needed)| optimise || *is_needed).map(|(rule, _)| rule).collect()
}

/// Switches off optimisations that the operators and the rules above would apply by default.
pub(super) fn restrict(options: &mut ConfigOptions) {
    let optimizer = &mut options.optimizer;
    // Dynamic filters skip files that hold rows of the result (apache/datafusion#24816, #25999).
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    // Interleaving the inputs of a union fails for some plans (apache/datafusion#24959).
    optimizer.prefer_existing_union = true;
}

/// A rule that visits each node, from the leaves up, and may return a replacement for it.
#[derive(Debug)]
struct EachNode(&'static str, fn(&PlanRef, &ConfigOptions) -> Result<Option<PlanRef>>);

impl PhysicalOptimizerRule for EachNode {
    fn optimize(&self, plan: PlanRef, options: &ConfigOptions) -> Result<PlanRef> {
        let replace = |node| Ok(self.1(&node, options)?.map_or(Transformed::no(node), Transformed::yes));
        Ok(plan.transform_up(replace)?.data)
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Passes a filter to the Parquet scan right below it, which then skips row groups by their statistics.
fn skip_row_groups(node: &PlanRef, options: &ConfigOptions) -> Result<Option<PlanRef>> {
    let Some(filter) = node.downcast_ref::<FilterExec>() else { return Ok(None) };
    let (input, schema) = (filter.input(), filter.input().schema());
    let is_more_than_scan = |part: &PlanRef| {
        Ok(match part.downcast_ref::<ProjectionExec>() {
            Some(projection) => !projection.expr().iter().all(|value| value.expr.is::<Column>()),
            None => !matches!(part.name(), "DataSourceExec" | "UnionExec"),
        })
    };
    // Statistics leave NaN out, and a cast need not keep the order of values.
    let has_unsafe_statistics = |part: &Arc<dyn PhysicalExpr>| {
        Ok(part.is::<CastExpr>() || part.is::<TryCastExpr>() || part.data_type(&schema)?.is_floating())
    };
    if input.exists(is_more_than_scan)? {
        return Ok(None);
    }
    let usable = split_conjunction(filter.predicate())
        .into_iter()
        .filter(|part| matches!(part.exists(has_unsafe_statistics), Ok(false)));
    let Some(usable) = conjunction_opt(usable.cloned()) else { return Ok(None) };
    let pushed = FilterPushdown::new().optimize(Arc::new(FilterExec::try_new(usable, Arc::clone(input))?), options)?;
    let scan = pushed.downcast_ref::<FilterExec>().map_or(&pushed, FilterExec::input);
    replace_children_if_necessary(Arc::clone(node), vec![Arc::clone(scan)]).map(Some)
}

/// Makes a filter or a hash join copy only the columns that the next node reads.
fn copy_only_needed_columns(node: &PlanRef, _: &ConfigOptions) -> Result<Option<PlanRef>> {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(None) };
    let input = projection.input();
    match (input.downcast_ref::<FilterExec>(), input.downcast_ref::<HashJoinExec>()) {
        (Some(filter), _) if filter.projection().is_none() => try_embed_projection(projection, filter),
        (_, Some(join)) if !join.contains_projection() => try_embed_projection(projection, join),
        _ => Ok(None),
    }
}

/// A join may return an empty record batch. Some functions fail on that, and so does a constant such as `1 % 0`
/// (`tests/cases/sql/guards.case`). Also, an outer nested loop join that spills loses or repeats its unmatched rows
/// (apache/datafusion#24745, `an_outer_join_without_a_key_is_right_when_it_is_larger_than_memory`).
fn guard_join(node: &PlanRef, _: &ConfigOptions) -> Result<Option<PlanRef>> {
    let is_outer = node.downcast_ref::<NestedLoopJoinExec>().is_some_and(|join| *join.join_type() != JoinType::Inner);
    let needs = if is_outer { BarrierRequirement::NoDisk } else { BarrierRequirement::NoEmptyBatches };
    Ok(node.name().ends_with("JoinExec").then(|| BarrierExec::over(Arc::clone(node), needs)))
}
