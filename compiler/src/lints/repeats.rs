//! Finds the values that several rows share, where the error `fanout` does not: after a list is unnested, in a window's
//! total, and in a table that an earlier rule has stored.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion_common::Column;
use datafusion_expr::{Expr, LogicalPlan};

use super::context::Site;
use super::expressions::{bare, mentions, value_columns};
use super::tracker::{Repeat, Tracker};
use crate::analysis::{
    Closure, JoinedPart, RepeatCause, RepeatedColumns, RowFacts, ValueFacts, Variable, VariableSet, WarningFacts,
    repetition,
};

/// A product's price is repeated on each line that sells it, and the sum of those is right. Only a name tells such a
/// column from an order's total.
const PER_UNIT: &[&str] =
    &["price", "cost", "rate", "unit", "weight", "size", "volume", "length", "duration", "second", "minute", "points"];
pub(super) const PER_WHOLE: &[&str] =
    &["total", "amount", "revenue", "shipping", "freight", "delivery", "balance", "budget"];

const MAX_REPEATS_PER_TABLE: usize = 8;
const EACH_ITEM: &str = "row that an `unnest`, `explode` or `unpivot` makes";

/// A call of an aggregate with one argument and no `distinct`.
pub(super) struct Total<'a> {
    pub(super) function: &'a str,
    pub(super) argument: &'a Expr,
    /// The columns that supply its values. There is at least one.
    pub(super) columns: Vec<&'a Column>,
    pub(super) values: Vec<&'a ValueFacts>,
    pub(super) groups: Vec<Variable>,
    /// What its `filter` and the conditions of a `case` read.
    pub(super) conditions: Vec<Variable>,
}

pub(super) fn totals<'a>(site: Site<'a>, functions: &[&str]) -> Vec<Total<'a>> {
    let (calls, groups) = match site.plan {
        LogicalPlan::Aggregate(node) => (&node.aggr_expr, node.group_expr.as_slice()),
        LogicalPlan::Window(node) => (&node.window_expr, [].as_slice()),
        _ => return Vec::new(),
    };
    let total = |call: &'a Expr| {
        let (function, arguments, filter, groups) = match bare(call) {
            Expr::AggregateFunction(call) if !call.params.distinct => {
                (call.func.name(), &call.params.args, &call.params.filter, groups)
            }
            Expr::WindowFunction(call) if !call.params.distinct => {
                (call.fun.name(), &call.params.args, &call.params.filter, call.params.partition_by.as_slice())
            }
            _ => return None,
        };
        let ([argument], true) = (arguments.as_slice(), functions.contains(&function)) else { return None };
        let columns = Some(value_columns(argument)).filter(|columns| !columns.is_empty())?;
        let values: Vec<&ValueFacts> = columns.iter().map(|column| site.value(column)).collect::<Option<_>>()?;
        let mut conditions = site.variables(filter.as_deref().into_iter().chain([argument]));
        conditions.retain(|variable| values.iter().all(|value| value.variable != *variable));
        Some(Total { function, argument, columns, values, groups: site.variables(groups), conditions })
    };
    calls.iter().filter_map(total).collect()
}

/// The dependencies among some rows, without those that compute a share.
struct Dependencies<'a> {
    tracker: &'a Tracker,
    rows: &'a RowFacts,
    all: Closure<'a>,
    /// Without the constants that filters leave.
    unfiltered: Closure<'a>,
    constants: VariableSet,
}

impl<'a> Dependencies<'a> {
    fn new(tracker: &'a Tracker, rows: &'a RowFacts) -> Self {
        let kept =
            || rows.dependencies.iter().filter(|own| !matches!(*own.to, [only] if tracker.shares.contains(&only)));
        let all = Closure::new(kept());
        let unfiltered = Closure::new(kept().filter(|own| !own.from.is_empty()));
        Dependencies { tracker, rows, constants: all.of([]), all, unfiltered }
    }

    /// Whether one group still has several of the rows that share the values.
    fn is_left(&self, repeat: &Repeat, groups: &[Variable], conditions: &[Variable]) -> bool {
        let shared = || repeat.shared.iter().copied();
        let known = self.all.of(shared().chain(groups.iter().copied()));
        if known.contains(&self.rows.row) || known.contains(&repeat.row) {
            return false;
        }
        // A filter on what differs between those rows, such as `is_first_line`, may leave only one of them.
        let (same, in_row) = (self.unfiltered.of(shared()), self.all.of([self.rows.row]));
        let differs = |variable: &Variable| !same.contains(variable) && in_row.contains(variable);
        let groups = groups.iter().filter(|_| repeat.may_be_separated);
        !self.tracker.filtered.iter().chain(conditions).chain(groups).any(differs)
    }

    /// How an unnested list repeats the rows of `owners`, if one does.
    fn by_list(&self, owners: &[Arc<JoinedPart>], groups: &[Variable], conditions: &[Variable]) -> Option<Repeat> {
        owners.iter().find(|owner| !owner.tables.is_empty())?;
        self.tracker.lists.iter().find_map(|list| {
            let shared: Vec<Variable> = owners.iter().map(|owner| owner.row).collect();
            self.rows.parts.iter().find(|part| part.row == list.position && !shared.contains(&list.row))?;
            let known = self.all.of(shared.iter().copied());
            let repeat = Repeat {
                shared,
                measures: Vec::new(),
                ids: Vec::new(),
                keys: Vec::new(),
                row: list.position,
                cause: RepeatCause::new(EACH_ITEM.to_owned()),
                may_be_separated: true,
            };
            let is_left =
                !list.items.iter().any(|item| known.contains(item)) && self.is_left(&repeat, groups, conditions);
            is_left.then_some(repeat)
        })
    }

    /// Whether a value is computed only from some of a repeat's columns.
    fn is_among(&self, value: &ValueFacts, repeat: &Repeat, computed: &VariableSet) -> bool {
        computed.contains(&value.variable)
            && !self.constants.contains(&value.variable)
            && !value.owners.is_empty()
            && value.owners.iter().all(|owner| owner.row == repeat.row)
    }
}

impl Tracker {
    pub(super) fn may_have_repeats(&self) -> bool {
        !self.repeats.is_empty() || !self.lists.is_empty()
    }

    /// Why a total takes its values more than once, if it does. A `count` looks for ids, and a sum for measures.
    pub(super) fn repeated(&self, rows: &RowFacts, total: &Total) -> Option<RepeatCause> {
        let (dependencies, Total { values, groups, conditions, .. }) = (Dependencies::new(self, rows), total);
        let is_repeated = |repeat: &&Repeat| {
            let wrong = match total.function {
                "count" => repeat.ids.iter().copied().collect(),
                _ => dependencies.all.of(repeat.measures.iter().copied()),
            };
            // A total of a whole window is a constant, and still wrong to add up.
            let is_wrong = |value: &&ValueFacts| {
                dependencies.is_among(value, repeat, &wrong)
                    || total.function != "count"
                        && repeat.shared.is_empty()
                        && repeat.measures.contains(&value.variable)
            };
            values.iter().all(is_wrong) && dependencies.is_left(repeat, groups, conditions)
        };
        self.repeats.iter().find(is_repeated).map(|repeat| repeat.cause.clone()).or_else(|| {
            let owners: Vec<_> = values.iter().flat_map(|value| value.owners.clone()).collect();
            let is_share = values.iter().any(|value| self.shares.contains(&value.variable));
            dependencies.by_list(&owners, groups, conditions).filter(|_| !is_share).map(|repeat| repeat.cause)
        })
    }

    /// What the readers of a rule's table need to know. `columns` has each column with its index in `rows`.
    pub(crate) fn stored(
        &self,
        rows: &RowFacts,
        columns: &[(&elt_plan::Column, usize)],
        has_key: bool,
    ) -> WarningFacts {
        let columns: Vec<(&elt_plan::Column, &ValueFacts)> =
            columns.iter().filter_map(|(column, index)| Some((*column, rows.columns.get(*index)?))).collect();
        let names = |wanted: &dyn Fn(&elt_plan::Column, &ValueFacts) -> bool| -> Vec<String> {
            columns
                .iter()
                .filter(|(column, value)| wanted(column, value))
                .map(|(column, _)| column.name.clone())
                .collect()
        };
        let truncated = names(&|_, value| self.truncated.contains(&value.variable));
        let present = names(&|column, value| column.nullable && self.is_present(value));
        if rows.parts.len() == 1 && self.repeats.is_empty() {
            return WarningFacts { repeats: Vec::new(), truncated, present, has_references: false };
        }
        let dependencies = Dependencies::new(self, rows);
        let is_number = |column: &elt_plan::Column| column.data_type.to_arrow().is_numeric();
        let store = |repeat: Repeat, measures: Vec<String>, ids: Vec<String>| {
            let shared = dependencies.all.of(repeat.shared.iter().copied());
            let all = repeat.shared.iter().copied().chain(columns.iter().map(|(_, value)| value.variable));
            let may_be_separated = repeat.may_be_separated || !has_key && dependencies.all.of(all).contains(&rows.row);
            let shared = names(&|_, value| shared.contains(&value.variable));
            let keys = names(&|_, value| repeat.keys.contains(&value.variable));
            RepeatedColumns { shared, measures, ids, keys, cause: repeat.cause, may_be_separated }
        };

        let mut repeats = Vec::new();
        for repeat in self.repeats.iter().filter(|repeat| dependencies.is_left(repeat, &[], &[])) {
            let computed = dependencies.all.of(repeat.measures.iter().copied());
            let measures = names(&|column, value| is_number(column) && dependencies.is_among(value, repeat, &computed));
            repeats.push(store(repeat.clone(), measures, names(&|_, value| repeat.ids.contains(&value.variable))));
        }
        let mut seen = HashSet::new();
        let owners = columns.iter().flat_map(|(_, value)| &value.owners).filter(|_| rows.parts.len() > 1);
        for owner in owners.filter(|owner| seen.insert(owner.row)) {
            let same = dependencies.all.of([owner.row]);
            if same.contains(&rows.row) {
                continue;
            }
            let by_list = dependencies.by_list(std::slice::from_ref(owner), &[], &[]);
            let is_list = by_list.is_some();
            let Some(repeat) = by_list.or_else(|| by_join(rows, owner)) else { continue };
            let is_own = |value: &ValueFacts| {
                value.owners.iter().any(|own| own.row == owner.row)
                    && same.contains(&value.variable)
                    && !dependencies.constants.contains(&value.variable)
            };
            let is_measure = |name: &str| is_list || mentions(name, PER_WHOLE) || !mentions(name, PER_UNIT);
            let measures = names(&|column, value| is_own(value) && is_number(column) && is_measure(&column.name));
            let is_id = |value: &ValueFacts| dependencies.all.of([value.variable]).contains(&owner.row);
            let ids = names(&|_, value| is_own(value) && value.matches.is_empty() && is_id(value));
            let stored = columns.iter().map(|(_, value)| value.variable).filter(|own| same.contains(own)).collect();
            let keys = dependencies.all.keys(stored, owner.row).concat();
            repeats.push(store(Repeat { keys, ..repeat }, measures, ids));
        }
        repeats.retain(|repeat| !repeat.measures.is_empty() || !repeat.ids.is_empty());
        repeats.truncate(MAX_REPEATS_PER_TABLE);
        WarningFacts { repeats, truncated, present, has_references: false }
    }
}

/// How a join repeats the rows of `owner`, if one does.
fn by_join(rows: &RowFacts, owner: &Arc<JoinedPart>) -> Option<Repeat> {
    let found = repetition(rows, std::slice::from_ref(owner), &[])?;
    Some(Repeat {
        shared: vec![owner.row],
        measures: Vec::new(),
        ids: Vec::new(),
        keys: Vec::new(),
        row: rows.row,
        cause: RepeatCause::of_join(&found.repeating),
        may_be_separated: false,
    })
}
