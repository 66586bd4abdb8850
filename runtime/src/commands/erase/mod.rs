//! `elt erase`: removes the rows that have some values from a stream, and from all that is built from it.
//!
//! The order lets a second call finish what a killed one has begun:
//!
//! 1. A manifest records the hashes of the values, so that they never land again.
//! 2. `pasts` stores how to find the erased rows in each table that keeps history, since raw is about to lose them.
//! 3. The landed files are written again.
//! 4. Each table is rebuilt or loses those rows, after its inputs, and then loses its earlier versions.
//! 5. The tables are published, and the branches and the ledger are cleared.

mod command;
mod context;
mod flow;
mod ledger;
mod pasts;
mod raw;
mod rejects;
mod related;
mod report;
mod request;
mod tables;
mod targets;

pub use command::erase;
pub use report::{EraseAction, EraseReport, ErasedNode, RelatedStream};
pub use request::EraseOptions;
