//! Builds a rule's node from the result of its steps.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::DataType;
use elt_grammar::internal::{Selector, Span, StatementKind};
use elt_plan::{
    Column, IS_CURRENT, Node, NodeKind, RefreshMode, Rule, RuleLineage, SLICE_BOUNDS, SNAPSHOT_DATE, Slicing, Step,
    Type, VALID_FROM, describe_type, fingerprint, split_column,
};

use super::allow::Allowances;
use super::contract::{ContractTarget, apply_contract};
use super::fanout::check_fanout;
use super::keys::{ResultColumns, across_slices, keys};
use super::labels::{check_denied_labels, labelled, withheld_columns};
use super::rule::DeclaredRule;
use super::slice::{Sliced, check_periods};
use super::strategy::{RuleResult, check_refresh, is_ordered, strategy};
use crate::analysis::{Flow, Grain, InputFacts, NodeFacts, Trace, has_history_names};
use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};
use crate::lints::{Context, LoweredStatement, inspect};
use crate::schema::Indexed;
use crate::steps::{Accepts, RuleBuilder, with_lowercase_keywords};

/// If `has_valid_steps` is false, the result is not checked, since its errors would only follow from those of the
/// steps.
pub(super) fn build_node(
    checker: &mut Checker,
    declared: &DeclaredRule,
    builder: &RuleBuilder,
    sliced: Option<&Sliced>,
    allowed: &Allowances,
    statements: &[LoweredStatement],
    has_valid_steps: bool,
) -> Option<(Node, NodeFacts)> {
    let (before, body, span) = (checker.errors, declared.body, declared.name.span);
    let stated = match body.statement("key") {
        Some(StatementKind::Key(names)) => {
            checker.column_names(names, &builder.lowering.visible_columns().collect::<Vec<_>>())
        }
        _ => Vec::new(),
    };
    let partition_by = match body.statement("partition") {
        Some(StatementKind::Partition(selectors)) => check_partition_columns(checker, builder, selectors)?,
        _ => Vec::new(),
    };
    if checker.errors > before || !has_valid_steps {
        return None;
    }
    let plan = &builder.lowering.plan;
    let mut lints = Context::new(plan, statements, builder.checked, &checker.functions);
    let trace = Trace::of(plan, builder.checked);
    let grain = Grain::of(plan, builder.checked, &mut |visit| inspect(&mut lints, visit));
    let (warnings, tracker) = lints.into_parts();
    warnings.into_iter().for_each(|warning| checker.report(warning));
    check_fanout(checker, builder, &grain.repetitions, allowed, span);
    let indices: Vec<usize> =
        builder.lowering.visible_columns().filter_map(|name| Indexed(plan.schema()).index_of_name(name)).collect();
    let mut flows: Vec<Arc<Flow>> =
        indices.iter().map(|&index| trace.columns.get(index).cloned()).collect::<Option<_>>()?;
    let mut columns = result_columns(checker, builder, &flows, span)?;

    let inputs = Vec::from_iter(declared.inputs.iter().map(|input| input.value.clone()).collect::<BTreeSet<_>>());
    let mut rule = Rule {
        withheld: withheld_columns(checker, builder, &declared.name.parent.value, &inputs, &trace),
        labelled: Vec::new(),
        only_copies_labelled: false,
        inputs,
        steps: builder.steps.clone(),
        step_offsets: Vec::new(),
        rejects: declared.rejects,
        partition_by,
        slicing: sliced.map(|sliced| sliced.slicing.clone()),
        key_is_proved: false,
        other_keys: Vec::new(),
        lineage: origins(&columns, &flows, &trace),
        params: builder
            .lowering
            .usage
            .params
            .iter()
            .filter(|name| sliced.is_none() || !SLICE_BOUNDS.contains(&name.as_str()))
            .cloned()
            .collect(),
        uses_now: builder.lowering.usage.now,
        strategy: strategy(builder, sliced.is_some()),
        is_ordered: is_ordered(plan),
        refresh: RefreshMode::Auto,
        refreshability: None,
        assertions: Vec::new(),
        fingerprint: String::new(),
    };
    let result = ResultColumns { columns: &columns, indices: &indices, flows: &flows, grain: &grain };
    let mut keys = keys(&rule, result, &stated);
    if let Some(sliced) = sliced {
        let periods = check_periods(checker, builder, sliced, result);
        rule.slicing.iter_mut().for_each(|slicing| slicing.keeps_later_times = periods.keeps_later_times);
        keys = across_slices(keys, &sliced.slicing, &periods, result, &stated, builder.checked);
        rule.lineage.rows.extend(sliced.slicing.on.iter().map(|(table, column)| format!("{table}.{column}")));
        rule.lineage.rows.sort();
        rule.lineage.rows.dedup();
    }
    (rule.key_is_proved, rule.other_keys) = (keys.is_proved, keys.others);

    let is_core = |name: &String| {
        name == SNAPSHOT_DATE
            || keys.main.contains(name)
            || rule.keyed().is_some_and(|keyed| {
                keyed.by.iter().chain(&keyed.at).any(|part| part == name)
                    || [VALID_FROM, IS_CURRENT].contains(&name.as_str())
            })
    };
    // Stored history has nulls in a column that was added to the rule later.
    let may_lack = |name: &String| rule.keeps_history() && !is_core(name);
    let is_present: Vec<bool> = columns
        .iter()
        .zip(&indices)
        .map(|(column, &index)| grain.is_present(index) && !may_lack(&column.name))
        .collect();
    for column in &mut columns {
        column.nullable = (column.nullable || may_lack(&column.name)) && !stated.contains(&column.name);
    }
    if let Some(StatementKind::Columns { columns: written, complete: true }) = body.statement("columns") {
        apply_contract(
            checker,
            builder,
            written,
            ContractTarget { columns: &mut columns, flows: &mut flows, is_present: &is_present },
            span,
        );
    }
    for (column, flow) in columns.iter_mut().zip(&flows) {
        column.labels = flow.whole().labels.into_keys().collect();
        // The writer refuses a null in a stated key.
        column.nullable &= !stated.contains(&column.name);
    }
    check_denied_labels(checker, builder, declared.name, &columns, &flows);
    rule.labelled = labelled(builder, &trace, &columns, &flows);
    let adds_labels = flows.iter().any(|flow| flow.labels.values().any(Option::is_none));
    rule.only_copies_labelled =
        trace.reads_labels && !trace.computes_on_labels && !adds_labels && rule.redactions().next().is_none();

    check_refresh(
        checker,
        body.get("refresh"),
        &mut rule,
        builder,
        RuleResult { columns: &columns, indices: &indices, key: &keys.main },
    );
    if !checker.is_only_checked {
        rule.fingerprint = rule_fingerprint(&rule, builder, &columns, &keys.main);
    }
    let indexed: Vec<_> = columns.iter().zip(indices.iter().copied()).collect();
    let mut for_warnings = tracker.stored(&grain.result, &indexed, !keys.main.is_empty() || !keys.likely.is_empty());
    let has_references =
        |input: &String| builder.checked.input(input).is_some_and(|(_, facts)| facts.for_warnings.has_references);
    for_warnings.has_references = rule.steps.iter().any(|step| matches!(step, Step::Reference(_) | Step::Lookup(_)))
        || rule.inputs.iter().any(has_references);
    let follows_history =
        |input: &String| builder.checked.input(input).is_some_and(|(_, facts)| facts.has_history_names);
    let has_history_names = has_history_names(&columns) || rule.inputs.iter().any(follows_history);
    let facts = NodeFacts { flows, likely_keys: keys.likely, has_history_names, for_warnings };
    let kind = if declared.is_l1 { NodeKind::L1(rule) } else { NodeKind::L2(rule) };
    let (name, doc, schedule) = (declared.name.full(), declared.doc.clone(), declared.schedule.clone());
    Some((Node { name, doc, kind, columns, key: keys.main, schedule }, facts))
}

fn check_partition_columns(
    checker: &mut Checker,
    builder: &RuleBuilder,
    selectors: &[Selector],
) -> Option<Vec<String>> {
    let fits = |found: &DataType| {
        found.is_integer() || found.is_string() || matches!(found, DataType::Date32 | DataType::Boolean)
    };
    let columns = builder.required_columns(checker, selectors, Accepts(fits, "strings, integers, dates or bools"))?;
    let is_shown = |column: &String| builder.lowering.visible_columns().any(|name| name == column);
    if let (Selector::Name(first) | Selector::Pattern(first), true) = (
        selectors.first()?,
        !columns.iter().all(is_shown) || columns.len() == builder.lowering.visible_columns().count(),
    ) {
        let message = "a table is partitioned by some of its own columns, and not by all";
        return checker.refuse(Problem::new(Code::InvalidValue, first.span, message));
    }
    Some(columns)
}

/// The columns of the rule's table, each of which Delta must be able to store.
fn result_columns(
    checker: &mut Checker,
    builder: &RuleBuilder,
    flows: &[Arc<Flow>],
    rule: Span,
) -> Option<Vec<Column>> {
    let before = checker.errors;
    let mut columns = Vec::new();
    let mut folded = HashMap::new();
    for (name, flow) in builder.lowering.visible_columns().zip(flows) {
        let field = builder.lowering.field(name)?;
        let problem = |code, message: String| Problem::new(code, builder.span_of(name).unwrap_or(rule), message);
        if let Some(other) = folded.insert(name.to_lowercase(), name) {
            let message = format!("`{other}` and `{name}` differ only in case, which a Delta table does not allow");
            checker.report(problem(Code::Duplicate, message).help("rename one"));
        }
        let copied =
            flow.copy_of.as_deref().and_then(split_column).and_then(|(node, name)| builder.checked.column(node, name));
        let copied = copied.filter(|column| column.data_type.to_arrow() == *field.data_type());
        let declared = builder.declared.get(name).or(copied);
        let sized = flow.longest.filter(|_| field.data_type().is_string()).map(|length| Type::String(Some(length)));
        let Some(data_type) =
            declared.map(|column| column.data_type.clone()).or(sized).or_else(|| Type::from_arrow(field.data_type()))
        else {
            let found = describe_type(field.data_type());
            let problem =
                problem(Code::InvalidType, format!("`{name}` has the type {found}, which a table cannot store"));
            checker.report(problem.help("give it another with `cast(… as TYPE)`, or take a part of it"));
            continue;
        };
        if name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']) {
            let message = format!("some engines cannot read a Delta column named `{name}`");
            checker
                .report(problem(Code::AwkwardColumnName, message).help("give it a plain name with `rename` or `as`"));
        }
        let doc = declared.and_then(|column| column.doc.clone());
        columns.push(Column { doc, ..Column::new(name, data_type, field.is_nullable()) });
    }
    if builder.lowering.visible_columns().next().is_none() {
        checker.report(Problem::new(Code::Missing, rule, "this rule leaves no columns").help("keep at least one"));
    }
    (checker.errors == before).then_some(columns)
}

fn origins(columns: &[Column], flows: &[Arc<Flow>], trace: &Trace) -> RuleLineage {
    let mut origins =
        RuleLineage { rows: trace.rows.iter().map(ToString::to_string).collect(), ..RuleLineage::default() };
    for (column, flow) in columns.iter().zip(flows) {
        let whole = flow.whole();
        let (direct, indirect) = (whole.direct, &whole.indirect - &trace.rows);
        for (all, sources) in [(&mut origins.direct, direct), (&mut origins.indirect, indirect)] {
            all.extend(
                (!sources.is_empty()).then(|| (column.name.clone(), sources.iter().map(ToString::to_string).collect())),
            );
        }
    }
    origins
}

/// A hash of everything that decides the table's rows, other than its inputs and params.
fn rule_fingerprint(rule: &Rule, builder: &RuleBuilder, columns: &[Column], key: &[String]) -> String {
    let read = rule.inputs.iter().filter_map(|input| builder.checked.node(input)).flat_map(|input| &input.columns);
    let names: HashSet<&str> =
        read.chain(columns).map(|column| &column.name).chain(builder.named_at.keys()).map(String::as_str).collect();
    let steps: Vec<Step> = rule.steps.iter().map(|step| with_lowercase_keywords(step, &names)).collect();
    let shape: Vec<_> = columns.iter().map(|column| (&column.name, &column.data_type, column.nullable)).collect();
    fingerprint(&serde_json::json!({
        "steps": steps, "columns": shape, "key": key, "other_keys": rule.other_keys,
        "rejects": rule.rejects, "partition_by": rule.partition_by, "slicing": rule.slicing.as_ref().map(Slicing::meaning),
    }))
}
