//! A plan node past which DataFusion assumes nothing about constants, equal columns or order.
//!
//! DataFusion leaves out a sort or a shuffle when it believes that the rows need none, and it is often wrong. For
//! example, it treats `c.x` as a constant after `left join c on c.x = 2` (apache/datafusion#26283).
//! `tests/python/engine_reports/order.sql` has many more reports. So there is a barrier under every operator that would
//! act on such a belief.

use std::fmt;
use std::sync::Arc;

use datafusion_common::{DFSchemaRef, Result, internal_datafusion_err};
use datafusion_expr::{Expr, Extension, LogicalPlan, SortExpr, UserDefinedLogicalNodeCore};

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Barrier {
    input: LogicalPlan,
    /// For a window: the rows that agree on these columns must be in one partition.
    pub partition: Vec<Expr>,
    /// For a window: the order of each partition, which is then all that is known of the rows.
    pub order: Vec<SortExpr>,
    /// For a side of a join: the estimated number of rows.
    pub rows: Option<usize>,
}

impl Barrier {
    pub(super) fn over(input: LogicalPlan) -> Arc<LogicalPlan> {
        Barrier::sorted(input, Vec::new(), Vec::new())
    }

    pub(super) fn sorted(input: LogicalPlan, partition: Vec<Expr>, order: Vec<SortExpr>) -> Arc<LogicalPlan> {
        Arc::new(LogicalPlan::Extension(Extension { node: Arc::new(Barrier { input, partition, order, rows: None }) }))
    }

    /// Its input is filled in when the plan is emitted.
    pub(super) fn estimated(rows: usize) -> Barrier {
        Barrier { input: LogicalPlan::default(), partition: Vec::new(), order: Vec::new(), rows: Some(rows) }
    }
}

impl UserDefinedLogicalNodeCore for Barrier {
    fn name(&self) -> &str {
        "Barrier"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Barrier")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = inputs.pop().ok_or_else(|| internal_datafusion_err!("a barrier has one input"))?;
        Ok(Barrier { input, partition: self.partition.clone(), order: self.order.clone(), rows: self.rows })
    }
}
