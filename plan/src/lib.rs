//! The compiled plan, which the compiler writes and the runtime reads, and the rules for values that both follow.
//!
//! The serde types are the plan's JSON format, and stored fingerprints hash them. So a new field needs a default, and
//! must be left out of the JSON when it has that value. This crate is not a stable interface.

mod adbc;
mod address;
mod calendar;
mod checks;
mod connection;
mod disclosure;
mod fingerprint;
mod format;
mod hidden;
mod param;
mod pipeline;
mod refresh;
mod rejects;
mod rule;
mod sftp;
mod slice;
mod step;
mod suggest;
mod template;
mod test;
mod text;
mod time_zone;
mod types;

pub use adbc::*;
pub use address::*;
pub use calendar::*;
pub use checks::*;
pub use connection::*;
pub use disclosure::*;
pub use fingerprint::*;
pub use format::*;
pub use hidden::*;
pub use param::*;
pub use pipeline::*;
pub use refresh::*;
pub use rejects::*;
pub use rule::*;
pub use sftp::*;
pub use slice::*;
pub use step::*;
pub use suggest::*;
pub use template::*;
pub use test::*;
pub use text::*;
pub use time_zone::*;
pub use types::*;
