//! The plan node of a Python step.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion_common::{DFSchemaRef, Result, internal_datafusion_err};
use datafusion_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};
use elt_plan::{PythonStep, arrow_schema};

/// Its input has just the columns that the script gets. Its output has those of `returns`.
#[derive(Debug, PartialEq)]
pub struct PythonNode {
    input: LogicalPlan,
    pub step: Arc<PythonStep>,
    schema: DFSchemaRef,
}

impl PythonNode {
    pub(crate) fn new(input: LogicalPlan, step: &PythonStep) -> Result<PythonNode> {
        let schema = Arc::new(arrow_schema(&step.returns, &[]).try_into()?);
        Ok(PythonNode { input, step: Arc::new(step.clone()), schema })
    }
}

impl Eq for PythonNode {}

impl Hash for PythonNode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.step.script).hash(state);
    }
}

impl PartialOrd for PythonNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for PythonNode {
    fn name(&self) -> &str {
        "Python"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Python: {}", self.step.script)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = inputs.pop().ok_or_else(|| internal_datafusion_err!("a Python step has one input"))?;
        Ok(PythonNode { input, step: Arc::clone(&self.step), schema: Arc::clone(&self.schema) })
    }
}
