//! `select` keeps the listed columns, and `drop` removes them. The plan stores both as the columns that stay.
//!
//! ```elt
//! drop '_sys_*', card
//! select id, '*_name'
//! ```

use std::collections::HashSet;

use datafusion_expr::ident;
use elt_grammar::internal::{Span, Statement};
use elt_plan::{ORIGIN_COLUMNS, SelectStep};

use super::builder::{Accepts, RuleBuilder};
use super::planned::PlannedStep;
use super::syntax::{StepHelp, StepSyntax};
use crate::checker::Checker;
use crate::lower::{LowerResult, Lowering};
use crate::notation::column_list;

pub(super) const SYNTAX: &[StepSyntax] = &[
    StepSyntax {
        help: StepHelp {
            keyword: "select",
            usage: "`select COLUMN, …`; a query goes in `sql { … }`",
            summary: "Keeps only these columns, in this order.",
            ..StepHelp::L1
        },
        check: check_select,
        ..StepSyntax::ROW_STEP
    },
    StepSyntax {
        help: StepHelp {
            keyword: "drop",
            usage: "`drop COLUMN, …`",
            summary: "Removes these columns.",
            ..StepHelp::L1
        },
        check: check_drop,
        ..StepSyntax::ROW_STEP
    },
];

fn check_select(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let columns = builder.required_columns(checker, statement.arguments()?.columns(), Accepts::ANY)?;
    keep_only(checker, builder, columns, statement.keyword.span)
}

fn check_drop(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    // If the list is wrong, the later steps are checked as if nothing had been dropped.
    let Some(dropped) = builder.columns(checker, statement.arguments()?.columns(), Accepts::ANY) else {
        return Some(());
    };
    let dropped: HashSet<String> = dropped.into_iter().collect();
    let kept = builder.lowering.visible_columns().filter(|name| !dropped.contains(*name));
    keep_only(checker, builder, kept.map(str::to_owned).collect(), statement.keyword.span)
}

fn keep_only(checker: &mut Checker, builder: &mut RuleBuilder, columns: Vec<String>, span: Span) -> Option<()> {
    let kept: HashSet<&str> = columns.iter().map(String::as_str).collect();
    let removed = builder.lowering.visible_columns().filter(|name| !kept.contains(name));
    let removed: Vec<String> = removed.map(str::to_owned).collect();
    removed.iter().for_each(|column| builder.mark_changed(column));
    builder.add(checker, SelectStep { columns }, span)
}

impl PlannedStep for SelectStep {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        lowering.hidden.retain(|hidden| !self.columns.contains(hidden));
        let origin = ORIGIN_COLUMNS.iter().map(|(name, _)| ident(*name));
        lowering.project(self.columns.iter().chain(&lowering.hidden).map(ident).chain(origin).collect())
    }

    fn describe(&self) -> String {
        format!("select {}", column_list(&self.columns))
    }

    fn preserves(&self, _: &str) -> bool {
        true
    }
}
