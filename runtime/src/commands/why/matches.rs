//! Finds the records of a stream or an external that match a condition, whatever has become of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::datasource::empty::EmptyTable;
use elt_compiler::internal::{Fate, RowSearch};
use elt_io::base::{Result, counted};
use elt_io::connect::format::Reject;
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
        let deleted = deleted_rows(context, node, &ended)?;
        for row in context.tracer.numbers_of(&ended)? {
            let (fate, reason) = match &deleted {
                _ if !node.has_current_rows() => (Fate::Replaced, "a later batch has replaced its file"),
                Some(deleted) if deleted.contains(&row) => (Fate::Deleted, "the source has deleted it"),
                Some(_) => (Fate::Replaced, "the source has a newer version of it"),
                None => (Fate::Replaced, "the source has changed or deleted it"),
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
            // A line of JSON may have many records.
            let mut rejects = HashMap::<_, BTreeMap<i64, &Reject>>::new();
            for (batch, file, position, reject) in &findings.rejects {
                rejects.entry((*batch, file.clone(), reject.line)).or_default().insert(*position, reject);
            }
            for row in more.into_iter().filter(|row| !known.contains(&(&row.source, row.position))).collect::<Vec<_>>()
            {
                let on_line = rejects.get(&(row.source.batch, row.source.file.clone(), row.source.line));
                // A row that is read as part of a table has no position, but it has a line of its own.
                if let Some(reject) = on_line.and_then(|own| own.get(&row.position).or(own.values().next())) {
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

/// For a stream of current rows: the numbers of those of `rows` that have ended without a new version of their key.
/// `None` if the key is not known.
fn deleted_rows(context: &mut Context, node: &Node, rows: &Spool) -> Result<Option<HashSet<u32>>> {
    if !node.has_current_rows() || rows.count() == 0 {
        return Ok(Some(HashSet::new()));
    }
    let Some(columns) = context.tracer.wait(Records::source_key(&context.tracer.workspace, node))? else {
        let name = &node.name;
        let note = format!("`{name}` does not declare its key's columns, so a deleted row counts as replaced");
        context.certainty.doubt(note);
        return Ok(None);
    };
    let versions: TracedInput = context.current(node, true)?;
    let versions = context.tracer.rows_like(&versions, rows, &columns)?;
    let with_keys = |rows: &Spool| -> Result<Vec<([u8; 16], LocatedRow)>> {
        let keys = context.tracer.keys_of(rows, &columns)?.into_iter().map(|(key, _)| key);
        Ok(keys.zip(located_rows(&context.tracer, node, rows, context.privacy)?).collect())
    };
    // Each version is read twice. Its position is the time of its start, and then minus that of its end.
    let (mut starts, mut ends) = (HashSet::new(), HashMap::new());
    for (key, LocatedRow { source, position, .. }) in with_keys(&versions)? {
        if position < 0 {
            ends.insert(source, -position);
        } else {
            starts.insert((key, position));
        }
    }
    let is_deleted =
        |(key, row): &([u8; 16], LocatedRow)| ends.get(&row.source).is_none_or(|end| !starts.contains(&(*key, *end)));
    Ok(Some(with_keys(rows)?.into_iter().filter(is_deleted).map(|(_, row)| row.number).collect()))
}
