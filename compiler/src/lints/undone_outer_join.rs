//! `undone-outer-join`: a `where` that drops all the rows which an outer join of the same `select` keeps without a match.

use datafusion_common::{Column, DFSchema};
use datafusion_expr::sqlparser::ast::{self, JoinConstraint, JoinOperator, Spanned, TableFactor};
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{Expr, JoinType, LogicalPlan};
use elt_grammar::internal::Span;

use super::context::{Context, Site, Source};
use super::expressions::{append, columns, is_written_or};
use super::nulls::is_never_true;
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    let LogicalPlan::Filter(filter) = site.plan else { return None };
    let (mut joins, conditions) = (vec![&*filter.input], split_conjunction(&filter.predicate));
    while let Some(plan) = joins.pop() {
        let LogicalPlan::Join(join) = plan else { continue };
        joins.extend([&*join.left, &*join.right]);
        let (word, padded) = match join.join_type {
            JoinType::Left => ("left", vec![&join.right]),
            JoinType::Right => ("right", vec![&join.left]),
            JoinType::Full => ("full", vec![&join.left, &join.right]),
            _ => continue,
        };
        for side in padded {
            check_side(context, site, &conditions, word, side.schema());
        }
    }
    Some(())
}

fn check_side(context: &Context, site: Site, conditions: &[&Expr], word: &str, padded: &DFSchema) -> Option<()> {
    // `is not null` says that the author wants only the matches.
    let drops_padded = |part: &&&Expr| is_never_true(part, &|column| padded.has_column(column));
    let is_null_test = |part: &&Expr| {
        matches!(part, Expr::IsNotNull(_)) || matches!(part, Expr::Not(inner) if matches!(**inner, Expr::IsNull(_)))
    };
    if conditions.iter().filter(drops_padded).any(is_null_test) {
        return None;
    }
    let condition = conditions.iter().find(drops_padded)?;
    let column = columns(condition).into_iter().find(|column| padded.has_column(column))?;
    let source = context.source(site)?;
    let anchor = source.sql.planned(column.spans().first()?)?;
    let select = source.sql.select_around(anchor)?;
    let written =
        conjuncts(select.selection.as_ref()?).into_iter().find(|part| source.sql.holds(*part, Some(anchor)))?;
    let (span, name) = (source.sql.span(written)?, source.name(column));
    let message = format!(
        "`{name}` is null in each row that the `{word} join` keeps without a match, so this drops all those rows"
    );
    let mut problem = Problem::new(Code::UndoneOuterJoin, span, message)
        .help(format!("move the condition into `on`, add `or {name} is null`, or write an inner `join`"));
    let mut joins = select.from.iter().flat_map(|from| &from.joins);
    if let Some(join) = joins.find(|join| is_table_of(&join.relation, column))
        && let JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) = &join.join_operator
    {
        let reads_one_table = columns(condition).iter().all(|column| padded.has_column(column));
        problem = problem
            .fix("Move the condition into `on`", move_into_on(source, written, constraint).filter(|_| reads_one_table))
            .fix("Make it an inner join", make_inner(source, &join.relation));
    }
    context.report(Some(source), problem)
}

fn conjuncts(condition: &ast::Expr) -> Vec<&ast::Expr> {
    match condition {
        ast::Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => {
            [conjuncts(left), conjuncts(right)].concat()
        }
        other => vec![other],
    }
}

fn is_table_of(table: &TableFactor, column: &Column) -> bool {
    let name = match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        _ => None,
    };
    name.zip(column.relation.as_ref()).is_some_and(|(name, relation)| name.value == relation.table())
}

fn move_into_on(source: &Source, condition: &ast::Expr, constraint: &JoinConstraint) -> Option<Vec<(Span, String)>> {
    let JoinConstraint::On(on) = constraint else { return None };
    let sql = &source.sql;
    let (on, span) = (sql.exact(on).filter(|_| !is_written_or(on))?, sql.exact(condition)?);
    let [.., earlier, keyword] = sql.tokens_before(span) else { return None };
    let removed = match sql.tokens_after(span) {
        [and, next, ..] if sql.is_any(*and, &["and"]) => Span { start: span.start, end: next.start },
        _ if sql.is_any(*keyword, &["and", "where"]) => Span { start: earlier.end, end: span.end },
        _ => return None,
    };
    let text = sql.slice(span);
    let added = if is_written_or(condition) { format!(" and ({text})") } else { format!(" and {text}") };
    // Two edits that start at one place would depend on the order in which an editor applies them.
    Some(if removed.start == on.end {
        vec![(removed, added)]
    } else {
        vec![append(on, added), (removed, String::new())]
    })
}

fn make_inner(source: &Source, table: &TableFactor) -> Option<Vec<(Span, String)>> {
    let before = source.sql.tokens_before(source.sql.parsed(table.span())?);
    let last = |word| before.iter().rfind(|token| source.sql.is_any(**token, &[word]));
    let span = Span { start: last("left")?.start, end: last("join")?.start };
    (span.start < span.end && source.sql.tokens_in(span).len() <= 2).then(|| vec![(span, String::new())])
}
