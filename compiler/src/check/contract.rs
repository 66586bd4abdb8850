//! A rule's `columns`: what its result must be.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use elt_grammar::internal::{self as syntax, Span};
use elt_plan::{Column, Type, nearest};

use super::labels::check_labels;
use crate::analysis::Flow;
use crate::checker::{Checker, declared_twice, reading_option_span};
use crate::diagnostic::{Code, Problem};
use crate::steps::RuleBuilder;

pub(super) struct ContractTarget<'a> {
    pub(super) columns: &'a mut [Column],
    pub(super) flows: &'a mut [Arc<Flow>],
    /// For each column, whether the analysis proves that it is never null, even if its type allows null.
    pub(super) is_present: &'a [bool],
}

/// Checks the result against the rule's `columns`, and then gives it their types, docs and labels.
pub(super) fn apply_contract(
    checker: &mut Checker,
    builder: &RuleBuilder,
    written: &[syntax::Column],
    result: ContractTarget,
    rule: Span,
) {
    let names: Vec<String> = result.columns.iter().map(|column| column.name.clone()).collect();
    let indices: HashMap<&String, usize> = names.iter().zip(0..).collect();
    let promised: HashSet<&String> = written.iter().map(|promised| &promised.name.value).collect();
    let unpromised: Vec<&String> = names.iter().filter(|name| !promised.contains(name)).collect();
    let (mut misspelt, mut seen) = (Vec::new(), HashSet::new());
    for promised in written {
        let syntax::Name { value: name, span } = &promised.name;
        if let Some(span) = reading_option_span(promised) {
            let problem =
                Problem::new(Code::Misplaced, span, "`optional`, `from` and `format` say how a source is read");
            checker.report(problem.help("remove it: a rule's `columns` only describe its result"));
        }
        if !seen.insert(name) {
            checker.report(declared_twice("column", &promised.name));
        } else if let Some(&index) = indices.get(name) {
            check_promised_column(checker, promised, &mut result.columns[index], result.is_present[index]);
            let labels = check_labels(checker, promised);
            Arc::make_mut(&mut result.flows[index]).declare(&labels);
        } else {
            let message = format!("`columns` promises `{name}`, and the result lacks it");
            let problem = Problem::new(Code::BrokenContract, *span, message);
            let near = nearest(name, unpromised.iter().map(|name| name.as_str()));
            misspelt.extend(near);
            checker.report(match near {
                Some(near) => problem.did_you_mean(near),
                None => problem.help("make it in a step, or remove it here"),
            });
        }
    }
    // A misspelt name is both missing and extra, and one message is enough.
    for name in unpromised.iter().filter(|name| !misspelt.contains(&name.as_str())) {
        let span = builder.span_of(name).unwrap_or(rule);
        let message = format!("the result has `{name}`, which is not among its `columns`");
        let problem = Problem::new(Code::BrokenContract, span, message);
        checker.report(problem.help("add it there, or leave it out of the result"));
    }
}

fn check_promised_column(checker: &mut Checker, promised: &syntax::Column, column: &mut Column, is_present: bool) {
    let Some(data_type) = checker.data_type(&promised.data_type) else { return };
    let (name, found, span) = (&column.name, &column.data_type, promised.data_type.span);
    let fits = match (found, &data_type) {
        (Type::String(_), Type::String(None)) => true,
        (Type::String(Some(length)), Type::String(Some(most))) => length <= most,
        // Whether a part of a list or struct may be null is not tracked.
        _ => found.to_string() == data_type.to_string(),
    };
    if !fits {
        let message = format!("`columns` promises `{name}` as {data_type}, and it is {found}");
        let problem = Problem::new(Code::BrokenContract, span, message);
        checker.report(problem.help(format!("add `cast {name} as {data_type}`, or write `{found}` here")));
    } else if column.nullable && !promised.data_type.nullable && !is_present {
        let message = format!("`columns` promises that `{name}` is never null, and it may be");
        let problem = Problem::new(Code::BrokenContract, span, message);
        checker.report(
            problem.help(format!("write `{data_type}?`, or add `fill {name} = …` or `filter {name} is not null`")),
        );
    } else if !data_type.is_nested() {
        column.data_type = data_type;
    }
    column.nullable = promised.data_type.nullable;
    column.doc = promised.doc.clone().or(column.doc.take());
}
