//! The engine pushes a filter towards the files by its columns' names. Above a join of two tables that both have an
//! `id` it can take the wrong one, so here it gets only the parts of a plan in which names tell columns apart.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

type Rule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

pub(super) fn physical_rules() -> Vec<Rule> {
    let guarded =
        |rule: Rule| if rule.name().starts_with("FilterPushdown") { Arc::new(WhereNamesDiffer(rule)) } else { rule };
    PhysicalOptimizer::new().rules.into_iter().map(guarded).collect()
}

#[derive(Debug)]
struct WhereNamesDiffer(Rule);

impl PhysicalOptimizerRule for WhereNamesDiffer {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let repeats_a_name = |node: &Arc<dyn ExecutionPlan>| {
            let (schema, mut names) = (node.schema(), HashSet::new());
            Ok(!schema.fields().iter().all(|field| names.insert(field.name())))
        };
        let pushed = plan.transform_down(|part| match part.exists(repeats_a_name)? {
            true => Ok(Transformed::no(part)),
            false => Ok(Transformed::new(self.0.optimize(part, options)?, true, TreeNodeRecursion::Jump)),
        });
        Ok(pushed?.data)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
