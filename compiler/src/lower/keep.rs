//! The `filter` step's plan node.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion_common::{DFSchema, DFSchemaRef, Result, internal_err};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};

/// Keeps the rows for which `condition` is true. Unlike a plain filter it is never moved or merged,
/// so steps apply in their order and the rows that it drops can be counted.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Keep {
    input: LogicalPlan,
    pub condition: Expr,
    schema: DFSchemaRef,
}

impl Keep {
    pub(super) fn new(input: LogicalPlan, condition: Expr) -> Result<Keep> {
        let present: Vec<&str> = split_conjunction(&condition)
            .into_iter()
            .filter_map(|part| if let Expr::IsNotNull(operand) = part { operand.try_as_col() } else { None })
            .map(|column| column.name.as_str())
            .collect();
        Keep::with_present(input, condition.clone(), |name| present.contains(&name))
    }

    fn with_present(input: LogicalPlan, condition: Expr, is_present: impl Fn(&str) -> bool) -> Result<Keep> {
        let fields = input.schema().iter().map(|(qualifier, field)| {
            let nullable = field.is_nullable() && !is_present(field.name());
            (qualifier.cloned(), Arc::new(field.as_ref().clone().with_nullable(nullable)))
        });
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), Default::default())?);
        Ok(Keep { input, condition, schema })
    }
}

impl PartialOrd for Keep {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, &self.condition).partial_cmp(&(&other.input, &other.condition))
    }
}

impl UserDefinedLogicalNodeCore for Keep {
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
        vec![self.condition.clone()]
    }

    fn fmt_for_explain(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Keep: {}", self.condition)
    }

    fn with_exprs_and_inputs(&self, mut conditions: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let (Some(condition), Some(input)) = (conditions.pop(), inputs.pop()) else {
            return internal_err!("a filter has one condition and one input");
        };
        // The optimiser may have reworded the condition, but what it proved still holds.
        Keep::with_present(input, condition, |name| {
            self.schema.field_with_unqualified_name(name).is_ok_and(|field| !field.is_nullable())
        })
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }
}
