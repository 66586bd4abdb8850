//! Runs DataFusion's optimiser once, because some queries are refused only there.

use std::sync::{Arc, LazyLock};

use chrono::{DateTime, Utc};
use datafusion_common::Result;
use datafusion_common::alias::AliasGenerator;
use datafusion_common::config::ConfigOptions;
use datafusion_expr::LogicalPlan;
use datafusion_expr::registry::{FunctionRegistry, MemoryFunctionRegistry};
use datafusion_optimizer::{Optimizer, OptimizerConfig};

use super::{dialect, optimiser_rules};

pub(super) fn optimise(plan: LogicalPlan) -> Result<LogicalPlan> {
    Optimizer::with_rules(optimiser_rules()).optimize(plan, &Trial(Arc::default()), |_, _| {})
}

struct Trial(Arc<AliasGenerator>);

impl OptimizerConfig for Trial {
    fn query_execution_start_time(&self) -> Option<DateTime<Utc>> {
        None
    }

    fn alias_generator(&self) -> &Arc<AliasGenerator> {
        &self.0
    }

    fn options(&self) -> Arc<ConfigOptions> {
        Arc::clone(&dialect().options)
    }

    /// `distinct on` is rewritten to an aggregate that the optimiser looks up by name.
    fn function_registry(&self) -> Option<&dyn FunctionRegistry> {
        static AGGREGATES: LazyLock<MemoryFunctionRegistry> = LazyLock::new(|| {
            let mut registry = MemoryFunctionRegistry::new();
            let _ = datafusion_functions_aggregate::register_all(&mut registry);
            registry
        });
        Some(&*AGGREGATES)
    }
}
