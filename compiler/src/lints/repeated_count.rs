//! `repeated-count`: a `count` of a table's key, after that table's rows have been repeated.

use super::context::{Context, Site};
use super::expressions::prepend;
use super::repeats::{Total, totals};
use crate::analysis::{RepeatCause, repetition};
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    if site.rows.parts.len() > 1 || context.tracker.may_have_repeats() {
        for total in totals(site, &["count"]) {
            check_total(context, site, &total);
        }
    }
    Some(())
}

fn check_total(context: &Context, site: Site, total: &Total) -> Option<()> {
    let ([value], rows) = (total.values.as_slice(), site.rows) else { return None };
    let [owner] = value.owners.as_slice() else { return None };
    let closure = rows.closure(false);
    // Where each group has one id, `count(c.id)` can only be meant to count rows.
    if closure.of(total.groups.iter().copied()).contains(&value.variable) {
        return None;
    }
    let is_key = closure.of([value.variable]).contains(&owner.row);
    let by_join = || {
        // In `lines left join products`, `count(products.id)` counts the lines that found a product.
        let is_lookup = !value.matches.is_empty() && closure.of([rows.parts.first()?.row]).contains(&owner.row);
        let same = closure.of([owner.row]);
        let counts_rows = total.conditions.iter().any(|variable| !same.contains(variable));
        let found = repetition(rows, &value.owners, &total.groups).filter(|_| is_key && !is_lookup && !counts_rows)?;
        Some(RepeatCause::of_join(&found.repeating))
    };
    let repeated = context.tracker.repeated(rows, total).filter(|cause| is_key || cause.stored_in.is_some());
    let cause = repeated.or_else(by_join)?;

    let Some(source) = context.source(site) else {
        let message = format!("`count` takes each `{}` {cause}", total.columns[0].name);
        let problem = Problem::new(Code::RepeatedCount, context.keyword(site)?, message);
        return context.report(None, problem.help("write `count(distinct …)`"));
    };
    let (call, name) = (source.sql.call_around("count", source.anchor(total.argument))?, source.name(total.columns[0]));
    let edit = match source.sql.tokens_in(call.arguments) {
        [all, _, ..] if source.sql.is_any(*all, &["all"]) => (*all, "distinct".to_owned()),
        _ => prepend(call.arguments, "distinct "),
    };
    let problem = Problem::new(Code::RepeatedCount, call.whole, format!("`count` takes each `{name}` {cause}"))
        .help(format!("write `count(distinct {name})`, or `count(*)` to count the rows"))
        .fix(format!("Count each `{name}` once"), Some(vec![edit]));
    context.report(Some(source), problem)
}
