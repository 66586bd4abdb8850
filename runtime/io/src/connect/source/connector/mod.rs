//! Singer taps and Airbyte sources. Both print a catalogue of streams, and then lines of JSON with records and states.
//!
//! `singer` and `airbyte` hold what differs between the two. `state` divides a state among streams, and joins the parts
//! again. `session` starts the processes, and `receiver` sorts what they print into a `spool` for each stream.

mod airbyte;
mod catalog;
mod error;
mod json;
mod protocol;
mod receiver;
mod session;
mod singer;
mod spool;
mod state;

pub use catalog::CatalogStream;
pub(crate) use receiver::StreamOutput;
pub use session::Connector;
pub(crate) use session::StreamRequest;
pub(crate) use spool::SpoolFeed;
