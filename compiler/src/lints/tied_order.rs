//! `tied-order`: `row_number` or `distinct on` with an order that leaves ties between rows that differ.

use std::sync::Arc;

use datafusion_common::Column;
use datafusion_expr::{Distinct, DistinctOn, Expr, LogicalPlan, Window};

use super::context::{Context, Site};
use super::expressions::{append, bare, columns, qualified};
use crate::analysis::{Closure, JoinedPart, Variable};
use crate::diagnostic::{Code, Problem};

/// Rows that an order cannot tell apart.
struct Tie {
    /// What those rows have in common, in words.
    common: String,
    /// Columns that would break the tie, as SQL. `None` if no key is in scope.
    key: Option<String>,
}

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    let projection = match site.plan {
        LogicalPlan::Distinct(Distinct::On(distinct)) => return check_distinct(context, site, distinct),
        LogicalPlan::Projection(projection) => projection,
        _ => return None,
    };
    // Only the `select` above a window shows whether the tied rows differ in anything that is kept.
    let mut below = &*projection.input;
    loop {
        below = match below {
            LogicalPlan::Filter(qualify) => &qualify.input,
            LogicalPlan::Window(window) => {
                for index in 0..window.window_expr.len() {
                    check_window(context, site, window, index, &projection.expr);
                }
                &window.input
            }
            _ => return None,
        };
    }
}

fn check_window(context: &Context, site: Site, window: &Window, index: usize, results: &[Expr]) -> Option<()> {
    let expression = bare(&window.window_expr[index]);
    let Expr::WindowFunction(call) = expression else { return None };
    let width = window.input.schema().fields().len();
    let number = site.rows.columns.get(width + index).filter(|_| call.fun.name() == "row_number")?.variable;
    let order: Vec<&Expr> = call.params.order_by.iter().map(|key| &key.expr).collect();
    let tie = find_tie(context, site, &call.params.partition_by, &order, results, width, Some(number))?;
    let source = context.source(site)?;
    let own = source.sql.call_around("row_number", source.anchor(expression));
    let written = own.or_else(|| source.sql.calls("row_number").next())?;
    let message = format!("{} tie in this order, so it is arbitrary which of them gets the lower number", tie.common);
    let mut problem = Problem::new(Code::TiedOrder, written.whole, message).help(help(&tie));
    if let (Some(key), Some(window), false) = (&tie.key, own.and_then(|call| call.window), order.is_empty()) {
        let tokens = source.sql.tokens_in(window);
        let has_frame = tokens.iter().any(|token| source.sql.is_any(*token, &["rows", "range", "groups"]));
        let edits = tokens.last().filter(|_| !has_frame).map(|last| vec![append(*last, format!(", {key}"))]);
        problem = problem.fix(format!("Break ties by `{key}`"), edits);
    }
    context.report(Some(source), problem)
}

fn check_distinct(context: &Context, site: Site, distinct: &DistinctOn) -> Option<()> {
    let order: Vec<&Expr> = distinct.sort_expr.iter().flatten().map(|key| &key.expr).collect();
    let tie = find_tie(context, site, &distinct.on_expr, &order, &distinct.select_expr, site.rows.columns.len(), None)?;
    let source = context.source(site)?;
    let anchor = distinct.on_expr.iter().find_map(|key| source.anchor(key))?;
    let keyword = source.sql.tokens_before(anchor).iter().rfind(|token| source.sql.is_any(**token, &["distinct"]))?;
    let message = format!("{} tie in this order, so it is arbitrary which of them `distinct on` keeps", tie.common);
    context.report(Some(source), Problem::new(Code::TiedOrder, *keyword, message).help(help(&tie)))
}

fn help(tie: &Tie) -> String {
    match &tie.key {
        Some(key) => format!("end the `order by` with `{key}`"),
        None => "end the `order by` with columns that tell the rows apart".to_owned(),
    }
}

/// Whether an order that lacks the rows' key is likely to have ties. Without a key, nothing says that it has. And the key
/// of a `distinct` or a wide `group by` often has more columns than it needs.
fn has_likely_ties(context: &Context, site: Site, last: &Expr) -> bool {
    const MAX_KEY_COLUMNS: usize = 3;
    let has_short_key = |part: &Arc<JoinedPart>| {
        let scan = context.tracker.scans.iter().find(|scan| scan.row == part.row);
        let node = scan.and_then(|scan| context.inputs.input(&scan.table));
        node.is_some_and(|(node, _)| (1..=MAX_KEY_COLUMNS).contains(&node.key.len()))
    };
    let is_total = || site.variables([last]).iter().any(|own| context.tracker.totals.contains(own));
    site.rows.parts.iter().all(has_short_key) || site.rows.parts.iter().all(|part| part.has_key) && is_total()
}

/// The first `width` columns are those of the input. `number` is the result of `row_number`.
fn find_tie(
    context: &Context,
    site: Site,
    partition: &[Expr],
    order: &[&Expr],
    results: &[Expr],
    width: usize,
    number: Option<Variable>,
) -> Option<Tie> {
    let rows = site.rows;
    // To order a partition by its own columns is to have no order.
    let last = order.iter().copied().rfind(|key| !partition.contains(key));
    if last.is_some_and(|last| !has_likely_ties(context, site, last)) {
        return None;
    }
    let keys = || partition.iter().chain(order.iter().copied());
    let closure =
        Closure::new(rows.dependencies.iter().filter(|own| number.is_none_or(|number| !own.from.contains(&number))));
    let known = closure.of(site.variables(keys()));
    let inputs: Vec<Variable> = rows.columns.iter().take(width).map(|value| value.variable).collect();
    site.variables(results).iter().find(|variable| inputs.contains(variable) && !known.contains(variable))?;

    let column = |variable: &Variable| {
        Some(Column::from(site.schema.qualified_field(inputs.iter().position(|own| own == variable)?)))
    };
    let key = closure
        .keys(inputs.clone(), rows.row)
        .into_iter()
        .next()
        .map(|key| key.iter().filter(|part| !known.contains(part)).filter_map(column).collect::<Vec<_>>());
    // The result of an aggregate has no name that SQL could use.
    let key = key.filter(|key| !key.is_empty() && key.iter().all(|column| column.relation.is_some()));
    let mut names: Vec<&str> = Vec::new();
    for column in keys().flat_map(columns) {
        if !names.contains(&column.name.as_str()) {
            names.push(&column.name);
        }
    }
    let common =
        if names.is_empty() { "all rows".to_owned() } else { format!("rows with the same `{}`", names.join("`, `")) };
    let name = |column: &Column| {
        if rows.parts.len() > 1 { qualified(column) } else { qualified(&Column::new_unqualified(&column.name)) }
    };
    Some(Tie { common, key: key.map(|key| key.iter().map(name).collect::<Vec<_>>().join(", ")) })
}
