//! The ledger: a database with one row for each attempt. It is only history and a cache of hashes, so losing it changes
//! no table.

mod attempt;
mod erasure;
mod hashes;
mod history;
mod store;
mod writer;

pub(crate) use attempt::{AbandonReason, AbandonedAttempt, AttemptRecord, AttemptStatus, RunIdentity};
pub(crate) use hashes::KnownHashes;
pub(crate) use history::{all_instances, last_errors};
pub(crate) use writer::Ledger;
