//! One node's turn in a run: its report, and its rows in the ledger.

use std::sync::{Arc, PoisonError};
use std::time::Instant;

use elt_compiler::internal::{Node, NodeKind};

use super::{Action, Counts, Event, Forecast, NodeReport, Run, State};
use crate::error::Result;
use crate::ledger::Entry;
use crate::read::Progress;
use crate::workspace::clock;

/// Past this, a node's notes are only counted.
const MOST_NOTES: usize = 20;

pub(super) struct Job {
    pub(super) run: Arc<Run>,
    pub(super) node: Arc<Node>,
    pub(super) report: NodeReport,
    /// Filled in while an attempt is under way.
    pub(super) entry: Entry,
    attempt: Option<(i64, Instant)>,
}

impl Job {
    pub(super) fn new(run: Arc<Run>, node: Node) -> Job {
        let report = NodeReport::new(&node.name, State::Fresh, "");
        Job { run, node: Arc::new(node), report, entry: Entry::default(), attempt: None }
    }

    pub(super) async fn perform(mut self) -> NodeReport {
        let start = Instant::now();
        let node = Arc::clone(&self.node);
        let result = match &node.kind {
            NodeKind::Stream(stream) => self.ingest(stream).await,
            NodeKind::L1(rule) | NodeKind::L2(rule) => self.build(rule).await,
            NodeKind::External(_) => Ok(()),
        };
        if let Err(error) = result {
            self.report.state = State::Failed;
            self.report.reason = self.run.workspace.scrub(&error.to_string());
            // A failure before the work began is an attempt too. If the ledger is the cause, the report still says so.
            if self.attempt.is_some() || self.begin(1).is_ok() {
                self.entry.error = Some(error.to_string());
                self.end("failed");
            }
        }
        let notes = &mut self.report.notes;
        if notes.len() > MOST_NOTES + 1 {
            let more = notes.split_off(MOST_NOTES).len();
            notes.push(format!("and {more} more notes"));
        }
        notes.iter_mut().for_each(|note| *note = self.run.workspace.scrub(note));
        NodeReport { duration_ms: start.elapsed().as_millis() as u64, ..self.report }
    }

    pub(super) fn is_dry(&self) -> bool {
        self.run.is_dry
    }

    pub(super) fn conclude(&mut self, state: State, action: Action, reason: String) {
        (self.report.state, self.report.action, self.report.reason) = (state, action, reason);
    }

    pub(super) fn record(&mut self, counts: Counts) {
        (self.entry.counts, self.report.rows) = (Some(counts), Some(counts));
    }

    pub(super) fn forecast(&self, forecast: Forecast) {
        self.run.forecasts.lock().unwrap_or_else(PoisonError::into_inner).insert(self.node.name.clone(), forecast);
    }

    pub(super) fn forecast_of(&self, node: &str) -> Option<Forecast> {
        self.run.forecasts.lock().unwrap_or_else(PoisonError::into_inner).get(node).cloned()
    }

    /// Says that work starts, and gives the means to say how far it is.
    pub(super) fn announce(&self, bytes: u64) -> Progress {
        let (run, node) = (Arc::clone(&self.run), Arc::clone(&self.node));
        (run.observe)(Event::Started { node: &node.name, bytes });
        Progress(Arc::new(move |bytes| (run.observe)(Event::Advanced { node: &node.name, bytes })))
    }

    /// Opens a row in the ledger, and gives its id.
    pub(super) fn begin(&mut self, attempt: u32) -> Result<i64> {
        let kind = if self.node.rule().is_some() { self.node.kind_name() } else { "ingest" };
        let id =
            self.run.ledger.as_ref().map_or(Ok(0), |ledger| ledger.start(&self.node.name, kind, attempt, clock()))?;
        self.attempt = Some((id, Instant::now()));
        Ok(id)
    }

    /// Closes the row of an attempt whose work another run has done, or overtaken.
    pub(super) fn give_way(&mut self) {
        self.entry.error = Some("another run committed first".to_owned());
        self.end("abandoned");
    }

    pub(super) fn end(&mut self, status: &str) {
        let mut entry = std::mem::take(&mut self.entry);
        for text in [&mut entry.output, &mut entry.error].into_iter().flatten() {
            *text = self.run.workspace.scrub(text);
        }
        // The lake is the truth, so a ledger that cannot be written undoes nothing.
        if let (Some(ledger), Some((id, start))) = (&self.run.ledger, self.attempt.take())
            && let Err(error) = ledger.finish(id, status, start.elapsed(), &entry)
        {
            self.report.notes.push(error.to_string());
        }
    }
}
