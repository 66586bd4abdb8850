//! What one attempt reads, and what it has learnt of each batch by the end.

use std::collections::BTreeMap;
use std::sync::Arc;

use elt_compiler::internal::{Keyed, Rejects, Step, WHOLE};

use super::Counts;
use super::attempt::Attempt;
use super::inputs::Place;
use super::job::Job;
use crate::engine::{Judge, Judged, Mode, Tables};
use crate::error::{Error, Result};
use crate::keyed::Timeline;
use crate::read::{Input, Progress, RejectStore, Scan};

pub(super) struct Reading {
    pub(super) tables: Tables,
    pub(super) mode: Mode,
    scans: BTreeMap<String, Scan>,
    order: Vec<Place>,
    judge: Arc<Judge>,
    /// The rows that are read from tables, and all that those tables have.
    table_rows: (u64, u64),
    /// The rejects among the rows of those tables that earlier runs read.
    rejected_before: u64,
    /// Whether the steps see other rows than the inputs'.
    is_reshaped: bool,
}

impl Reading {
    pub(super) fn start(
        attempt: &Attempt,
        job: &mut Job,
        rejects: &RejectStore,
        judge: Arc<Judge>,
        rejected_before: u64,
    ) -> Result<Reading> {
        let Attempt { rule, inputs, decision, .. } = attempt;
        let done = |name: &str| decision.done.get(name).copied().unwrap_or(0);
        let cut = |name: &str| attempt.slice.as_ref().and_then(|slice| slice.inputs.get(name));
        let size = |files_only: bool| {
            inputs
                .opened
                .iter()
                .filter(|(_, input)| !files_only || matches!(input, Input::Files(_)))
                .map(|(name, input)| cut(name).map_or_else(|| input.size(done(name)), |cut| cut.bytes))
                .sum()
        };
        let row_wise = !rule.sources().is_empty();
        let mode = Mode {
            frugal: attempt.frugal,
            spreads: !row_wise && rule.keyed().is_none(),
            ..Mode::for_size(size(false))
        };
        let progress = if attempt.slice.is_some() { Progress::unseen() } else { job.announce(size(true)) };
        let (mut tables, mut scans, mut table_rows) = (Tables::default(), BTreeMap::new(), (0, 0));
        for (name, input) in &inputs.opened {
            if let Some(cut) = cut(name) {
                table_rows = (table_rows.0 + cut.rows, table_rows.1 + cut.rows);
                tables.add(name, Arc::clone(&cut.table), attempt.workspace.node(name)?.hidden_columns());
                continue;
            }
            match input {
                Input::Table(input) => {
                    if rule.sources().contains(name) || !rule.consults(name) {
                        table_rows = (table_rows.0 + input.rows(done(name)), table_rows.1 + input.rows(0));
                    }
                    tables.add(
                        name,
                        Arc::new(input.as_planned(attempt.workspace.node(name)?, input.files(done(name)))?),
                        &[],
                    );
                }
                Input::Files(input) => {
                    let partitions = if row_wise { mode.partitions } else { 1 };
                    let scan =
                        Scan::new(Arc::clone(input), done(name), partitions, Some(rejects.clone()), progress.clone())
                            .placed(inputs.places_of(name));
                    tables.add(name, Arc::new(scan.clone()), input.node.hidden_columns());
                    scans.insert(name.clone(), scan);
                    job.entry.batch = input
                        .batches
                        .iter()
                        .filter_map(|batch| batch.number)
                        .max()
                        .filter(|_| rule.sources().len() == 1);
                }
            }
        }
        let is_reshaped = !row_wise || rule.steps.iter().any(|step| matches!(step, Step::Pivot { .. }));
        Ok(Reading {
            tables,
            mode,
            scans,
            order: inputs.order.clone(),
            judge,
            table_rows,
            rejected_before,
            is_reshaped,
        })
    }

    /// Judges every limit. Gives the rejects so far among the rows that come from no stream.
    pub(super) async fn finish(&self, limit: Rejects) -> Result<u64> {
        for scan in self.scans.values() {
            scan.complete().await?;
        }
        let external_rows = self
            .scans
            .iter()
            .filter(|(name, _)| self.order.iter().all(|place| place.input != **name))
            .filter_map(|(_, scan)| scan.account());
        let whole_rows = if self.is_reshaped {
            self.judge.tally().most_rows
        } else {
            self.table_rows.1 + external_rows.map(|account| account.rows).sum::<u64>()
        };
        self.judge.check_limit(limit, |batch| {
            match usize::try_from(batch).ok().and_then(|batch| self.order.get(batch)) {
                Some(place) => Judged {
                    place: self.scans[&place.input].describe(place.batch),
                    rows: self.counted(place).unwrap_or_default().0,
                    rejected_before: 0,
                },
                None => {
                    Judged { place: "its input".to_owned(), rows: whole_rows, rejected_before: self.rejected_before }
                }
            }
        })?;
        Ok(self.rejected_before
            + self.judge.tally().rejects.get(&WHOLE).map_or(0, |rejected| rejected.rows.len() as u64))
    }

    /// A batch's rows and its stream's rejects, if this attempt read it.
    fn counted(&self, place: &Place) -> Option<(u64, u64)> {
        self.scans.get(&place.input)?.account()?.batches.get(&place.batch).copied()
    }

    /// For a keyed step, once it has taken `rows` rows and there are no more.
    pub(super) fn timeline(&self, keyed: &Keyed, now: i64, rows: u64) -> Result<Timeline> {
        let mut timeline = Timeline { now, ..Timeline::default() };
        let has_rejects = self.counts().is_none_or(|counts| counts.rejected > 0);
        let mut extracts = vec![(WHOLE, "its input".to_owned(), rows, has_rejects)];
        if keyed.by_batch {
            timeline.times = self.order.iter().map(|place| place.time).collect();
            let tally = self.judge.tally();
            let extract = |(number, place): (i64, &Place)| {
                let (rows, rejected) = self.counted(place)?;
                Some((
                    number,
                    self.scans[&place.input].describe(place.batch),
                    rows,
                    rejected > 0 || tally.rejects.contains_key(&number),
                ))
            };
            extracts = (0..).zip(&self.order).filter_map(extract).collect();
        }
        match extracts.last() {
            _ if !keyed.delete_missing => {}
            Some((_, place, 0, false)) if !keyed.allow_empty => {
                return Err(Error::new(format!(
                    "{place} is empty, and `delete_missing` would delete every row; wait for the next one, or say `allow empty`"
                )));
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
    pub(super) fn counts(&self) -> Option<Counts> {
        let tally = self.judge.tally();
        let rejected = tally.rejects.values().map(|rejected| rejected.rows.len() as u64).sum();
        let mut counts = Counts { read: self.table_rows.0, rejected, filtered: tally.filtered, ..Counts::default() };
        for scan in self.scans.values() {
            counts.read += scan.account()?.rows;
            counts.rejected += scan.account()?.rejected;
        }
        Some(counts)
    }

    pub(super) fn notes(&self) -> Vec<String> {
        self.judge
            .warnings()
            .into_iter()
            .chain(self.scans.values().filter_map(Scan::account).flat_map(|account| account.notes.clone()))
            .collect()
    }
}
