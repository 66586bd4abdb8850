//! `null-comparison`: a comparison with the literal `null`, which is never true.

use datafusion_expr::Expr;
use datafusion_expr::sqlparser::ast::{self, BinaryOperator};

use super::context::{Context, Site, Source};
use super::expressions::{is_comparison, is_null_literal, is_written_null};
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site, expression: &Expr) -> Option<()> {
    let has_null = match expression {
        Expr::BinaryExpr(binary) => {
            is_comparison(binary.op) && (is_null_literal(&binary.left) || is_null_literal(&binary.right))
        }
        Expr::InList(test) => !test.negated && test.list.iter().any(is_null_literal),
        Expr::Case(case) => case.expr.is_some() && case.when_then_expr.iter().any(|(when, _)| is_null_literal(when)),
        _ => false,
    };
    let source = context.source(has_null.then_some(site)?)?;
    let written = source.sql.expression_around(source.anchor(expression), |own| compared(own).is_some())?;
    context.report(Some(source), describe(source, &written)?)
}

/// The value that an expression compares with `null`.
fn compared(expression: &ast::Expr) -> Option<&ast::Expr> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    match expression {
        ast::Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } if is_written_null(right) => {
            Some(left)
        }
        ast::Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } if is_written_null(left) => {
            Some(right)
        }
        ast::Expr::InList { expr, list, negated: false } if list.iter().any(is_written_null) => Some(expr),
        ast::Expr::Case { operand, conditions, .. }
            if conditions.iter().any(|when| is_written_null(&when.condition)) =>
        {
            operand.as_deref()
        }
        _ => None,
    }
}

fn describe(source: &Source, written: &ast::Expr) -> Option<Problem> {
    let (span, value) = (source.sql.span(written)?, compared(written)?);
    let name = source.excerpt(source.sql.span(value)?);
    let problem = |message: String| Problem::new(Code::NullComparison, span, message);
    let ast::Expr::BinaryOp { op, .. } = written else {
        let message = format!("the `null` here matches no row, not even one where `{name}` is null");
        return Some(problem(message).help(format!("test for it with `{name} is null`")));
    };
    let test = if *op == BinaryOperator::Eq { "is null" } else { "is not null" };
    let places = source.sql.exact(written).zip(source.sql.exact(value));
    let edits = places
        .filter(|_| matches!(op, BinaryOperator::Eq | BinaryOperator::NotEq))
        .map(|(whole, value)| vec![(whole, format!("{} {test}", source.sql.slice(value)))]);
    let message = format!("`{}` is true for no row, whether `{name}` is null or not", source.excerpt(span));
    Some(problem(message).help(format!("write `{name} {test}`")).fix(format!("Write `{test}`"), edits))
}
