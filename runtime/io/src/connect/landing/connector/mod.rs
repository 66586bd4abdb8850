//! Lands the records of a Singer or an Airbyte connector, each in the same manifest as the state that covers it.
//!
//! A state does not prevent repeats by itself: connectors send the rows at their bookmark again, and those after their
//! last state, and some send everything. `repeats` finds those.

mod changes_back;
mod repeats;
mod stream;

pub use stream::{ConnectorLanding, ConnectorRead, LandedRecords, read_connector};
