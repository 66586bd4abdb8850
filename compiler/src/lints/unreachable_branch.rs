//! `unreachable-branch`: a `when` whose rows have all been taken by earlier ones.

use datafusion_expr::sqlparser::ast;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Case, Expr};

use super::context::{Context, Site};
use super::outcomes::{Subject, is_literally_true};
use crate::diagnostic::{Code, Problem};

/// Each branch is compared with all earlier ones, so their number is limited.
const MAX_BRANCHES: usize = 300;

pub(super) fn check(context: &Context, site: Site, expression: &Expr) -> Option<()> {
    let Expr::Case(case) = expression else { return None };
    let count = Some(case.when_then_expr.len()).filter(|count| (2..=MAX_BRANCHES).contains(count))?;
    let conditions: Vec<&Expr> = case.when_then_expr.iter().map(|(when, _)| &**when).collect();
    let subjects = Subject::all_in(conditions.iter().copied().filter(|_| case.expr.is_none()));
    for index in 1..count {
        let (earlier, condition) = (&conditions[..index], conditions[index]);
        let parts = split_conjunction(condition);
        let is_implied =
            |other: &&Expr| split_conjunction(other).iter().all(|part| parts.contains(part) || is_literally_true(part));
        let is_taken = |subject: &Subject| {
            let possible = subject.trials().chain([subject.null()]).filter(|trial| trial.of(condition).may_be_true);
            let mut possible = possible.peekable();
            // A condition that is never true has a warning of its own.
            possible.peek().is_some() && possible.all(|trial| earlier.iter().any(|other| trial.of(other).is_true()))
        };
        if earlier.iter().any(is_implied) || subjects.iter().any(is_taken) {
            report(context, site, case, index);
        }
    }
    Some(())
}

fn report(context: &Context, site: Site, case: &Case, index: usize) -> Option<()> {
    let (when, then) = &case.when_then_expr[index];
    // A branch that repeats an earlier one changes nothing.
    if case.when_then_expr[..index].iter().any(|earlier| earlier.0 == *when && earlier.1 == *then) {
        return None;
    }
    let source = context.source(site)?;
    let is_wanted = |own: &ast::Expr| matches!(own, ast::Expr::Case { conditions, .. } if conditions.len() == case.when_then_expr.len());
    let anchor = source.anchor(case.expr.as_ref().unwrap_or(when));
    let ast::Expr::Case { conditions, .. } = source.sql.expression_around(anchor, is_wanted)? else { return None };
    let (span, result) = (source.sql.span(&conditions[index].condition)?, source.sql.span(&conditions[index].result)?);
    let (condition, result) = (source.excerpt(span), source.excerpt(result));
    let message =
        format!("an earlier `when` takes every row that matches `{condition}`, so this never gives `{result}`");
    let problem = Problem::new(Code::UnreachableBranch, span, message);
    context
        .report(Some(source), problem.help("a `case` takes the first `when` that is true, so put the narrowest first"))
}
