//! Small questions about expressions, which several checks ask.

use datafusion_common::Column;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::sqlparser::ast;
use datafusion_expr::{Expr, LogicalPlan, Operator};
use elt_grammar::internal::Span;

use crate::analysis::{extension, operands};
use crate::lower::{OnFailure, RowCheckNode};
use crate::notation::Quoted;

/// Without aliases, and without the casts that typing adds. A cast that the user wrote is a kernel, and stays.
pub(super) fn bare(expression: &Expr) -> &Expr {
    match expression {
        Expr::Alias(alias) => bare(&alias.expr),
        Expr::Cast(cast) => bare(&cast.expr),
        other => other,
    }
}

pub(super) fn bare_column(expression: &Expr) -> Option<&Column> {
    bare(expression).try_as_col()
}

pub(super) fn is_null_literal(expression: &Expr) -> bool {
    bare(expression).as_literal().is_some_and(|value| value.is_null())
}

pub(super) fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

/// Each mention of a column, from left to right.
pub(super) fn columns(expression: &Expr) -> Vec<&Column> {
    let mut found = Vec::new();
    let _ = expression.apply(|part| {
        found.extend(part.try_as_col());
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// The columns that supply an expression's value, without those that only the conditions of a `case` read.
pub(super) fn value_columns(expression: &Expr) -> Vec<&Column> {
    match expression {
        Expr::Column(column) => vec![column],
        Expr::Case(case) => {
            let results = case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr);
            results.flat_map(|result| value_columns(result)).collect()
        }
        other => operands(other).into_iter().flat_map(value_columns).collect(),
    }
}

/// The condition of a `where`, a `having`, a `qualify` or a `filter` step.
pub(super) fn filter_condition(plan: &LogicalPlan) -> Option<&Expr> {
    if let LogicalPlan::Filter(filter) = plan {
        return Some(&filter.predicate);
    }
    extension::<RowCheckNode>(plan).filter(|node| node.verdict == OnFailure::Filter).map(|node| &node.condition)
}

/// A column as SQL, with the name or the alias of its table.
pub(super) fn qualified(column: &Column) -> String {
    match &column.relation {
        Some(table) => format!("{}.{}", Quoted(table.table()), Quoted(&column.name)),
        None => Quoted(&column.name).to_string(),
    }
}

/// Whether a name such as `unit_price` or `UnitPrice` contains one of these words.
pub(super) fn mentions(name: &str, words: &[&str]) -> bool {
    let name = name.to_lowercase();
    words.iter().any(|word| name.contains(word))
}

pub(super) fn is_written_null(expression: &ast::Expr) -> bool {
    matches!(unbracketed(expression), ast::Expr::Value(literal) if literal.value == ast::Value::Null)
}

pub(super) fn is_written_or(expression: &ast::Expr) -> bool {
    matches!(expression, ast::Expr::BinaryOp { op: ast::BinaryOperator::Or, .. })
}

pub(super) fn unbracketed(expression: &ast::Expr) -> &ast::Expr {
    if let ast::Expr::Nested(inner) = expression { unbracketed(inner) } else { expression }
}

/// An edit that puts text before a span.
pub(super) fn prepend(span: Span, text: impl Into<String>) -> (Span, String) {
    (Span { start: span.start, end: span.start }, text.into())
}

/// An edit that puts text after a span.
pub(super) fn append(span: Span, text: impl Into<String>) -> (Span, String) {
    (Span { start: span.end, end: span.end }, text.into())
}
