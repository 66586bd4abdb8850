//! Privacy labels: where they may go, and what a rule must keep out of its rejects.

use std::collections::BTreeSet;
use std::sync::Arc;

use elt_grammar::internal::{self as syntax, Span};
use elt_plan::{Column, RedactStep, Step, is_internal, nearest, split_column};

use crate::analysis::{Flow, InputFacts, Trace};
use crate::checker::{CheckedNodes, Checker};
use crate::diagnostic::{Code, Problem};
use crate::steps::RuleBuilder;

pub(super) fn check_labels(checker: &mut Checker, column: &syntax::Column) -> Vec<String> {
    for label in &column.labels {
        let (zones, sinks) = (&checker.pipeline.zones, &checker.pipeline.sinks);
        let denied = || {
            zones
                .values()
                .map(|zone| &zone.deny)
                .chain(sinks.values().map(|sink| &sink.deny))
                .flatten()
                .map(String::as_str)
        };
        // Short labels such as `pii`, `phi` and `pci` differ by one letter, and are not typos of each other.
        let is_typo = |near: &&str| near.len() > 3 || label.value.len() > 3 || near.eq_ignore_ascii_case(&label.value);
        if let Some(near) = nearest(&label.value, denied()).filter(is_typo)
            && denied().all(|known| known != label.value)
        {
            let problem = Problem::new(Code::MisspeltLabel, label.span, format!("no zone denies `{}`", label.value));
            checker.report(problem.help(format!("did you mean `@{near}`?")));
        }
    }
    column.labels.iter().map(|label| label.value.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

pub(super) fn denied_by(checker: &Checker, zone: &str) -> Vec<String> {
    checker.pipeline.zones.get(zone).map(|zone| zone.deny.clone()).unwrap_or_default()
}

pub(super) fn check_landed_labels(checker: &mut Checker, zone: &str, columns: &[syntax::Column]) {
    let denied = denied_by(checker, zone);
    for column in columns {
        for label in column.labels.iter().filter(|label| denied.contains(&label.value)) {
            let message =
                format!("`{}` has the label `{}`, which the zone `{zone}` denies", column.name.value, label.value);
            let problem = Problem::new(Code::DeniedLabel, label.span, message);
            checker.report(problem.help("a stream lands its source whole, so let it land in another raw zone"));
        }
    }
}

pub(super) fn check_denied_labels(
    checker: &mut Checker,
    builder: &RuleBuilder,
    rule: &syntax::NodeName,
    columns: &[Column],
    flows: &[Arc<Flow>],
) {
    let zone = &rule.parent.value;
    let denied = denied_by(checker, zone);
    for (Column { name, labels, .. }, flow) in columns.iter().zip(flows) {
        let Some(label) = labels.iter().find(|label| denied.contains(label)) else { continue };
        let mut path = path_of(label, flow, builder.checked);
        path.push(format!("{}.{name}", rule.full()));
        let message =
            format!("`{name}` has the label `{label}`, which the zone `{zone}` denies: {}", path.join(" -> "));
        let span: Span = builder.span_of(name).unwrap_or(rule.span);
        let help =
            format!("leave it out, or add `redact {name} with null`, `with mask(4)` or `with hash(secret('KEY'))`");
        checker.report(Problem::new(Code::DeniedLabel, span, message).help(help));
    }
}

/// The columns whose values a reject must not show. A reject is stored in the rule's zone, with the values that the row
/// had at the step that rejected it.
pub(super) fn withheld_columns(
    checker: &Checker,
    builder: &RuleBuilder,
    zone: &str,
    inputs: &[String],
    trace: &Trace,
) -> Vec<String> {
    let denied = denied_by(checker, zone);
    let is_denied = |label: &String| denied.contains(label);
    let tested = trace.tested.iter().filter(|(_, labels)| labels.iter().any(is_denied)).map(|(name, _)| name);
    let read = inputs.iter().filter_map(|input| builder.checked.node(input)).filter(|node| node.rule().is_none());
    let read = read.flat_map(|node| &node.columns).filter(|column| column.labels.iter().any(is_denied));
    // A value that a later step redacts must not be readable in a reject either.
    let redacted = builder
        .steps
        .iter()
        .filter_map(|step| if let Step::Redact(RedactStep { column, .. }) = step { Some(column) } else { None });
    let mut names = with_copies(builder, redacted.cloned().collect());
    names.extend(tested.chain(read.map(|column| &column.name)).cloned());
    names.into_iter().collect()
}

/// The names that have a label at some step. `columns` and `flows` are those of the result.
pub(super) fn labelled(builder: &RuleBuilder, trace: &Trace, columns: &[Column], flows: &[Arc<Flow>]) -> Vec<String> {
    // A label that the rule's `columns` adds also applies to the same values at earlier steps.
    let declared = columns.iter().zip(flows).filter(|(_, flow)| flow.labels.values().any(Option::is_none));
    let mut names = with_copies(builder, declared.map(|(column, _)| column.name.clone()).collect());
    names.extend(trace.tested.iter().filter(|(_, labels)| !labels.is_empty()).map(|(name, _)| name.clone()));
    names.extend(columns.iter().filter(|column| !column.labels.is_empty()).map(|column| column.name.clone()));
    names.into_iter().collect()
}

/// These columns, the input columns that they come from, and all others that are computed from those.
fn with_copies(builder: &RuleBuilder, mut names: BTreeSet<String>) -> BTreeSet<String> {
    if names.is_empty() {
        return names;
    }
    let by_name = Trace::sources_by_name(&builder.lowering.plan, builder.checked);
    let sources: BTreeSet<_> = names.iter().filter_map(|name| by_name.get(name)).flatten().cloned().collect();
    names.extend(sources.iter().filter_map(|source| split_column(source)).map(|(_, name)| name.to_owned()));
    let copies = by_name.into_iter().filter(|(name, own)| !is_internal(name) && !own.is_disjoint(&sources));
    names.extend(copies.map(|(name, _)| name));
    names
}

/// The columns that a label passed through, starting with the one that declares it.
fn path_of(label: &str, flow: &Flow, checked: &CheckedNodes) -> Vec<String> {
    let source_of = |flow: &Flow| flow.whole().labels.remove(label).flatten();
    let earlier = |source: &Arc<str>| {
        let (node, name) = split_column(source)?;
        source_of(checked.flow(node, name)?)
    };
    let mut path: Vec<String> =
        std::iter::successors(source_of(flow), earlier).map(|source| source.to_string()).collect();
    path.reverse();
    path
}
