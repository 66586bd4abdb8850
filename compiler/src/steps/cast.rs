//! `cast` converts columns to another type. It goes through the value's text, so nothing is rounded, and a value that
//! does not fit is a reject.
//!
//! ```elt
//! cast due as date format '%d.%m.%Y'
//! ```

use arrow::datatypes::DataType;
use datafusion_expr::ident;
use elt_grammar::internal::Statement;
use elt_plan::{CastStep, Column, Type};

use super::builder::{Accepts, RuleBuilder};
use super::planned::PlannedStep;
use super::syntax::{StepHelp, StepSyntax};
use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};
use crate::kernels::{Convert, Kernel};
use crate::lower::{LowerResult, Lowering};
use crate::notation::Quoted;

pub(super) const SYNTAX: &[StepSyntax] = &[StepSyntax {
    help: StepHelp {
        keyword: "cast",
        usage: "`cast COLUMN as TYPE [format '…']`",
        summary: "Converts columns to another type, and rejects values that do not fit.",
        ..StepHelp::L1
    },
    check,
    ..StepSyntax::ROW_STEP
}];

fn check(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let arguments = statement.arguments()?;
    let (selectors, written, format) = (arguments.columns(), arguments.data_type.as_ref()?, arguments.format.as_ref());
    let to = checker.scalar_type(written, "the result of `cast`")?;
    let format = format.map_or(Some(None), |format| checker.time_format(format, &to).map(Some))?;
    for column in builder.columns_with_a_step_each(checker, selectors, Accepts::SCALARS)? {
        let from = Type::from_arrow(builder.type_of(&column));
        if matches!(
            (&from, &to),
            (Some(Type::Timestamp), Type::Timestamptz) | (Some(Type::Timestamptz), Type::Timestamp)
        ) {
            let message = format!("casting `{column}` to {to} would need a time zone");
            let problem = Problem::new(Code::TypeMismatch, written.span, message);
            return checker
                .refuse(problem.help(format!("write `timezone {column} from 'UTC'` or `timezone {column} to 'UTC'`")));
        }
        builder.mark_changed(&column);
        builder.declared.insert(column.clone(), Column::new(&column, to.clone(), true));
        builder.add(checker, CastStep { column, to: to.clone(), format: format.clone() }, written.span)?;
    }
    Some(())
}

impl PlannedStep for CastStep {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        let CastStep { column, to, format } = self;
        let convert = Convert::strict(to.clone());
        // A bool's text is not a number, so this cast cannot go through text.
        if lowering.type_of(&ident(column))? == DataType::Boolean && to.to_arrow().is_integer() {
            return lowering.set_column(column, Kernel::Convert(convert).call(vec![ident(column)]));
        }
        lowering.convert_column(column, Kernel::Convert(Convert { format: format.clone(), exact: true, ..convert }))
    }

    fn describe(&self) -> String {
        let cast = format!("cast {} as {}", Quoted(&self.column), self.to);
        match &self.format {
            Some(format) => format!("{cast} format '{}'", format.replace('\'', "''")),
            None => cast,
        }
    }

    fn preserves(&self, column: &str) -> bool {
        self.column != column
    }
}
