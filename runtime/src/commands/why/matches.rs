//! Finds the records of a stream or an external that match a condition, whatever has become of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::datasource::empty::EmptyTable;
use elt_compiler::internal::{Fate, RowSearch};
use elt_io::base::{Result, counted};
use elt_plan::{Node, arrow_schema};

use super::context::Context;
use super::report::{LocatedRow, SourceRow};
use super::source_rows::located_rows;
use crate::exec::read::{Records, SharedFindings};
use crate::exec::refresh::Spool;
use crate::exec::trace::TracedInput;

pub(super) struct Matches {
    /// The records that fit the declared columns, numbered.
    pub(super) typed: Vec<Spool>,
    /// Those and the rejected ones, by batch, file and line.
    pub(super) rows: Vec<LocatedRow>,
    /// By a row's number: its fate and the reason, if no rule would read it now.
    pub(super) ended: HashMap<u32, (Fate, String)>,
}

impl Matches {
    pub(super) fn find(context: &mut Context, node: &Node, condition: &str) -> Result<Matches> {
        let schema = arrow_schema(&node.columns, node.hidden_columns());
        let search = context.tracer.plan_search(node, Arc::new(EmptyTable::new(schema)), condition)?;
        let [current, ended] = context.tracer.wait(Records::of(&context.tracer.workspace, node, &search.integers))?;
        let mut matches = Matches { typed: Vec::new(), rows: Vec::new(), ended: HashMap::new() };
        matches.add(context, &current, (condition, &search))?;
        let ended = matches.add(context, &ended, (condition, &search))?;
        let deleted = last_versions(context, node, &ended)?;
        for row in context.tracer.numbers_of(&ended)? {
            let (fate, reason) = match node.has_current_rows() {
                true if deleted.contains(&row) => (Fate::Deleted, "the source has deleted it"),
                true => (Fate::Replaced, "the source has a newer version of it"),
                false => (Fate::Replaced, "a later batch has replaced its file"),
            };
            matches.ended.insert(row, (fate, reason.to_owned()));
        }
        context.privacy.hide_file_names(&mut matches.rows);
        matches.rows.sort_by(|left, right| (&left.source, left.position).cmp(&(&right.source, right.position)));
        Ok(matches)
    }

    /// Returns the typed rows.
    fn add(
        &mut self,
        context: &mut Context,
        records: &Records,
        (condition, search): (&str, &RowSearch),
    ) -> Result<Spool> {
        let (typed, rows, findings) = read(context, records, condition)?;
        let findings = findings.lock();
        let name = &records.node.name;
        for batch in &findings.unreadable {
            let part = batch.map_or(format!("`{name}`"), |batch| format!("batch {batch} of `{name}`"));
            context
                .certainty
                .doubt(format!("{part} cannot be read as it is declared, so matching rows may be missing"));
        }
        if !findings.rejects.is_empty() {
            // A record that only this second reading has was rejected for a column which the condition does not read.
            let lenient = records.leniently(&findings, &search.columns, &context.privacy.hidden_columns(&records.node));
            let (_, more, again) = read(context, &lenient, condition)?;
            let known: HashSet<(&SourceRow, i64)> = rows.iter().map(|row| (&row.source, row.position)).collect();
            let rejects = findings.rejects.iter().map(|(batch, file, own)| ((*batch, file.clone(), own.line), own));
            let rejects: HashMap<_, _> = rejects.collect();
            for row in more.into_iter().filter(|row| !known.contains(&(&row.source, row.position))).collect::<Vec<_>>()
            {
                if let Some(reject) = rejects.get(&(row.source.batch, row.source.file.clone(), row.source.line)) {
                    self.ended.insert(row.number, (Fate::Rejected, context.privacy.reason(&records.node, reject)));
                    self.rows.push(row);
                }
            }
            let again = again.lock();
            let untested = if again.unreadable.is_empty() { again.rejects.len() } else { findings.rejects.len() };
            if untested > 0 {
                context.certainty.doubt(format!(
                    "the condition cannot be tested on {} of `{name}`; `elt.rejects` lists all that are rejected",
                    counted(untested, "rejected row")
                ));
            }
        }
        self.rows.extend(rows);
        self.typed.push(typed.clone());
        Ok(typed)
    }
}

fn read(context: &mut Context, records: &Records, condition: &str) -> Result<(Spool, Vec<LocatedRow>, SharedFindings)> {
    let findings = SharedFindings::default();
    let table = records.table(&context.tracer.workspace, &findings)?;
    let rows = context.tracer.search(&records.node, (table, 0), condition)?;
    let located = located_rows(&context.tracer, &records.node, &rows, context.privacy)?;
    Ok((rows, located, findings))
}

/// For a stream of current rows: the numbers of those of `rows` after which their key has had no other version.
fn last_versions(context: &mut Context, node: &Node, rows: &Spool) -> Result<HashSet<u32>> {
    if !node.has_current_rows() || rows.count() == 0 {
        return Ok(HashSet::new());
    }
    let versions: TracedInput = context.current(node, true)?;
    let versions = context.tracer.rows_like(&versions, rows, &node.key)?;
    let places = |rows: &Spool| -> Result<Vec<_>> {
        let located = located_rows(&context.tracer, node, rows, context.privacy)?;
        Ok(context
            .tracer
            .keys_of(rows, &node.key)?
            .into_iter()
            .zip(located)
            .map(|((key, _), row)| (key, row))
            .collect())
    };
    let mut last = HashMap::<_, SourceRow>::new();
    for (key, LocatedRow { source, .. }) in places(&versions)? {
        if last.get(&key).is_none_or(|own| *own < source) {
            last.insert(key, source);
        }
    }
    let is_last = |(key, row): &(_, LocatedRow)| last.get(key) == Some(&row.source);
    Ok(places(rows)?.into_iter().filter(is_last).map(|(_, row)| row.number).collect())
}
