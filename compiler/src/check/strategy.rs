//! Chooses how a rule catches up with its inputs, and checks its `refresh` setting.

use std::collections::BTreeSet;

use datafusion_expr::LogicalPlan;
use elt_grammar::internal::Value;
use elt_plan::{
    Column, Node, NodeKind, Obstacle, RefreshMode, RefreshPlan, Refreshability, Rule, RuleLineage, Step, StrategyKind,
    split_column,
};

use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};
use crate::lower::RowCheckNode;
use crate::refresh::refreshability;
use crate::sql::analyse;
use crate::steps::RuleBuilder;

pub(super) fn strategy(builder: &RuleBuilder, is_sliced: bool) -> StrategyKind {
    let has = |wanted: fn(&Step) -> bool| builder.steps.iter().any(wanted);
    if is_sliced {
        StrategyKind::Slices
    } else if has(|step| {
        matches!(step, Step::Snapshot(_)) || matches!(step, Step::Keyed(keyed) if keyed.keeps_history())
    }) {
        StrategyKind::Merge
    } else if builder.lowering.usage.now {
        StrategyKind::Rebuild
    } else if has(|step| matches!(step, Step::Keyed(_))) {
        StrategyKind::Merge
    } else if builder.sources.iter().any(|source| source.has_known_changes()) && !has(Step::regroups) {
        StrategyKind::Append
    } else {
        StrategyKind::Rebuild
    }
}

/// Whether the plan's rows come from an `order by`, and no later operator has changed their order.
pub(super) fn is_ordered(plan: &LogicalPlan) -> bool {
    let keeps_order = |plan: &&LogicalPlan| match plan {
        LogicalPlan::Extension(extension) => extension.node.as_any().is::<RowCheckNode>(),
        other => matches!(
            other,
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) | LogicalPlan::SubqueryAlias(_)
        ),
    };
    let mut plans = std::iter::successors(Some(plan), |plan| plan.inputs().first().copied());
    matches!(plans.find(|plan| !keeps_order(plan)), Some(LogicalPlan::Sort(_)))
}

#[derive(Clone, Copy)]
pub(super) struct RuleResult<'a> {
    pub(super) columns: &'a [Column],
    /// The index of each column in the rule's plan.
    pub(super) indices: &'a [usize],
    pub(super) key: &'a [String],
}

/// Fills in what the rule says about a refresh.
pub(super) fn check_refresh(
    checker: &mut Checker,
    setting: Option<&Value>,
    rule: &mut Rule,
    builder: &RuleBuilder,
    result: RuleResult,
) {
    let modes = [("auto", RefreshMode::Auto), ("incremental", RefreshMode::Incremental), ("full", RefreshMode::Full)];
    rule.refresh = checker.choice(setting, &modes).unwrap_or_default();
    // Only a rule that demands a refresh can have an error in it.
    if rule.refresh == RefreshMode::Incremental || rule.refresh == RefreshMode::Auto && !checker.is_only_checked {
        rule.refreshability = derive(rule, builder, result);
    }
    let Some(Value { span, .. }) = setting else { return };
    let problem = match (rule.refresh, rule.obstacle()) {
        (RefreshMode::Incremental, Some(Obstacle { construct, advice, .. })) => {
            Problem::new(Code::NotIncremental, *span, format!("{construct} prevents a refresh of this rule"))
                .help(format!("{advice}. Or remove `refresh = incremental`"))
        }
        (RefreshMode::Full, _) if rule.keeps_history() => {
            Problem::new(Code::Misplaced, *span, "this table keeps history, so it cannot be rebuilt")
                .help("remove `refresh = full`")
        }
        (RefreshMode::Full, _) if rule.slicing.is_some() => {
            Problem::new(Code::Misplaced, *span, "a sliced rule is rebuilt one slice at a time")
                .help("remove `refresh = full`. `elt run --rebuild` builds all its slices again")
        }
        (RefreshMode::Full, _) => return rule.strategy = StrategyKind::Rebuild,
        _ => return,
    };
    checker.report(problem);
}

fn derive(rule: &Rule, builder: &RuleBuilder, result: RuleResult) -> Option<Refreshability> {
    let prevented = |construct: &str, advice: &str| Some(Refreshability::Prevented(Obstacle::new(construct, advice)));
    let inputs = Vec::from_iter(rule.inputs.iter().filter_map(|input| builder.checked.node(input)));
    // A stream of current rows gains and loses rows as a table does.
    let is_table = |node: &&Node| node.rule().is_some() || node.has_current_rows();
    let is_stream = |node: &&Node| matches!(node.kind, NodeKind::Stream(_)) && !is_table(node);
    let reads_table = inputs.iter().any(is_table);
    if rule.slicing.is_some() || rule.snapshot().is_some() {
        return None;
    } else if rule.has_python() {
        return prevented(
            "the Python step, whose result may depend on all of its rows,",
            "add `slice by` if the function can work on one period at a time",
        );
    } else if rule.uses_now {
        return prevented(
            "`now()` or `current_date`",
            "use it in a rule of its own that reads few rows, or in the query that reads the table",
        );
    } else if rule.keyed().is_some_and(|keyed| keyed.by_batch) || rule.strategy == StrategyKind::Append && !reads_table
    {
        return None;
    } else if rule.keyed().is_some() && builder.sources.iter().any(is_stream) {
        return prevented(
            "a keyed step over both a stream and a table, or over a `pivot` of a stream",
            "read the stream in an `l1` rule, and that table in this one",
        );
    } else if let Some(input) = inputs.iter().find(|input| !is_table(input))
        && rule.keyed().is_some_and(|keyed| keyed.keeps_history() && keyed.delete_missing)
    {
        return prevented(
            &format!("`delete_missing` in a `history` of `{}`, which is not a table,", input.name),
            "read it in an `l1` rule, and that table in this one",
        );
    } else if !inputs.iter().any(|input| input.has_known_changes()) {
        let input = inputs.first()?;
        let kind = if is_stream(input) { "full extract" } else { "external" };
        let advice = match rule.is_row_wise() {
            true => {
                "use `load files` or `load watermark` if the source allows it. Either way, the rules that read this table still get only the rows that changed"
            }
            false => "read it in an `l1` rule, and that table in this one",
        };
        let obstacle =
            Obstacle::new(format!("the {kind} `{}`, which does not say which rows changed,", input.name), advice);
        return Some(Refreshability::Prevented(Obstacle { is_in_inputs: true, ..obstacle }));
    }
    let plan = builder.lowering.plan.clone();
    let plan = if let [Step::Sql(_)] = rule.steps[..] { Ok(plan) } else { analyse(plan) };
    let may_change = |name: &str| builder.checked.node(name).is_some_and(Node::has_known_changes);
    match plan.and_then(|plan| refreshability(&plan, result.indices, result.key, &may_change)) {
        Ok(Refreshability::Possible(plan)) => {
            let is_consulted = |input: &&Node| is_table(input) && rule.consults(&input.name);
            let usually_appends = rule.strategy == StrategyKind::Append
                && builder.sources.iter().all(|source| only_grows(source))
                && (builder.sources.iter().all(is_stream) || !inputs.iter().any(is_consulted));
            let sorted_by = if rule.partition_by.is_empty() && !rule.is_ordered { plan.sorted_by } else { Vec::new() };
            let names = |wanted: &dyn Fn(&Node) -> bool| {
                inputs.iter().filter(|input| wanted(input)).map(|input| input.name.clone()).collect()
            };
            let reread =
                names(&|input| is_stream(&input) && input.has_known_changes() && plan.reread.contains(&input.name));
            let rebuilt_by = names(&|input| !input.has_known_changes());
            let withheld = withheld(rule, builder, result.columns);
            Some(Refreshability::Possible(RefreshPlan {
                usually_appends,
                sorted_by,
                withheld,
                reread,
                rebuilt_by,
                ..plan
            }))
        }
        Ok(prevented) => Some(prevented),
        Err(_) => prevented("a query of this size", "split it into several rules"),
    }
}

fn withheld(rule: &Rule, builder: &RuleBuilder, columns: &[Column]) -> Vec<String> {
    let RuleLineage { rows, direct, indirect } = &rule.lineage;
    let is_allowed = |label: &String| columns.iter().any(|column| column.labels.contains(label));
    let is_withheld = |origin: &&String| {
        let column = split_column(origin).and_then(|(node, name)| builder.checked.column(node, name));
        column.is_some_and(|column| !column.labels.iter().all(is_allowed))
    };
    let read = BTreeSet::from_iter(direct.values().chain(indirect.values()).flatten().chain(rows));
    read.into_iter().filter(is_withheld).cloned().collect()
}

/// Whether a node loses rows only if a file is corrected or discarded, or if the project is edited.
fn only_grows(node: &Node) -> bool {
    let Some(rule) = node.rule() else { return node.has_known_changes() && !node.has_current_rows() };
    rule.strategy == StrategyKind::Append
        && rule.inputs.iter().all(|input| !rule.consults(input))
        && rule.refresh_plan().is_none_or(|plan| plan.usually_appends)
}
