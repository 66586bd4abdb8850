//! The search for the rows of one node that meet a condition.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{BinaryExpr, Expr, LogicalPlanBuilder, Operator};
use elt_plan::Pipeline;

use crate::diagnostic::{Code, Problem};
use crate::executable::{Executable, Goal, optimised};
use crate::lower::{LowerError, Lowering};
use crate::optimiser::{self, Id, Optimised, Relation};
use crate::sql::{Scope, analyse};

pub struct RowSearch {
    /// It returns all of the node's columns, including the hidden ones.
    pub query: Executable,
    /// The columns that the condition reads.
    pub columns: Vec<String>,
    /// Columns that must have one of some integers. The integers are sorted.
    pub integers: Vec<(String, Vec<i64>)>,
}

impl RowSearch {
    pub fn plan(node: &str, condition: &str, scope: Scope, pipeline: &Pipeline) -> Result<RowSearch, LowerError> {
        let mut lowering = Lowering::new(scope);
        (lowering.plan, lowering.hidden) = lowering.scan(node)?;
        let condition = lowering.condition(condition).map_err(with_own_help)?;
        let read = condition.column_refs().into_iter().map(|column| column.name.clone()).collect();
        let plan = analyse(LogicalPlanBuilder::from(lowering.plan).filter(condition)?.build()?)?;
        let Optimised { relation, results, mut columns } = optimised(&plan, pipeline, Goal::Show)?;
        let named = |(id, values): (Id, Vec<i64>)| {
            Some((plan.schema().field(results.iter().position(|own| *own == id)?).name().clone(), values))
        };
        let integers = match &relation {
            Relation::Filter { conditions, .. } => conditions.iter().filter_map(integers).filter_map(named).collect(),
            _ => Vec::new(),
        };
        let query = Executable::new(optimiser::finish(relation, (&results, plan.schema()), &mut columns, true)?);
        Ok(RowSearch { query, columns: read, integers })
    }
}

/// The usual help is about changing a rule.
fn with_own_help(error: LowerError) -> LowerError {
    let reword = |problem: Problem| match problem.code {
        Code::Misplaced => problem.help("the condition works as a `filter` step, so find such values with `elt query`"),
        Code::UnknownTable => problem.help("name the column without its table"),
        _ => problem,
    };
    LowerError { problems: error.problems.into_iter().map(reword).collect() }
}

/// For `column = 1` and `column in (1, 2)`.
fn integers(condition: &Expr) -> Option<(Id, Vec<i64>)> {
    let (column, values) = match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => (&**left, std::slice::from_ref(&**right)),
        Expr::InList(list) if !list.negated => (&*list.expr, &list.list[..]),
        _ => return None,
    };
    let integer = |value: &Expr| match value
        .as_literal()
        .filter(|own| own.data_type().is_integer())?
        .cast_to(&DataType::Int64)
        .ok()?
    {
        ScalarValue::Int64(value) => value,
        _ => None,
    };
    let mut values = values.iter().map(integer).collect::<Option<Vec<_>>>()?;
    values.sort_unstable();
    Some((Id::of(column)?, values))
}
