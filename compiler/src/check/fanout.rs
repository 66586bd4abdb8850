//! Reports the fan-out that a rule does not allow.

use elt_grammar::internal::Span;

use super::allow::Allowances;
use crate::analysis::Repetition;
use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};
use crate::sql::SqlText;
use crate::steps::RuleBuilder;

pub(super) fn check_fanout(
    checker: &mut Checker,
    builder: &RuleBuilder,
    found: &[Repetition],
    allowed: &Allowances,
    rule: Span,
) {
    for Repetition { function, summed, is_grouped, repeating, is_certain, span } in found {
        let Some(table) = summed.first().filter(|_| !summed.iter().any(|table| allowed.fanout.contains(table))) else {
            continue;
        };
        let in_query = |span| {
            let query = builder.query.as_ref()?;
            Some(query.locate(SqlText::new(&query.text).ok()?.planned_bytes(span)))
        };
        let span = span.and_then(in_query).or(builder.pivot).unwrap_or(rule);
        let what = if *is_grouped { "total" } else { "row" };
        let others =
            if repeating.is_empty() { "the other side".to_owned() } else { format!("`{}`", repeating.join("`, `")) };
        let (code, verb, remedy) = match is_certain {
            true => (Code::Fanout, "counts", "join on the whole key, or group the other side before the join"),
            false => (Code::PossibleFanout, "may count", "state the `key` of both tables"),
        };
        let message = format!("`{function}` {verb} each {what} of `{table}` once for every matching row of {others}");
        let help = format!("{remedy}; if this is meant, say `allow fanout {table}`");
        checker.report(Problem::new(code, span, message).help(help));
    }
}
