//! What a rule's query has written and counted. Each part of a divided query finds its own, and they add up.

use std::collections::BTreeMap;

use elt_compiler::internal::Column;
use serde::{Deserialize, Serialize};

use crate::engine::Tally;
use crate::keyed::{Outcome, Traces};
use crate::read::Account;
use crate::table::DataFile;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub(super) files: Vec<DataFile>,
    pub(super) tally: Tally,
    /// By the number of the scan. Two tasks may read the same rows, which count once.
    pub(super) accounts: BTreeMap<usize, Account>,
    pub(super) outcome: Outcome,
    pub(super) traces: Traces,
    /// Those of a keyed step's kept files.
    pub(super) kept_columns: Vec<Column>,
    /// The values, as text, of a key that several rows have.
    pub(super) repeated_key: Option<Vec<Option<String>>>,
}

impl Findings {
    pub(super) fn has_unreadable_input(&self) -> bool {
        self.accounts.values().any(|account| account.failure.is_some())
    }

    pub(super) fn absorb(&mut self, other: Findings) {
        self.files.extend(other.files);
        self.tally.absorb(other.tally);
        self.accounts.extend(other.accounts);
        self.outcome.absorb(other.outcome);
        self.traces.absorb(other.traces);
        if self.kept_columns.is_empty() {
            self.kept_columns = other.kept_columns;
        }
    }
}
