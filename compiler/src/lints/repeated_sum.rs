//! `repeated-sum`: a `sum` or an `avg` of a value that an earlier rule, a window or a list has repeated.

use super::context::{Context, Site};
use super::expressions::mentions;
use super::repeats::{PER_WHOLE, Total, totals};
use super::tracker::divides_by_column;
use crate::analysis::Variable;
use crate::diagnostic::{Code, Problem};

pub(super) fn check(context: &Context, site: Site) -> Option<()> {
    if context.tracker.may_have_repeats() {
        for total in totals(site, &["sum", "avg"]).iter().filter(|total| !divides_by_column(total.argument)) {
            check_total(context, site, total);
        }
    }
    Some(())
}

fn check_total(context: &Context, site: Site, total: &Total) -> Option<()> {
    let (function, column) = (total.function, total.columns[0]);
    let cause = context.tracker.repeated(site.rows, total)?;
    // The mean age of the customers of some orders is weighted by orders on purpose.
    if function == "avg" && cause.is_join && !mentions(&column.name, PER_WHOLE) {
        return None;
    }
    // The mean of equal values is that value.
    if function == "avg" {
        let known = site.rows.closure(false).of(total.groups.iter().copied());
        let is_known = |variable: &Variable| known.contains(variable);
        if !total.groups.is_empty()
            && (total.values.iter().all(|value| is_known(&value.variable))
                || context.tracker.repeats.iter().flat_map(|repeat| &repeat.keys).any(is_known))
        {
            return None;
        }
    }
    let source = context.source(site);
    let (span, name) = match source {
        Some(source) => {
            let anchor = source.anchor(total.argument);
            (source.sql.call_around(function, anchor).map(|call| call.whole).or(anchor)?, source.name(column))
        }
        None => (context.keyword(site)?, column.name.clone()),
    };
    let message = format!("`{function}` takes `{name}` {cause}");
    let help = "add it up before it is repeated, or first group by the key that it belongs to";
    context.report(source, Problem::new(Code::RepeatedSum, span, message).help(help))
}
