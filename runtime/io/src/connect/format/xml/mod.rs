//! XML. One thread parses the elements that `records` names into trees, and any core converts each tree to rows.

mod error;
mod events;
mod outline;
mod reader;
mod records;

pub(super) use events::declared_encoding;
pub(super) use outline::find_records;
pub(super) use reader::{Xml, parse_records};
