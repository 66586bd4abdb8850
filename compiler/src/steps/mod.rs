//! The steps of a rule, one to a file. Each file has all that the compiler knows about its step.
//!
//! A step has two forms. The user types a *statement*, which a [`StepSyntax`] describes and checks. The check turns it
//! into one or more *planned steps*, which the plan stores and which implement [`PlannedStep`]. `julian.rs` is a short
//! example. Given `julian ordered, shipped as cyyddd`:
//!
//! 1. The grammar's rule `step_julian` parses the line into `Arguments`: a list of columns, and the name `cyyddd`.
//! 2. `julian::check` resolves the columns, checks their types, and adds a `JulianStep` for each to the [`RuleBuilder`].
//! 3. The builder calls `JulianStep::lower`, which extends the DataFusion plan. So the next step knows the new types.
//! 4. When the rule runs, the runtime calls the same `lower` on the stored steps.
//!
//! To add a step, write its file, and list that below both as a module and in `register!`.

mod builder;
mod cast;
mod derive;
mod expect;
mod explode;
mod fill;
mod filter;
mod flatten;
mod from;
mod julian;
mod keyed;
mod lookup;
mod pivot;
mod planned;
mod python;
mod query;
mod redact;
mod rename;
mod select;
mod snapshot;
mod surrogate;
mod syntax;
mod timezone;
mod trim;
mod unpivot;

use std::collections::HashSet;

pub(crate) use builder::{Accepts, RuleBuilder};
use elt_plan::Step;
use planned::PlannedStep;
pub use syntax::{NameRole, StepHelp};
pub(crate) use syntax::{Placement, StepSyntax};

use crate::lower::{LowerResult, Lowering};
use crate::sql::SqlText;

/// Each line names a module, whose `SYNTAX` lists its statements, and the variants of `Step` that it implements.
macro_rules! register {
    ($($module:ident: $($variant:ident),+;)*) => {
        static SYNTAX: &[&[StepSyntax]] = &[$($module::SYNTAX),*];

        fn as_planned(step: &Step) -> &dyn PlannedStep {
            match step { $($(Step::$variant(data) => data,)+)* }
        }

        fn as_planned_mut(step: &mut Step) -> &mut dyn PlannedStep {
            match step { $($(Step::$variant(data) => data,)+)* }
        }
    };
}

register! {
    from: From;
    query: Sql;
    trim: Trim;
    rename: Rename;
    select: Select;
    derive: Derive;
    cast: Cast;
    fill: Fill;
    filter: Filter;
    timezone: Timezone;
    julian: Julian;
    flatten: Flatten;
    redact: Redact;
    surrogate: Surrogate;
    expect: Expect, Reference;
    keyed: Keyed;
    pivot: Pivot;
    unpivot: Unpivot;
    explode: Explode;
    lookup: Lookup;
    snapshot: Snapshot;
    python: Python;
}

fn all_syntax() -> impl Iterator<Item = &'static StepSyntax> {
    SYNTAX.iter().copied().flatten()
}

pub(crate) fn syntax_of(keyword: &str) -> Option<&'static StepSyntax> {
    all_syntax().find(|syntax| syntax.help.keyword == keyword)
}

/// The keywords that may follow a rule's `from` or `sql` any number of times: those of the other steps, and `use`.
pub(crate) fn step_keywords() -> Vec<&'static str> {
    let later = all_syntax().filter(|syntax| syntax.placement != Placement::First);
    later.map(|syntax| syntax.help.keyword).chain(["use"]).collect()
}

/// What an editor shows for each step.
pub fn step_help() -> impl Iterator<Item = &'static StepHelp> {
    all_syntax().map(|syntax| &syntax.help)
}

/// Whether only an `l2` rule may have the statement with this keyword.
pub fn is_l2_statement(keyword: &str) -> bool {
    keyword == "slice" || syntax_of(keyword).is_some_and(|syntax| syntax.help.is_l2)
}

pub(crate) fn lower_step(step: &Step, lowering: &mut Lowering) -> LowerResult {
    as_planned(step).lower(lowering)
}

/// Whether this column of the step's result is, row by row, the input's column of the same name.
pub(crate) fn preserves(step: &Step, column: &str) -> bool {
    as_planned(step).preserves(column)
}

/// The step in the language's syntax.
pub fn describe_step(step: &Step) -> String {
    as_planned(step).describe()
}

/// The step with SQL's keywords and functions in lower case, so that their case changes no fingerprint. `columns` keep
/// their case, even where a column is named like a keyword.
pub(crate) fn with_lowercase_keywords(step: &Step, columns: &HashSet<&str>) -> Step {
    let mut step = step.clone();
    if let Some(sql) = as_planned_mut(&mut step).sql_mut()
        && let Ok(lowercase) = SqlText::new(sql).map(|text| text.with_lowercase_keywords(columns))
    {
        *sql = lowercase;
    }
    step
}

#[cfg(test)]
mod tests {
    use elt_grammar::internal::is_statement;

    #[test]
    fn every_step_has_a_rule_in_the_grammar() {
        for help in super::step_help() {
            assert!(is_statement(help.keyword), "elt.pest has no rule `step_{}`", help.keyword);
        }
    }
}
