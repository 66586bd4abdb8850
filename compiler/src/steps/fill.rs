//! `fill` replaces the nulls of a column.
//!
//! ```elt
//! fill total = 0
//! ```

use datafusion_expr::{Expr, ident, lit};
use datafusion_functions::core::expr_fn::coalesce;
use elt_grammar::internal::Statement;
use elt_plan::{FillStep, Type};

use super::builder::{Accepts, RuleBuilder};
use super::planned::PlannedStep;
use super::syntax::{StepHelp, StepSyntax};
use crate::checker::Checker;
use crate::lower::{LowerResult, Lowering};
use crate::notation::Quoted;
use crate::scalar::read_value;
use crate::sql::unite;

pub(super) const SYNTAX: &[StepSyntax] = &[StepSyntax {
    help: StepHelp {
        keyword: "fill",
        usage: "`fill COLUMN = EXPRESSION`",
        summary: "Replaces a column's nulls.",
        ..StepHelp::L1
    },
    check,
    ..StepSyntax::ROW_STEP
}];

fn check(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let arguments = statement.arguments()?;
    let expression = arguments.expression.as_ref()?;
    for column in builder.columns_with_a_step_each(checker, arguments.columns(), Accepts::ANY)? {
        builder.mark_changed(&column);
        builder.add_with_sql(checker, expression, |expression| FillStep { column: column.clone(), expression })?;
    }
    Some(())
}

impl PlannedStep for FillStep {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        let FillStep { column, expression } = self;
        let (mut value, mut filling) = (ident(column), lowering.expression(expression)?);
        // The column keeps its type if the filling is an integer literal that fits that type.
        let own = Type::from_arrow(&lowering.type_of(&value)?).filter(|own| own.to_arrow().is_numeric());
        if let (Expr::Literal(literal, _), Some(own)) = (&filling, own)
            && let Ok(fitted) = read_value(&literal.to_string(), &own)
            && literal.data_type().is_integer()
        {
            filling = lit(fitted);
        }
        unite([&mut value, &mut filling], lowering.plan.schema(), "fill")?;
        lowering.set_column(column, coalesce(vec![value, filling]))
    }

    fn describe(&self) -> String {
        format!("fill {} = {}", Quoted(&self.column), self.expression)
    }

    fn preserves(&self, column: &str) -> bool {
        self.column != column
    }

    fn sql_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.expression)
    }
}
