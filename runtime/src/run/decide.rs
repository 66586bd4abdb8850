//! What a rule has to do: a pure function of the plan and the lake's state.

use std::collections::BTreeMap;

use elt_compiler::internal::{Column, Rule, Step, Strategy};

use super::inputs::Inputs;
use super::{Action, RunOptions};
use crate::error::{Result, counted};
use crate::table::{Position, TableState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Nothing,
    Append,
    /// Fold new rows into the table or, `afresh`, fold all rows and write what differs.
    Merge {
        afresh: bool,
    },
    /// Add this period's copy, in place of any earlier one.
    Snapshot {
        replaces: bool,
    },
    /// Redo the slices whose rows changed, or `all`. Each commits on its own, unless they are `staged` for one commit.
    Slices {
        all: bool,
        staged: bool,
    },
    Rebuild,
}

impl Work {
    pub(super) fn action(self) -> Action {
        match self {
            Work::Nothing => Action::Skip,
            Work::Append | Work::Snapshot { replaces: false } => Action::Append,
            Work::Merge { .. } | Work::Snapshot { replaces: true } => Action::Merge,
            Work::Slices { staged: false, .. } => Action::Slices,
            Work::Rebuild | Work::Slices { .. } => Action::Rebuild,
        }
    }
}

pub(super) struct Decision {
    pub(super) work: Work,
    pub(super) reason: String,
    /// How many of each input's batches the table has already, and need not be read.
    pub(super) done: BTreeMap<String, usize>,
}

pub(super) struct Situation<'a> {
    pub(super) rule: &'a Rule,
    /// The table's, if it exists.
    pub(super) columns: Option<&'a [Column]>,
    pub(super) stored: Option<&'a TableState>,
    /// The state that the table would have once it is up to date.
    pub(super) wanted: &'a TableState,
    pub(super) inputs: &'a Inputs,
    pub(super) options: &'a RunOptions,
    /// The run's time if that was given, and otherwise the clock's at this moment.
    pub(super) present: i64,
    /// Whether some slices are to be redone in any case.
    pub(super) has_range: bool,
}

struct Change<'a> {
    input: &'a str,
    only_grew: bool,
    reason: String,
}

impl Situation<'_> {
    pub(super) fn decide(&self) -> Result<Decision> {
        let rule = self.rule;
        let whole = |work, reason: &str| {
            let work = if work == Work::Rebuild && rule.slicing.is_some() {
                Work::Slices { all: true, staged: self.columns.is_some() }
            } else {
                work
            };
            Ok(Decision { work, reason: reason.to_owned(), done: BTreeMap::new() })
        };
        match self.loss_of_past() {
            Some(loss) if self.options.discard_history => {
                return whole(Work::Rebuild, &format!("{}, and its history is discarded", loss.cause()));
            }
            Some(loss) => return Err(loss.refusal()),
            None if self.options.discard_history && self.options.rebuild => {
                return whole(Work::Rebuild, "a rebuild was asked for");
            }
            None => {}
        }
        let Some(stored) = self.stored else { return whole(Work::Rebuild, "it has not been built") };
        let own = self.own_change(stored);
        let matters =
            |name: &&String| rule.slicing.as_ref().is_none_or(|slicing| !slicing.ignore_changes.contains(name));
        let changes: Vec<Change> =
            rule.inputs.iter().filter(matters).filter_map(|name| self.input_change(name, stored)).collect();
        if let (Some(slicing), None) = (&rule.slicing, &own) {
            let unsliced = changes.iter().find(|change| !slicing.on.contains_key(change.input));
            let is_owed = stored.slices.as_ref().is_some_and(|slices| !slices.owed.is_empty());
            let reason = unsliced.or(changes.first()).map(|change| change.reason.as_str());
            return match reason
                .or(is_owed.then_some("an earlier run left slices undone"))
                .or(self.has_range.then_some("a range was asked for"))
            {
                Some(reason) => whole(Work::Slices { all: unsliced.is_some(), staged: false }, reason),
                None => whole(Work::Nothing, "it is up to date"),
            };
        }
        let Some(reason) =
            own.as_ref().or(changes.iter().min_by_key(|change| change.only_grew).map(|change| &change.reason))
        else {
            return whole(Work::Nothing, "it is up to date");
        };
        if let Some(before) = &stored.past {
            return match self.carry_past_on(before)? {
                Work::Nothing => whole(Work::Nothing, "a run that started later has taken the next period's snapshot"),
                work => whole(work, reason),
            };
        }
        let is_referenced =
            |name: &str| rule.steps.iter().any(|step| matches!(step, Step::Reference { table, .. } if table == name));
        if own.is_some()
            || rule.strategy == Strategy::Rebuild
            || changes.iter().any(|change| is_referenced(change.input))
        {
            return whole(Work::Rebuild, reason);
        }
        let sources = rule.sources();
        let done: BTreeMap<String, usize> =
            sources.iter().map(|name| (name.clone(), stored.inputs.get(name).map_or(0, Position::count))).collect();
        let only_grew = changes.iter().all(|change| change.only_grew && done.contains_key(change.input))
            && !sources.iter().any(|name| rule.consults(name));
        match rule.keyed() {
            None if only_grew => Ok(Decision { work: Work::Append, reason: reason.clone(), done }),
            None => whole(Work::Rebuild, reason),
            Some(keyed) if only_grew && keyed.by_batch && self.inputs.follow_on(&done) => {
                Ok(Decision { work: Work::Merge { afresh: false }, reason: reason.clone(), done })
            }
            Some(_) => whole(Work::Merge { afresh: true }, reason),
        }
    }

    fn own_change(&self, stored: &TableState) -> Option<String> {
        let wanted = self.wanted;
        let period = |state: &TableState| state.past.as_ref().and_then(|past| past.period);
        let differing = |old: &BTreeMap<String, String>, new: &BTreeMap<String, String>| {
            new.keys().find(|name| old.get(*name) != new.get(*name)).cloned()
        };
        Some(match () {
            _ if self.options.rebuild => "a rebuild was asked for".to_owned(),
            _ if self.discards_future() => "what it recorded after the run's time is discarded".to_owned(),
            _ if stored.semantics != wanted.semantics => "another release of elt built it".to_owned(),
            _ if stored.fingerprint != wanted.fingerprint => "its definition changed".to_owned(),
            _ if self.rule.uses_now => "it uses the run's time".to_owned(),
            _ if period(stored) != period(wanted) => "this period has no snapshot of it yet".to_owned(),
            _ => {
                let param = differing(&stored.params, &wanted.params).map(|name| format!("the param `{name}` changed"));
                param.or_else(|| {
                    differing(&stored.secrets, &wanted.secrets).map(|name| format!("the hash key `{name}` changed"))
                })?
            }
        })
    }

    fn input_change<'n>(&self, name: &'n str, stored: &TableState) -> Option<Change<'n>> {
        use Position::{External, Stream};
        let change = |only_grew, reason| Some(Change { input: name, only_grew, reason });
        if let Some(&only_grew) = self.inputs.forecasts.get(name) {
            return change(only_grew, format!("`{name}` would {}", if only_grew { "grow" } else { "change" }));
        }
        let rows = |state: &TableState| state.inputs.get(name).map(Position::rows);
        if self.inputs.live.contains(name) && rows(stored) != rows(self.wanted) {
            return change(false, format!("`{name}` is read from its database at each run"));
        }
        let (Some(before), Some(now)) = (stored.inputs.get(name), self.wanted.inputs.get(name)) else {
            return change(false, format!("`{name}` changed"));
        };
        let has_grown = || self.inputs.get(name).is_some_and(|input| input.has_grown_since(before));
        match (before, now) {
            _ if before.rows() == now.rows() => None,
            (
                Stream { settings: old, .. } | External { settings: old, .. },
                Stream { settings, .. } | External { settings, .. },
            ) if old != settings => change(false, format!("`{name}` is read differently now")),
            (Stream { .. }, Stream { .. }) if has_grown() => {
                change(true, format!("`{name}` has {}", counted(now.count() - before.count(), "new batch")))
            }
            (Stream { .. }, Stream { .. }) => change(false, format!("a batch of `{name}` was replaced or discarded")),
            _ if has_grown() => change(true, format!("`{name}` grew")),
            _ => change(false, format!("`{name}` changed")),
        }
    }
}
