//! `trim` strips white space from both ends of strings. With no columns, it trims every string column.
//!
//! ```elt
//! trim name, 'address_*'
//! ```

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion_expr::ident;
use elt_grammar::internal::Statement;
use elt_plan::TrimStep;

use super::builder::{Accepts, RuleBuilder};
use super::planned::PlannedStep;
use super::syntax::{StepHelp, StepSyntax};
use crate::checker::Checker;
use crate::kernels::{Kernel, TrimSide};
use crate::lower::{LowerResult, Lowering};
use crate::notation::column_list;

pub(super) const SYNTAX: &[StepSyntax] = &[StepSyntax {
    help: StepHelp {
        keyword: "trim",
        usage: "`trim` or `trim COLUMN, …`",
        summary: "Strips white space from both ends of strings.",
        ..StepHelp::L1
    },
    check,
    ..StepSyntax::ROW_STEP
}];

fn check(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let strings = Accepts(DataType::is_string, "strings");
    // A wrong `trim` changes no type, so the later steps can still be checked.
    let Some(mut columns) = builder.columns_or_all(checker, statement.arguments()?.columns(), strings) else {
        return Some(());
    };
    columns.retain(|column| builder.type_of(column).is_string());
    builder.add(checker, TrimStep { columns }, statement.keyword.span)
}

impl PlannedStep for TrimStep {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        let trimmed: HashSet<&str> = self.columns.iter().map(String::as_str).collect();
        lowering.map_columns(|name| match trimmed.contains(name) {
            true => Kernel::Trim(TrimSide::Both).call(vec![ident(name)]).alias(name),
            false => ident(name),
        })
    }

    fn describe(&self) -> String {
        format!("trim {}", column_list(&self.columns))
    }

    /// The `keep` column ends as a date or a time. So if `trim` changes it, a later step does too.
    fn preserves(&self, _: &str) -> bool {
        true
    }
}
