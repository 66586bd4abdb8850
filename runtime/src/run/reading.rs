//! What one attempt reads, and what its findings say of each batch.

use std::collections::BTreeMap;
use std::ops::Range;

use elt_compiler::internal::{Keyed, Rejects, Step, WHOLE};
use serde::{Deserialize, Serialize};

use super::Counts;
use super::attempt::Attempt;
use super::findings::Findings;
use super::inputs::Place;
use super::slices::CutRows;
use crate::engine::{Judged, Mode};
use crate::error::{Error, Result};
use crate::keyed::Timeline;
use crate::read::{Input, Portion};

#[derive(Serialize, Deserialize)]
pub(super) struct Reading {
    pub(super) inputs: BTreeMap<String, Supply>,
    pub(super) mode: Mode,
    /// Each scan's input and batches.
    pub(super) scans: Vec<(String, Range<usize>)>,
    pub(super) order: Vec<Place>,
    /// The rows that are read from tables, and all that those tables have.
    table_rows: (u64, u64),
    /// The rejects among the rows of those tables that earlier runs read.
    rejected_before: u64,
    /// Whether the steps see other rows than the inputs'.
    is_reshaped: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Supply {
    Whole(Portion),
    Slice(CutRows),
}

impl Reading {
    pub(super) fn new(attempt: &Attempt, rejected_before: u64) -> Result<Reading> {
        let Attempt { rule, decision, .. } = attempt;
        let (mut inputs, mut table_rows, mut bytes) = (BTreeMap::new(), (0, 0), 0);
        for (name, input) in &attempt.inputs.opened {
            let done = decision.done.get(name).copied().unwrap_or(0);
            let cut = attempt.slice.as_ref().and_then(|slice| slice.inputs.get(name));
            bytes += cut.map_or_else(|| input.size(done), CutRows::size);
            let supply = match (cut, input) {
                (Some(cut), _) => {
                    table_rows = (table_rows.0 + cut.rows, table_rows.1 + cut.rows);
                    Supply::Slice(cut.clone())
                }
                (None, Input::Table(input)) => {
                    if rule.sources().contains(name) || !rule.consults(name) {
                        table_rows = (table_rows.0 + input.rows(done), table_rows.1 + input.rows(0));
                    }
                    Supply::Whole(input.portion(attempt.crew.workspace.node(name)?, input.files(done))?)
                }
                (None, Input::Files(input)) => Supply::Whole(Portion::batches(input, done)),
            };
            inputs.insert(name.clone(), supply);
        }
        let (row_wise, mode) = (!rule.sources().is_empty(), attempt.crew.mode(bytes));
        let mode =
            Mode { frugal: attempt.frugal, spreads: mode.spreads && !row_wise && rule.keyed().is_none(), ..mode };
        let mut scans = Vec::new();
        for (name, supply) in &inputs {
            let Supply::Whole(portion) = supply else { continue };
            scans.extend(portion.runs(mode.parts()).into_iter().map(|run| (name.clone(), run)));
        }
        let is_reshaped = !row_wise || rule.steps.iter().any(|step| matches!(step, Step::Pivot { .. }));
        Ok(Reading {
            inputs,
            mode,
            scans,
            order: attempt.inputs.order.clone(),
            table_rows,
            rejected_before,
            is_reshaped,
        })
    }

    /// The bytes of the streams' and externals' files.
    pub(super) fn raw_bytes(&self) -> u64 {
        let size = |supply: &Supply| match supply {
            Supply::Whole(portion @ Portion::Batches(..)) => portion.size(),
            _ => 0,
        };
        self.inputs.values().map(size).sum()
    }

    /// The place in the rule's order of each of an input's batches.
    pub(super) fn places_of(&self, name: &str) -> Vec<i64> {
        (0..).zip(&self.order).filter(|(_, place)| place.input == name).map(|(number, _)| number).collect()
    }

    /// Judges every limit. Gives the rejects so far among the rows that come from no stream.
    pub(super) fn judge(&self, rule: &str, limit: Rejects, findings: &mut Findings) -> Result<u64> {
        if let Some(failure) = findings.accounts.values().find_map(|account| account.failure.clone()) {
            return Err(failure.0);
        }
        let is_external = |scan: usize| self.order.iter().all(|place| place.input != self.scans[scan].0);
        let externals = findings.accounts.iter().filter(|(scan, _)| is_external(**scan));
        let whole_rows = match self.is_reshaped {
            true => findings.tally.most_rows(),
            false => self.table_rows.1 + externals.map(|(_, account)| account.rows).sum::<u64>(),
        };
        let mut tally = std::mem::take(&mut findings.tally);
        let judged = |batch| match usize::try_from(batch).ok().and_then(|batch| self.order.get(batch)) {
            Some(place) => Judged {
                place: self.describe(place),
                rows: self.counted(place, findings).unwrap_or_default().0,
                rejected_before: 0,
            },
            None => Judged { place: "its input".to_owned(), rows: whole_rows, rejected_before: self.rejected_before },
        };
        let verdict = tally.check_limit(rule, limit, judged);
        let rejected = tally.rejects.get(&WHOLE).map_or(0, |rejected| rejected.rows.len() as u64);
        findings.tally = tally;
        verdict.map(|()| self.rejected_before + rejected)
    }

    fn describe(&self, place: &Place) -> String {
        match self.inputs.get(&place.input) {
            Some(Supply::Whole(Portion::Batches(all, _))) => all[place.batch].describe(&place.input),
            _ => format!("`{}`", place.input),
        }
    }

    /// A batch's rows and its stream's rejects, if this attempt read it.
    fn counted(&self, place: &Place, findings: &Findings) -> Option<(u64, u64)> {
        let scan = self.scans.iter().position(|(input, run)| *input == place.input && run.contains(&place.batch))?;
        findings.accounts.get(&scan)?.batches.get(&place.batch).copied()
    }

    /// For a keyed step, once it has taken all of its new rows.
    pub(super) fn timeline(&self, keyed: &Keyed, now: i64, findings: &Findings) -> Result<Timeline> {
        let mut timeline = Timeline { now, ..Timeline::default() };
        let has_rejects = self.counts(findings).is_none_or(|counts| counts.rejected > 0);
        let mut extracts = vec![(WHOLE, "its input".to_owned(), findings.outcome.new_rows, has_rejects)];
        if keyed.by_batch {
            timeline.times = self.order.iter().map(|place| place.time).collect();
            let extract = |(number, place): (i64, &Place)| {
                let (rows, rejected) = self.counted(place, findings)?;
                Some((number, self.describe(place), rows, rejected > 0 || findings.tally.rejects.contains_key(&number)))
            };
            extracts = (0..).zip(&self.order).filter_map(extract).collect();
        }
        match extracts.last() {
            _ if !keyed.delete_missing => {}
            Some((number, place, 0, false)) if !keyed.allow_empty => {
                return Err(Error::new(format!(
                    "{place} is empty, and `delete_missing` would delete every row; wait for the next one, or say `allow empty`"
                )).in_batch(*number));
            }
            _ => timeline.whole_extracts.extend(
                extracts
                    .iter()
                    .filter(|(_, _, rows, has_rejects)| !has_rejects && (*rows > 0 || keyed.allow_empty))
                    .map(|(number, ..)| number),
            ),
        }
        Ok(timeline)
    }

    /// `None` after a failure half-way through a file, whose rows are then not known.
    pub(super) fn counts(&self, Findings { tally, accounts, .. }: &Findings) -> Option<Counts> {
        let rejected = tally.rejects.values().map(|rejected| rejected.rows.len() as u64).sum();
        let mut counts = Counts { read: self.table_rows.0, rejected, filtered: tally.filtered, ..Counts::default() };
        for scan in 0..self.scans.len() {
            counts.read += accounts.get(&scan)?.rows;
            counts.rejected += accounts.get(&scan)?.rejected;
        }
        Some(counts)
    }
}
