//! `sql` gets the rule's rows from a query.
//!
//! ```elt
//! sql { select customer, sum(total) as total from silver.orders group by customer }
//! sql 'models/totals.sql'
//! ```

use std::collections::HashSet;

use elt_grammar::internal::{Statement, StatementKind};
use elt_plan::SqlStep;

use super::builder::RuleBuilder;
use super::planned::PlannedStep;
use super::syntax::{Placement, StepHelp, StepSyntax};
use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};
use crate::lower::{LowerResult, Lowering};
use crate::sql::{SqlPurpose, SqlText, plan_query};

pub(super) const SYNTAX: &[StepSyntax] = &[StepSyntax {
    help: StepHelp {
        keyword: "sql",
        usage: "`sql { select … }` or `sql 'models/orders.sql'`",
        summary: "Gets the rule's rows from a query.",
        ..StepHelp::L2
    },
    placement: Placement::First,
    check,
    ..StepSyntax::ROW_STEP
}];

fn check(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let StatementKind::Sql(query) = &statement.kind else { return None };
    builder.query = checker.expand(query);
    builder.add_with_sql(checker, query, |query| SqlStep { query })?.then_some(())
}

impl PlannedStep for SqlStep {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        let query = &self.query;
        let plan = plan_query(query, &lowering.scope, SqlPurpose::Rule, &mut lowering.usage)?;
        let mut seen = HashSet::new();
        if let Some(name) = plan.schema().fields().iter().map(|field| field.name()).find(|name| !seen.insert(*name)) {
            let span = SqlText::new(query)?.result_span(name);
            let problem = Problem::new(Code::Duplicate, span, format!("the result has two columns named `{name}`"));
            return Err(problem.help("rename one with `as`, or leave it out with `* exclude (…)`").into());
        }
        lowering.start_from(plan)
    }

    fn describe(&self) -> String {
        format!("sql {{ {} }}", self.query)
    }

    fn sql_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.query)
    }
}
