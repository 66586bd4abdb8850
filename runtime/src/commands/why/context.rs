//! The runs that wrote a table, and its inputs as each of them read those.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use elt_compiler::internal::{Derived, describe_step};
use elt_io::base::Result;
use elt_io::lake::table::{InputPosition, TableState, replays_extracts};
use elt_plan::{FilterStep, Node, Rule, Step, fingerprint};

use super::error::WhyError;
use super::privacy::Privacy;
use super::report::Certainty;
use crate::exec::read::{Input, TableInput};
use crate::exec::refresh::Spool;
use crate::exec::trace::{RuleTracer, TracedInput, Tracer};
use crate::strategy::{HashKeys, batch_order};

pub(super) struct Context<'a> {
    pub(super) tracer: Tracer,
    pub(super) privacy: &'a Privacy<'a>,
    pub(super) certainty: Certainty,
    /// By the node, whether all its extracts are read, and an earlier position. `None` if those rows are gone.
    opened: HashMap<(String, bool, String), Option<Arc<Input>>>,
    /// The rows that rules have read since this was last emptied.
    pub(super) reads: Vec<(TracedInput, Spool)>,
}

/// A run that wrote some of a table's rows.
pub(super) struct Run {
    pub(super) state: TableState,
    pub(super) time: i64,
}

/// All that is needed to compute a run's rows again.
pub(super) struct Replay {
    node: Arc<Node>,
    rule: Rule,
    pub(super) inputs: BTreeMap<String, TracedInput>,
    load_times: Vec<i64>,
    time: i64,
    secrets: BTreeMap<String, String>,
    /// Whether each input has the rows that the run read.
    pub(super) has_same_inputs: bool,
    /// What the user must know if the answer relies on this run.
    doubts: Vec<String>,
}

/// A table, at the version that is traced.
pub(super) fn table_of(input: &TracedInput) -> Option<(&TableInput, &Rule)> {
    match &*input.input {
        Input::Table(table) => Some((&**table, input.node.rule()?)),
        Input::Files(_) => None,
    }
}

impl<'a> Context<'a> {
    pub(super) fn new(tracer: Tracer, privacy: &'a Privacy<'a>) -> Self {
        Context { tracer, privacy, certainty: Certainty::exact(), opened: HashMap::new(), reads: Vec::new() }
    }

    /// `replays` is as for `Input::open`.
    pub(super) fn current(&mut self, node: &Node, replays: bool) -> Result<TracedInput> {
        let key = (node.name.clone(), replays && node.rule().is_none(), String::new());
        if let Some(Some(input)) = self.opened.get(&key) {
            return Ok(TracedInput::new(node, Arc::clone(input)));
        }
        let input = Arc::new(self.tracer.wait(Input::open(&self.tracer.workspace, node, replays))?);
        if let Input::Table(table) = &*input {
            table.portion(node, &[])?;
        }
        self.opened.insert(key, Some(Arc::clone(&input)));
        Ok(TracedInput::new(node, input))
    }

    fn earlier(&mut self, node: &Node, replays: bool, position: &InputPosition) -> Result<Option<Arc<Input>>> {
        let key = (node.name.clone(), replays && node.rule().is_none(), fingerprint(position));
        if !self.opened.contains_key(&key) {
            let input = self.tracer.wait(Input::open_earlier(&self.tracer.workspace, node, replays, position))?;
            self.opened.insert(key.clone(), input.map(Arc::new));
        }
        Ok(self.opened[&key].clone())
    }

    /// The runs whose rows a table has, newest first. Only a table that keeps history has more than one.
    pub(super) fn runs(&self, node: &Node, table: &TableInput, rule: &Rule) -> Result<Vec<Run>> {
        let state = table.state.clone().ok_or_else(|| WhyError::NoState { table: node.name.clone() })?;
        let mut runs = match (rule.keeps_history(), rule.uses_now) {
            (true, _) => self.tracer.wait(table.table.runs(usize::MAX))?,
            (false, true) => self.tracer.wait(table.table.runs(1))?,
            (false, false) => Vec::new(),
        };
        if runs.is_empty() {
            let time = state.history.as_ref().map_or(self.tracer.workspace.now, |history| history.time);
            runs.push((state, time));
        }
        // A later run in the same period has replaced the copy of a snapshot.
        runs.dedup_by(|(earlier, _), (later, _)| {
            let period = |state: &TableState| state.history.as_ref()?.period;
            period(later).is_some() && period(later) == period(earlier)
        });
        Ok(runs.into_iter().map(|(state, time)| Run { state, time }).collect())
    }

    /// `is_newest` says whether this is the last run of the table's current version.
    pub(super) fn replay(&mut self, node: &Arc<Node>, rule: &Rule, run: &Run, is_newest: bool) -> Result<Replay> {
        let (workspace, name) = (Arc::clone(&self.tracer.workspace), &node.name);
        let (mut inputs, mut doubts, replays) = (BTreeMap::new(), Vec::new(), replays_extracts(rule));
        for own in &rule.inputs {
            let (source, read) = (workspace.node(own)?, run.state.inputs.get(own));
            let mut input = self.current(source, replays)?;
            if let Some(read) = read.filter(|read| !has_same_rows(read, &input.input.position())) {
                match self.earlier(source, replays, read)? {
                    Some(earlier) if is_newest => {
                        input.input = earlier;
                        self.certainty.note(format!("`{name}` is stale; it is traced through `{own}` as it read that"));
                    }
                    Some(earlier) => input.input = earlier,
                    None if source.is_live() => doubts.push(format!(
                        "`{own}` is read in place, and may have changed since `{name}` read it; its current rows are used"
                    )),
                    None => doubts.push(format!(
                        "`{own}` no longer has the version that `{name}` read; its current rows are used"
                    )),
                }
            }
            inputs.insert(own.clone(), input);
        }
        let has_same_inputs = doubts.is_empty();
        doubts.extend(self.doubts(name, rule, &run.state));
        let order = batch_order(rule, |name| inputs.get(name).map(|own| &*own.input));
        for (name, input) in &mut inputs {
            let positions = (0_i64..).zip(&order).filter(|(_, batch)| batch.input == *name);
            input.positions = positions.map(|(position, _)| position).collect();
        }
        Ok(Replay {
            node: Arc::clone(node),
            rule: without_history(rule),
            inputs,
            load_times: order.iter().map(|batch| batch.time).collect(),
            time: run.time,
            secrets: HashKeys::read(&workspace.settings, node)?.values,
            has_same_inputs,
            doubts,
        })
    }

    /// Why the rule may give other rows now than it did in a run, even from the same inputs.
    fn doubts(&self, name: &str, rule: &Rule, state: &TableState) -> Vec<String> {
        let params = &self.tracer.workspace.settings.params;
        let value = |param: &String| fingerprint(&params.get(param).map(|own| (&own.data_type, &own.value)));
        let ignores_changes = rule.slicing.as_ref().is_some_and(|slicing| !slicing.ignore_changes.is_empty());
        let doubts = [
            (state.fingerprint != rule.fingerprint, "has been edited since it wrote these rows"),
            (state.params.iter().any(|(param, hash)| value(param) != *hash), "was built with other values of params"),
            (
                rule.uses_now && state.given_time.is_none() && state.history.is_none(),
                "uses `now()`, for which the time of its commit stands in",
            ),
            (state.slices.as_ref().is_some_and(|slices| !slices.pending.is_empty()), "has slices that are stale"),
            (ignores_changes, "has `ignore_changes`, so its slices may have read other rows"),
        ];
        doubts.into_iter().filter(|(applies, _)| *applies).map(|(_, doubt)| format!("`{name}` {doubt}")).collect()
    }

    /// See `RuleTracer::derive`.
    pub(super) fn derive(
        &mut self,
        replay: &Replay,
        slice: Option<i64>,
        columns: &[String],
        like: Option<&Spool>,
    ) -> Result<Option<Derived<Spool>>> {
        let Replay { node, rule, inputs, load_times, time, secrets, .. } = replay;
        let (tracer, reads, supersets) = (&mut self.tracer, Vec::new(), BTreeSet::new());
        let mut own = RuleTracer { tracer, node, rule, inputs, load_times, now: *time, secrets, reads, supersets };
        let derived = own.derive(slice, columns, like)?;
        let RuleTracer { reads, supersets, .. } = own;
        self.reads.extend(reads.into_iter().filter_map(|(name, rows)| Some((inputs.get(&name)?.clone(), rows))));
        for step in supersets.iter().filter_map(|step| rule.steps.get(*step)) {
            let part = match step {
                Step::Sql(_) => "recursive query".to_owned(),
                other => format!("`{}` step", keyword(other)),
            };
            self.certainty.widen(&format!("the {part} of `{}` does not show which rows made which", node.name));
        }
        Ok(derived)
    }

    /// Call this when the answer relies on a replay.
    pub(super) fn rely_on(&mut self, replay: &Replay) {
        replay.doubts.iter().for_each(|doubt| self.certainty.doubt(doubt.clone()));
    }

    pub(super) fn is_current(&mut self, input: &TracedInput) -> Result<bool> {
        Ok(Arc::ptr_eq(&self.current(&input.node, false)?.input, &input.input))
    }
}

fn has_same_rows(read: &InputPosition, current: &InputPosition) -> bool {
    match (read, current) {
        // A table that was adopted from a branch has read the branch's copies, which have other ids.
        (InputPosition::Table { rows, .. }, InputPosition::Table { rows: own, .. }) => rows == own,
        _ => read == current,
    }
}

pub(super) fn keyword(step: &Step) -> String {
    describe_step(step).split_whitespace().next().unwrap_or_default().to_owned()
}

/// The steps that compute the rows of one run. A `history` of tables also needs the rows of earlier runs, so it is
/// replaced by a filter that drops its deletes.
fn without_history(rule: &Rule) -> Rule {
    let Some(keyed) = rule.keyed().filter(|keyed| keyed.keeps_history()) else { return rule.clone() };
    let before = rule.steps.iter().take_while(|step| !matches!(step, Step::Keyed(_))).cloned();
    let deletes = keyed.delete_when.iter().map(|own| FilterStep { condition: format!("({own}) is not true") }.into());
    Rule { steps: before.chain(deletes).collect(), partition_by: Vec::new(), ..rule.clone() }
}
