//! `constant-condition`: a condition on columns that has the same result for all their values. One that is made only of
//! literals, such as `1 = 1`, is written on purpose.

use datafusion_expr::sqlparser::ast::{self, BinaryOperator};
use datafusion_expr::utils::{split_binary, split_conjunction};
use datafusion_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use elt_grammar::internal::Span;

use super::context::{Context, Site};
use super::earlier_conditions::earlier_tests;
use super::expressions::{bare, bare_column, columns, filter_condition, is_comparison, is_written_or};
use super::outcomes::{ColumnTest, Subject, is_literally_true};
use crate::analysis::operands;
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    for expression in site.expressions() {
        search(context, site, expression);
    }
    let condition = filter_condition(site.plan)?;
    for part in split_conjunction(condition) {
        check_null_test(context, site, part);
    }
    check_earlier_conditions(context, site, condition)
}

/// As in `filter status = 'open'` after `filter status = 'paid'`.
fn check_earlier_conditions<'a>(context: &Context, site: Site<'a>, condition: &'a Expr) -> Option<()> {
    let input = site.plan.inputs().pop()?;
    let tests = ColumnTest::all_in(condition);
    let test = tests.iter().find(|test| earlier_tests(input, test.column).iter().any(|own| test.excludes(own)))?;
    // `check_null_test` reports a test for null where there is none.
    let tests_null = |part: &&Expr| matches!(bare(part), Expr::IsNull(own) if bare_column(own) == Some(test.column));
    if site.value(test.column)?.is_present && split_conjunction(condition).iter().any(tests_null) {
        return None;
    }
    let source = context.source(site)?;
    let (span, name) = (source.sql.planned(test.column.spans().first()?)?, source.name(test.column));
    let message = format!("an earlier condition leaves no value of `{name}` that meets this one, so this keeps no row");
    let problem = Problem::new(Code::ConstantCondition, span, message);
    context.report(Some(source), problem.help("check the values; to keep the rows of both, join them with `or`"))
}

/// Returns whether it reported something. A condition is not reported if one of its parts is.
fn search(context: &Context, site: Site, expression: &Expr) -> bool {
    let parts = match expression {
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => split_binary(expression, *op),
        other => operands(other),
    };
    if parts.into_iter().filter(|part| search(context, site, part)).count() > 0 {
        return true;
    }
    let reported = match expression {
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => check_same_sides(context, site, binary),
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) | Expr::Between(_) => {
            check_ranges(context, site, expression).or_else(|| check_or_true(context, site, expression))
        }
        _ => None,
    };
    reported.is_some()
}

fn check_same_sides(context: &Context, site: Site, BinaryExpr { left, op, right }: &BinaryExpr) -> Option<()> {
    // In other engines, `x <> x` tests a float for NaN.
    if left != right || !left.any_column_refs() || left.is_volatile() || left.get_type(site.schema).ok()?.is_floating()
    {
        return None;
    }
    let source = context.source(site)?;
    let is_comparison = |own: &ast::Expr| {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
        matches!(own, ast::Expr::BinaryOp { op: Eq | NotEq | Lt | LtEq | Gt | GtEq, .. })
    };
    let (first, second) = (source.anchor(left)?, source.anchor(right)?);
    let both = (first != second).then_some(Span { start: first.start, end: second.end })?;
    let span = source.sql.span(&source.sql.expression_around(Some(both), is_comparison)?)?;
    let result = match op {
        Operator::Eq | Operator::LtEq | Operator::GtEq => "true for every row where it is not null",
        _ => "true for no row",
    };
    let message = format!("`{}` compares a value with itself, so it is {result}", source.excerpt(span));
    let help = "one side was probably meant to be another column, or that of another table";
    context.report(Some(source), Problem::new(Code::ConstantCondition, span, message).help(help))
}

fn check_ranges(context: &Context, site: Site, condition: &Expr) -> Option<()> {
    let (subject, is_true) = Subject::all_in([condition]).into_iter().find_map(|subject| {
        let all = || subject.trials().chain([subject.null()]).map(|trial| trial.of(condition));
        if all().all(|outcomes| !outcomes.may_be_true) {
            return Some((subject, false));
        }
        // `x > 0 or x <= 0` is false for no row, but `x is null or x > 0` is.
        let is_true = subject.trials().all(|trial| trial.of(condition).is_true()) && all().all(|own| !own.may_be_false);
        is_true.then_some((subject, true))
    })?;
    let source = context.source(site)?;
    let mut anchors: Vec<Span> = subject.mentions.iter().filter_map(|mention| source.anchor(mention)).collect();
    anchors.sort();
    let tests = anchors.first().zip(anchors.last()).map(|(first, last)| Span { start: first.start, end: last.end });
    let is_wanted = |own: &ast::Expr| match (own, condition) {
        (ast::Expr::Between { .. }, Expr::Between(_)) => true,
        (ast::Expr::BinaryOp { op: BinaryOperator::And, .. }, Expr::BinaryExpr(binary)) => binary.op == Operator::And,
        (ast::Expr::BinaryOp { op: BinaryOperator::Or, .. }, Expr::BinaryExpr(binary)) => binary.op == Operator::Or,
        _ => false,
    };
    let written = source.sql.expression_around(tests, is_wanted)?;
    let name = source.name(columns(subject.mentions[0]).first()?);
    let message = match is_true {
        true => format!("every value of `{name}` meets this condition"),
        false => format!("no value of `{name}` meets this condition, so it is true for no row"),
    };
    let problem = Problem::new(Code::ConstantCondition, source.sql.span(&written)?, message);
    let problem = match &written {
        ast::Expr::Between { low, high, .. } => {
            let swap = |(low, high): (Span, Span)| {
                vec![(low, source.sql.slice(high).to_owned()), (high, source.sql.slice(low).to_owned())]
            };
            let edits = source.sql.exact(low).zip(source.sql.exact(high)).map(swap);
            problem.help("`between` takes the lower bound first").fix("Swap the bounds", edits)
        }
        ast::Expr::BinaryOp { left, op, right } => {
            let (wrong, meant) = if *op == BinaryOperator::And { ("and", "or") } else { ("or", "and") };
            let keyword = source.sql.exact(left).and_then(|left| source.sql.tokens_after(left).first().copied());
            // With more parts, the new operator would bind to others than the old one.
            let has_two_parts = matches!(condition, Expr::BinaryExpr(binary) if split_binary(condition, binary.op).len() == 2)
                && [left, right]
                    .iter()
                    .all(|side| !matches!(***side, ast::Expr::BinaryOp { op: BinaryOperator::And, .. }));
            let edits = keyword
                .filter(|_| has_two_parts && !has_opposite_parts(&subject, condition))
                .map(|keyword| vec![(keyword, meant.to_owned())]);
            problem
                .help(format!("check the values, and whether an `{wrong}` should be an `{meant}`"))
                .fix(format!("Write `{meant}`"), edits)
        }
        _ => problem,
    };
    context.report(Some(source), problem)
}

/// As in `x = 1 and x <> 1`, which is no better with `or`.
fn has_opposite_parts(subject: &Subject, condition: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, right, .. }) = condition else { return false };
    subject.trials().all(|trial| trial.of(left).is_true() != trial.of(right).is_true())
}

/// As in `status = 'paid' or 1 = 1`, which is often left over from a test.
fn check_or_true(context: &Context, site: Site, condition: &Expr) -> Option<()> {
    split_binary(condition, Operator::Or).into_iter().find(|part| is_literally_true(part))?;
    let (source, column) = (context.source(site)?, *columns(condition).first()?);
    let span = source.sql.span(&source.sql.expression_around(Some(source.anchor(condition)?), is_written_or)?)?;
    let message =
        format!("one side of an `or` is always true, so every value of `{}` meets this condition", source.name(column));
    context.report(Some(source), Problem::new(Code::ConstantCondition, span, message).help("remove that side"))
}

/// As in an anti join that lacks its `left`.
fn check_null_test(context: &Context, site: Site, condition: &Expr) -> Option<()> {
    let Expr::IsNull(tested) = bare(condition) else { return None };
    let column = bare_column(tested).filter(|column| site.value(column).is_some_and(|value| value.is_present))?;
    let source = context.source(site)?;
    let written =
        source.sql.expression_around(Some(source.anchor(tested)?), |own| matches!(own, ast::Expr::IsNull(_)))?;
    let message = format!("`{}` is never null here, so this keeps no row", source.name(column));
    let problem = Problem::new(Code::ConstantCondition, source.sql.span(&written)?, message);
    context.report(Some(source), problem.help("to find the rows without a match, use a `left join`"))
}
