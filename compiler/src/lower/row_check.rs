//! The plan node of a step that tests each row.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use crate::schema::Indexed;
use datafusion_common::{DFSchema, DFSchemaRef, Result, internal_err};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

/// Passes on the rows for which `condition` is true, and handles the others as `verdict` says. Unlike a plain filter it
/// is never moved or merged, so steps apply in their order and rows can be counted.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct RowCheckNode {
    input: LogicalPlan,
    pub condition: Expr,
    pub verdict: OnFailure,
    /// What is recorded for a row that fails: the reason, the four `ORIGIN_COLUMNS`, and then the columns in `record`.
    pub details: Vec<Expr>,
    /// The names of the row's columns.
    pub record: Vec<String>,
    schema: DFSchemaRef,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OnFailure {
    Filter,
    Reject {
        column: Option<String>,
    },
    /// The row stays. The text says what is wrong with such rows.
    Warn(String),
    Fail(String),
}

impl RowCheckNode {
    pub(super) fn new(
        input: LogicalPlan,
        condition: Expr,
        verdict: OnFailure,
        details: Vec<Expr>,
        record: Vec<String>,
    ) -> Result<RowCheckNode> {
        let parts = split_conjunction(&condition).into_iter().filter(|_| !matches!(verdict, OnFailure::Warn(_)));
        let present: Vec<&str> = parts
            .filter_map(|part| if let Expr::IsNotNull(operand) = part { operand.try_as_col() } else { None })
            .map(|column| column.name.as_str())
            .collect();
        let schema = narrowed(input.schema(), |name| present.contains(&name))?;
        Ok(RowCheckNode { input, condition, verdict, details, record, schema })
    }
}

fn narrowed(schema: &DFSchema, is_present: impl Fn(&str) -> bool) -> Result<DFSchemaRef> {
    let fields = schema.iter().map(|(qualifier, field)| {
        let narrowed = || Arc::new(field.as_ref().clone().with_nullable(false));
        (
            qualifier.cloned(),
            if field.is_nullable() && is_present(field.name()) { narrowed() } else { Arc::clone(field) },
        )
    });
    Ok(Arc::new(DFSchema::new_with_metadata(fields.collect(), Default::default())?))
}

impl PartialOrd for RowCheckNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, &self.condition).partial_cmp(&(&other.input, &other.condition))
    }
}

impl UserDefinedLogicalNodeCore for RowCheckNode {
    fn name(&self) -> &str {
        "Keep"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.details.iter().chain([&self.condition]).cloned().collect()
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Keep: {}", self.condition)
    }

    fn with_exprs_and_inputs(&self, mut details: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let (Some(condition), Some(input)) = (details.pop(), inputs.pop()) else {
            return internal_err!("a test has one condition and one input");
        };
        // The optimiser may have rewritten the condition, but the columns that it proved non-null still are.
        let schema = narrowed(input.schema(), |name| {
            Indexed(&self.schema).field_named(name).is_ok_and(|field| !field.is_nullable())
        })?;
        Ok(RowCheckNode {
            input,
            condition,
            verdict: self.verdict.clone(),
            details,
            record: self.record.clone(),
            schema,
        })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }
}
