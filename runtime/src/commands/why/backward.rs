//! Traces rows from a table to its inputs, and on to theirs.
//!
//! A stored row is found again by its values among the rows that its rule computes from the inputs as it read them.
//! So each step of the way is checked against what is stored.

use std::sync::Arc;

use elt_compiler::internal::Derived;
use elt_io::base::{Result, counted};
use elt_plan::{Node, Rule};

use super::context::{Context, Replay, table_of};
use super::periods::{Likeness, files_by_slice, likenesses, rows_of_run};
use super::report::Provenance;
use super::tree::Found;
use crate::exec::read::TableInput;
use crate::exec::refresh::Spool;
use crate::exec::trace::TracedInput;

pub(super) fn trace(context: &mut Context, node: &Node, condition: &str, limit: Option<usize>) -> Result<Provenance> {
    let first = context.current(node, false)?;
    let rows = (first.table(&context.tracer, None)?, first.input.size(0));
    let rows = context.tracer.search(node, rows, condition)?;
    let (workspace, mut found) = (Arc::clone(&context.tracer.workspace), Found::default());
    let (mut versions, mut pending) = (vec![(first, rows)], Vec::new());
    // A node is traced only after all that read it, so it is traced once however many ways lead to it.
    for node in workspace.pipeline.nodes.iter().rev() {
        while let Some(input) =
            pending.iter().map(|(input, _): &(TracedInput, Spool)| input).find(|own| own.node.name == node.name)
        {
            let input = input.clone();
            let is_same = |(other, _): &mut (TracedInput, Spool)| {
                other.node.name == node.name && (node.rule().is_none() || Arc::ptr_eq(&other.input, &input.input))
            };
            let reads = Vec::from_iter(pending.extract_if(.., is_same).map(|(_, rows)| rows));
            let rows = context.tracer.merge(&reads, &input.identity())?;
            versions.push((input, rows));
        }
        for (input, rows) in std::mem::take(&mut versions) {
            if let Some((table, rule)) = table_of(&input).filter(|_| rows.count() > 0) {
                TableTrace { context: &mut *context, input: &input, table, rule }.link(&rows)?;
            }
            let numbers = context.tracer.numbers_of(&rows)?;
            context.tracer.graph.reach(numbers.clone());
            pending.append(&mut context.reads);
            found.add(input.node, rows, &numbers);
        }
    }
    found.report(context, limit)
}

struct TableTrace<'a, 'c> {
    context: &'a mut Context<'c>,
    input: &'a TracedInput,
    table: &'a TableInput,
    rule: &'a Rule,
}

impl TableTrace<'_, '_> {
    /// Links some of the table's rows to the rows of its inputs.
    fn link(&mut self, rows: &Spool) -> Result<()> {
        let (node, rule) = (&self.input.node, self.rule);
        let (runs, is_current) = (self.context.runs(node, self.table, rule)?, self.context.is_current(self.input)?);
        let (mut left, mut newest) = (rows.clone(), None);
        for (attempt, likeness) in likenesses(node, rule).iter().enumerate() {
            for (index, run) in runs.iter().enumerate() {
                let wanted = rows_of_run(&self.context.tracer, &left, rule, run)?;
                if wanted.count() == 0 {
                    continue;
                }
                let replay = self.context.replay(node, rule, run, is_current && index == 0 && !rule.keeps_history())?;
                // Among other inputs, a row with the same key need not be the one that is stored.
                if attempt == 0 || replay.has_same_inputs {
                    self.link_like(&replay, &wanted, likeness)?;
                }
                let (before, tracer) = (left.count(), &self.context.tracer);
                left = tracer.only(&left, |row| !tracer.graph.has_sources(row))?;
                if left.count() < before || !rule.keeps_history() {
                    self.context.rely_on(&replay);
                }
                if left.count() < before && !likeness.is_exact {
                    let cause =
                        format!("`{}` has no key, and not all of its values come out the same again", node.name);
                    self.context.certainty.widen(&cause);
                }
                newest = newest.or(Some(replay));
            }
        }
        let rows = counted(left.count(), "row");
        match newest.filter(|replay| replay.has_same_inputs && !rule.keeps_history()) {
            _ if left.count() == 0 => {}
            Some(replay) => {
                self.link_to_everything(&replay, &left)?;
                self.context.certainty.widen(&format!("{rows} of `{}` cannot be computed again", node.name));
            }
            None => self.context.certainty.doubt(format!(
                "{rows} of `{}` cannot be traced, since the input rows are no longer stored; the answer lacks them",
                node.name
            )),
        }
        Ok(())
    }

    fn link_like(&mut self, replay: &Replay, wanted: &Spool, likeness: &Likeness) -> Result<()> {
        for (slice, wanted) in self.by_slice(wanted)? {
            match self.context.derive(replay, slice, &likeness.columns, Some(&wanted))? {
                Some(Derived::Rows(rows)) => self.context.tracer.link_equal(&wanted, &rows, &likeness.columns)?,
                Some(Derived::Unknown(all)) => self.context.tracer.link_equal(&wanted, &all, &[])?,
                None => {}
            }
        }
        Ok(())
    }

    /// The rows of each slice. The names of the table's files say which slice has written a row.
    fn by_slice(&mut self, rows: &Spool) -> Result<Vec<(Option<i64>, Spool)>> {
        let Some(slicing) = &self.rule.slicing else { return Ok(vec![(None, rows.clone())]) };
        let (tracer, columns, mut parts) = (&mut self.context.tracer, self.input.identity(), Vec::new());
        for (slice, files) in files_by_slice(self.table, slicing).into_iter().filter(|(slice, _)| slice.is_some()) {
            let stored = tracer.rows_like(&TracedInput { files: Some(files), ..self.input.clone() }, rows, &columns)?;
            if stored.count() > 0 {
                parts.push((slice, tracer.agreeing(rows, &stored, &columns)?));
            }
        }
        Ok(parts)
    }

    fn link_to_everything(&mut self, replay: &Replay, rows: &Spool) -> Result<()> {
        for input in replay.inputs.values() {
            let all = self.context.tracer.rows_like(input, rows, &[])?;
            self.context.tracer.link_equal(rows, &all, &[])?;
            self.context.reads.push((input.clone(), all));
        }
        Ok(())
    }
}
