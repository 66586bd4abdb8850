//! DataFusion's optimiser, less its mistakes.

use std::sync::Arc;

use datafusion_common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion_common::{NullEquality, Result};
use datafusion_expr::{JoinType, LogicalPlan};
use datafusion_optimizer::{ApplyOrder, Optimizer, OptimizerConfig, OptimizerRule};

type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub fn optimiser_rules() -> Vec<Rule> {
    let guarded = |rule: Rule| match rule.name() {
        "eliminate_cross_join" | "extract_equijoin_predicate" => Arc::new(KeepsNullsApart(rule)),
        _ => rule,
    };
    Optimizer::new().rules.into_iter().map(guarded).collect()
}

/// A join has one setting for whether null matches null. These rules add `=` keys to a join on `is not distinct from`,
/// and hand its setting to other joins.
#[derive(Debug)]
struct KeepsNullsApart(Rule);

impl OptimizerRule for KeepsNullsApart {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.0.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let is_for_one_node = self.apply_order().is_some();
        let visited = plan.apply_with_subqueries(|node| {
            Ok(match node {
                LogicalPlan::Join(join)
                    if join.null_equality == NullEquality::NullEqualsNull
                        && (is_for_one_node || join.join_type == JoinType::Inner) =>
                {
                    TreeNodeRecursion::Stop
                }
                _ if is_for_one_node => TreeNodeRecursion::Jump,
                _ => TreeNodeRecursion::Continue,
            })
        })?;
        if visited == TreeNodeRecursion::Stop { Ok(Transformed::no(plan)) } else { self.0.rewrite(plan, config) }
    }
}
