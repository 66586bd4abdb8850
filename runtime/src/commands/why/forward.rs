//! Follows source rows through the tables between their node and a target.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use elt_compiler::internal::{Derived, Fate, describe_step};
use elt_io::base::{Result, counted};
use elt_plan::{Node, Rule, Step};

use super::context::{Context, Replay, Run, keyword, table_of};
use super::error::WhyError;
use super::matches::Matches;
use super::periods::{files_by_slice, likenesses, rows_of_run, slices_reading};
use super::report::{Fates, LocatedRow, RowFate, SourceRow};
use super::source_rows::shown_values;
use crate::exec::read::{Input, TableInput};
use crate::exec::refresh::Spool;
use crate::exec::trace::{Ending, TracedInput};

pub(super) fn trace(
    context: &mut Context,
    [node, target]: [&Node; 2],
    condition: &str,
    limit: Option<usize>,
) -> Result<Fates> {
    let workspace = Arc::clone(&context.tracer.workspace);
    let mut downstream = HashSet::from([node.name.as_str()]);
    for other in workspace.pipeline.nodes.iter().filter(|other| other.rule().is_some()) {
        if other.inputs().iter().any(|input| downstream.contains(input.as_str())) {
            downstream.insert(&other.name);
        }
    }
    if target.rule().is_none() || !downstream.contains(target.name.as_str()) {
        return Err(WhyError::NotDownstream { node: node.name.clone(), target: target.name.clone() }.into());
    }
    let table = context.current(target, false)?;
    let Matches { typed, mut rows, ended } = Matches::find(context, node, condition)?;
    let total = rows.len();
    rows.truncate(limit.unwrap_or(total));
    let numbers = Vec::from_iter(rows.iter().map(|row| row.number));
    let wanted = BTreeSet::from_iter(numbers.iter().copied());
    let followed = context.tracer.only(&context.tracer.concat(&typed)?, |row| wanted.contains(&row))?;
    let mut values: HashMap<_, _> =
        shown_values(&context.tracer, node, &followed, &|_| true, context.privacy)?.into_iter().collect();
    context.tracer.graph.reach(numbers.clone());
    let mut follower = Follower { context: &mut *context, downstream, source: followed, tables: Vec::new() };
    if let Some(kept) = follower.followed(&table)? {
        let kept = context.tracer.numbers_of(&kept)?;
        context.tracer.graph.end(&kept, Ending { fate: Fate::Kept, rule: target.name.clone(), step: None });
    }
    let fate = |(row, ending): (LocatedRow, Option<&Ending>)| {
        let (SourceRow { file, line, batch, .. }, values) = (row.source, values.remove(&row.number));
        let (fate, node, step_index, reason) = match (ending, ended.get(&row.number)) {
            (Some(ending), _) => {
                let rule = workspace.pipeline.node(&ending.rule).and_then(Node::rule);
                let (fate, reason) =
                    explained(ending, rule.zip(ending.step).and_then(|(own, step)| own.steps.get(step)));
                (Some(fate), Some(ending.rule.clone()), ending.step, reason)
            }
            (None, Some((fate, reason))) => (Some(*fate), Some(node.name.clone()), None, reason.clone()),
            (None, None) => (None, None, None, format!("it has not reached `{}` yet", target.name)),
        };
        RowFate { file, line, batch, fate, node, step_index, step: None, reason, values }
    };
    let rows = Vec::from_iter(rows.into_iter().zip(context.tracer.graph.furthest_endings(&numbers)).map(fate));
    let (pending, omitted) = (rows.iter().filter(|row| row.fate.is_none()).count(), total - rows.len());
    if pending > 0 {
        let (rows, target) = (counted(pending, "row"), &target.name);
        context.certainty.note(format!("`{target}` has not read {rows} yet; `elt run -s +{target}` reads them"));
    }
    if omitted > 0 {
        context.certainty.note(format!("`--limit` has cut the answer to {} of {}", rows.len(), counted(total, "row")));
    }
    Ok(Fates { rows, total, omitted, certainty: context.certainty.clone() })
}

fn explained(Ending { fate, rule, .. }: &Ending, step: Option<&Step>) -> (Fate, String) {
    match (*fate, step) {
        (_, None) => (*fate, format!("it has reached `{rule}`")),
        // A filter stands in for the `delete_when` of a table that keeps history.
        (Fate::Filtered, Some(step @ Step::Keyed(_))) => (Fate::Deleted, format!("`{}` of `{rule}`", keyword(step))),
        // The other steps may hold a literal that is a labelled value, or many lines of SQL.
        (_, Some(step @ (Step::Reference(_) | Step::Lookup(_)))) => {
            (*fate, format!("`{}` of `{rule}`", describe_step(step)))
        }
        (_, Some(Step::Expect(step))) => (*fate, format!("`expect {}` of `{rule}`", step.name)),
        (_, Some(step)) => (*fate, format!("`{}` of `{rule}`", keyword(step))),
    }
}

struct Follower<'a, 'c> {
    context: &'a mut Context<'c>,
    /// The source, and the tables that are built from it.
    downstream: HashSet<&'a str>,
    source: Spool,
    /// What `followed` has returned for each version of a table.
    tables: Vec<(Arc<Input>, Option<Spool>)>,
}

impl Follower<'_, '_> {
    /// Those of an input's rows that are made from the source rows, if there are any.
    fn followed(&mut self, input: &TracedInput) -> Result<Option<Spool>> {
        if !self.downstream.contains(input.node.name.as_str()) || self.source.count() == 0 {
            return Ok(None);
        }
        let Some((table, rule)) = table_of(input) else { return Ok(Some(self.source.clone())) };
        if let Some((_, rows)) = self.tables.iter().find(|(own, _)| Arc::ptr_eq(own, &input.input)) {
            return Ok(rows.clone());
        }
        let (is_current, mut stored) = (self.context.is_current(input)?, Vec::new());
        // A branch starts a history as a copy, without the log of production's runs.
        let tracer = &self.context.tracer;
        if rule.keeps_history()
            && (tracer.workspace.catalog.is_in_branch(&input.node)? || !tracer.wait(table.table.has_all_runs())?)
        {
            self.context.certainty.doubt(format!(
                "`{}` may lack the record of its earliest runs, and so keep rows that count as lost here",
                input.node.name
            ));
        }
        // The oldest run is first, so that what a later one does to a row counts.
        for (index, run) in self.context.runs(&input.node, table, rule)?.iter().enumerate().rev() {
            let mut replay = self.context.replay(&input.node, rule, run, is_current && index == 0)?;
            for own in replay.inputs.values_mut() {
                own.followed = self.followed(own)?;
            }
            if replay.inputs.values().any(|own| own.followed.is_some()) || !replay.has_same_inputs {
                self.context.rely_on(&replay);
            }
            for slice in self.slices(&replay, table, rule)? {
                stored.extend(self.stored_rows(input, rule, (run, &replay), slice)?);
            }
        }
        stored.retain(|rows| rows.count() > 0);
        let rows = (!stored.is_empty()).then(|| self.context.tracer.concat(&stored)).transpose()?;
        self.tables.push((Arc::clone(&input.input), rows.clone()));
        Ok(rows)
    }

    /// The slices that read a followed row. A row's own slice comes after those that have it in their overlap.
    fn slices(&self, replay: &Replay, table: &TableInput, rule: &Rule) -> Result<Vec<Option<i64>>> {
        let mut slices = BTreeSet::new();
        for (name, rows) in replay.inputs.iter().filter_map(|(name, own)| Some((name, own.followed.as_ref()?))) {
            let Some(slicing) = &rule.slicing else { return Ok(vec![None]) };
            match slicing.on.get(name) {
                Some(column) => slices.extend(slices_reading(&self.context.tracer, rows, slicing, column)?),
                None => slices.extend(files_by_slice(table, slicing).into_keys().flatten()),
            }
        }
        Ok(slices.into_iter().rev().map(Some).collect())
    }

    /// Computes what one run has made of the followed rows, and finds that in the table.
    fn stored_rows(
        &mut self,
        table: &TracedInput,
        rule: &Rule,
        (run, replay): (&Run, &Replay),
        slice: Option<i64>,
    ) -> Result<Vec<Spool>> {
        let (node, mut likenesses) = (&table.node, likenesses(&table.node, rule));
        // The key is enough to find a row, and then the totals of its group need not be computed.
        if rule.keeps_history() || !replay.has_same_inputs {
            likenesses.truncate(1);
        } else if !node.key.is_empty() && !rule.uses_now {
            likenesses.retain(|likeness| likeness.columns == node.key);
        }
        let columns = Vec::from_iter(likenesses.iter().flat_map(|likeness| likeness.columns.clone()));
        let derived = self.context.derive(replay, slice, &columns, None)?;
        let (Context { tracer, certainty, .. }, mut stored) = (&mut *self.context, Vec::new());
        let mut left = match derived {
            None => return Ok(stored),
            Some(Derived::Rows(rows)) => rows,
            Some(Derived::Unknown(all)) => {
                likenesses.truncate(1);
                likenesses.iter_mut().for_each(|likeness| likeness.columns.clear());
                all
            }
        };
        for likeness in &likenesses {
            let rows = tracer.rows_like(table, &left, &likeness.columns)?;
            let rows = rows_of_run(tracer, &rows, rule, run)?;
            tracer.link_equal(&rows, &left, &likeness.columns)?;
            if !likeness.is_exact && rows.count() > 0 {
                certainty
                    .widen(&format!("`{}` has no key, and not all of its values come out the same again", node.name));
            }
            stored.push(rows);
            left = tracer.only(&left, |row| !tracer.graph.has_dependents(row))?;
            if left.count() == 0 {
                return Ok(stored);
            }
        }
        let step = rule.steps.iter().rposition(|step| matches!(step, Step::Keyed(_))).filter(|_| rule.keeps_history());
        match step {
            Some(_) => {
                let left = tracer.numbers_of(&left)?;
                tracer.graph.end(&left, Ending { fate: Fate::Replaced, rule: node.name.clone(), step });
            }
            None => certainty.doubt(format!("`{}` lacks some of the rows that its rule makes now", node.name)),
        }
        Ok(stored)
    }
}
