//! `unrelated-join`: a join of two ids that number different things, as far as `expect … references` and `lookup` say.

use std::collections::HashSet;

use datafusion_common::Column;
use datafusion_expr::utils::split_conjunction;
use datafusion_expr::{BinaryExpr, Expr, LogicalPlan, Operator};
use elt_plan::{Step, split_column};

use super::context::{Context, Site};
use super::expressions::{bare_column, qualified};
use super::tracker::Scan;
use crate::analysis::InputFacts;
use crate::diagnostic::{Code, Problem};

/// A column with more sources than this is taken to be related to any other.
const MAX_SOURCES: usize = 64;

type TableColumn<'a> = (&'a str, &'a str);

/// A column, with all that it is computed from or refers to.
struct Domain<'a> {
    columns: HashSet<TableColumn<'a>>,
    /// The first column that it is said to refer to.
    target: Option<TableColumn<'a>>,
}

/// One side of an equality.
struct Side<'a> {
    column: &'a Column,
    scan: &'a Scan,
    name: &'a str,
}

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    let mut pairs: Vec<[&Expr; 2]> = Vec::new();
    if let LogicalPlan::Join(join) = site.plan {
        pairs.extend(join.on.iter().map(|(left, right)| [left, right]));
    }
    for part in site.condition().into_iter().flat_map(split_conjunction) {
        if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = part {
            pairs.push([left, right]);
        }
    }
    let side = |expression| {
        let column = bare_column(expression)?;
        let (scan, name) = context.tracker.scanned(site.value(column)?.variable)?;
        Some(Side { column, scan, name })
    };
    for [left, right] in pairs {
        if let Some((left, right)) =
            side(left).zip(side(right)).filter(|(left, right)| left.scan.table != right.scan.table)
        {
            check_pair(context, site, &left, &right).or_else(|| check_pair(context, site, &right, &left));
        }
    }
    Some(())
}

/// Reports that `ours` is the wrong column of its table to match `theirs`.
fn check_pair(context: &Context, site: Site, ours: &Side, theirs: &Side) -> Option<()> {
    let inputs = context.inputs;
    let (node, _) = inputs.input(&ours.scan.table).filter(|(_, facts)| facts.for_warnings.has_references)?;
    let (own, other) = (domain(inputs, (&node.name, ours.name))?, domain(inputs, (&theirs.scan.table, theirs.name))?);
    // An order's id stays an id in a table of lines, where it is no key.
    let is_key = |&(table, name): &TableColumn| {
        inputs.input(table).is_some_and(|(node, facts)| {
            node.proved_keys().chain(facts.likely_keys.iter().map(Vec::as_slice)).any(|key| key == [name])
        })
    };
    if !own.columns.is_disjoint(&other.columns) || own.target.is_none() && !own.columns.iter().any(is_key) {
        return None;
    }
    let meant = ours.scan.columns.iter().find_map(|(variable, field)| {
        let candidate = domain(inputs, (&node.name, field.name()))?;
        let target = candidate.target.filter(|_| !candidate.columns.is_disjoint(&other.columns))?;
        Some((*variable, field.name(), target))
    });
    let (facts, (table, key)) = match (meant, own.target, other.target) {
        (Some((_, name, target)), ..) => (format!("it is `{}.{name}` that references", node.name), target),
        (None, Some((table, key)), Some(target)) => (format!("one references `{table}.{key}`, and the other"), target),
        _ => return None,
    };

    let source = context.source(site);
    let place = |side: &Side| source?.sql.planned(side.column.spans().first()?);
    let span = match (source, place(ours).zip(place(theirs))) {
        (_, Some((one, other))) => {
            elt_grammar::internal::Span { start: one.start.min(other.start), end: one.end.max(other.end) }
        }
        _ => context.keyword(site)?,
    };
    let is_written = place(ours).and(place(theirs)).is_some();
    let name = |side: &Side| match source.filter(|_| is_written) {
        Some(source) => source.name(side.column),
        None => format!("{}.{}", side.scan.table, side.name),
    };
    let message = format!(
        "`{}` and `{}` are ids of different things, so they match only by chance: {facts} `{table}.{key}`",
        name(ours),
        name(theirs)
    );
    let mut problem =
        Problem::new(Code::UnrelatedJoin, span, message).help("join a column to the one that it references");
    let index = meant.and_then(|(variable, ..)| site.rows.columns.iter().position(|value| value.variable == variable));
    if let Some((index, written)) = index.zip(place(ours).filter(|_| is_written)) {
        let right = qualified(&Column::from(site.schema.qualified_field(index)));
        problem = problem
            .help(format!("write `{right} = {}`", name(theirs)))
            .fix(format!("Join on `{right}`"), Some(vec![(written, right)]));
    }
    context.report(source.filter(|_| is_written), problem)
}

fn domain<'a>(inputs: &'a dyn InputFacts, start: TableColumn<'a>) -> Option<Domain<'a>> {
    let (mut found, mut pending) = (Domain { columns: HashSet::new(), target: None }, vec![start]);
    while let Some((table, name)) = pending.pop() {
        if !found.columns.insert((table, name)) {
            continue;
        }
        let (node, _) = inputs.input(table).filter(|_| found.columns.len() <= MAX_SOURCES)?;
        let flow = inputs.flow(table, name);
        let sources: Vec<TableColumn> =
            flow.iter().flat_map(|flow| &flow.direct).filter_map(|own| split_column(own)).collect();
        // A step may have seen the column under the name that it has in the rule's input.
        let is_named = |column: &String| {
            column == name || node.column(column).is_none() && matches!(*sources, [(_, before)] if before == column)
        };
        for step in node.rule().into_iter().flat_map(|rule| &rule.steps) {
            let target = match step {
                Step::Reference(step) if is_named(&step.column) => (step.table.as_str(), step.target.as_str()),
                Step::Lookup(step) => match step.on.as_slice() {
                    [(ours, theirs)] if is_named(ours) => (step.table.as_str(), theirs.as_str()),
                    _ => continue,
                },
                _ => continue,
            };
            found.target.get_or_insert(target);
            pending.push(target);
        }
        pending.extend(sources);
    }
    Some(found)
}
