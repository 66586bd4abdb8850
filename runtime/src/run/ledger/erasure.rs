//! Records an erasure in the ledger, and takes the erased values out of its earlier rows.

use std::time::Duration;

use elt_io::base::Result;
use elt_io::connect::database::Cell;

use super::attempt::{AbandonReason, AttemptRecord, AttemptStatus};
use super::store::{number, text};
use super::writer::Ledger;
use crate::strategy::Counts;

/// It stands in place of an error, which may have quoted any part of an erased row.
const REMOVED_ERROR: &str = "its error was removed by `elt erase`";

impl Ledger {
    pub(crate) fn record_erasure(&self, node: &str, rows: Option<u64>, error: Option<String>) -> Result<()> {
        let status = if error.is_some() { AttemptStatus::Failed } else { AttemptStatus::Succeeded };
        let counts = rows.map(|deleted| Counts { deleted, ..Counts::default() });
        let entry = AttemptRecord { counts, error, ..AttemptRecord::default() };
        self.finish(self.start(node, "erase", 1, &entry)?, status, Duration::ZERO, &entry)
    }

    /// Removes a node's errors. Each text that may have a file's name or a value of a column passes through `mask`.
    pub(crate) fn forget_values(&self, node: &str, mask: &dyn Fn(&str) -> String) -> Result<()> {
        let name = || Cell::Text(node.into());
        let reasons = [AbandonReason::Overtaken, AbandonReason::ProcessDied, AbandonReason::StartedEarly];
        let [overtaken, died, early] = reasons.map(|reason| Cell::Text(reason.stored_code().into()));
        self.run_sql(
            "update {instances} set error = ? where node = ? and error not in (?, ?, ?)",
            &[Cell::Text(REMOVED_ERROR.into()), name(), overtaken, died, early],
        )?;
        let query = "select id, inputs, range_from, range_to from {instances} where node = ?";
        for row in self.run_sql(query, &[name()])? {
            let masked = Vec::from_iter(row[1..].iter().map(|own| own.as_deref().map(mask)));
            if masked != row[1..] {
                let id = number(row[0].as_ref().and_then(|id| id.parse::<i64>().ok()));
                let values = Vec::from_iter(masked.iter().map(text).chain([id]));
                self.run_sql("update {instances} set inputs = ?, range_from = ?, range_to = ? where id = ?", &values)?;
            }
        }
        Ok(())
    }
}
