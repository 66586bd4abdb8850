//! `missing-brackets`: `s = 'a' or s = 'b' and x > 0`, where the `and` applies to only one of the choices.

use datafusion_expr::sqlparser::ast::{self, BinaryOperator};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, Operator};
use elt_grammar::internal::Span;

use super::context::{Context, Site};
use super::expressions::{append, bare, bare_column, is_written_or, prepend};
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site, expression: &Expr) -> Option<()> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) = expression else { return None };
    let (before, after) = (split_conjunction(left), split_conjunction(right));
    // With an `and` on both sides, each choice has conditions of its own.
    if (before.len() == 1) == (after.len() == 1) {
        return None;
    }
    let (first, second) = (chosen(before.last()?)?, chosen(after.first()?)?);
    let column = bare_column(first).filter(|_| first == second)?;
    let source = context.source(site)?;
    let (one, other) = (source.anchor(first)?, source.anchor(second)?);
    let written = source.sql.expression_around(Some(Span { start: one.start, end: other.end }), is_written_or)?;
    let ast::Expr::BinaryOp { left, right, .. } = &written else { return None };
    let (start, end, bound) = match (&**left, &**right) {
        (ast::Expr::BinaryOp { op: BinaryOperator::And, right: start, .. }, end) => (&**start, end, &**start),
        (start, ast::Expr::BinaryOp { op: BinaryOperator::And, .. }) => {
            (start, first_conjunct(right), first_conjunct(right))
        }
        _ => return None,
    };
    let choices = source.sql.exact(start).zip(source.sql.exact(end));
    let (name, bound) = (source.name(column), source.excerpt(source.sql.span(bound)?));
    let message = format!(
        "`and` binds before `or`, so the other conditions apply only to `{bound}`, and not to both values of `{name}`"
    );
    let problem = Problem::new(Code::MissingBrackets, source.sql.span(&written)?, message)
        .help("put brackets round the `or`, or round the `and` if this is meant")
        .fix("Put brackets round the `or`", choices.map(|(start, end)| vec![prepend(start, "("), append(end, ")")]));
    context.report(Some(source), problem)
}

/// The `s` of `s = 'a'` or `s like 'a%'`.
fn chosen(condition: &Expr) -> Option<&Expr> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => bare(right).as_literal().map(|_| &**left),
        Expr::Like(like) if !like.negated => Some(&like.expr),
        _ => None,
    }
}

fn first_conjunct(condition: &ast::Expr) -> &ast::Expr {
    match condition {
        ast::Expr::BinaryOp { left, op: BinaryOperator::And, .. } => first_conjunct(left),
        other => other,
    }
}
