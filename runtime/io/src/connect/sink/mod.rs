//! The places to which tables are published. Each kind of sink is one module that implements `Sink`, and is registered in
//! `registry.rs`.

mod change;
mod database;
mod earlier_files;
mod file_tag;
mod files;
mod interface;
mod kusto;
mod location;
mod owner;
mod publisher;
mod registry;
mod spans;
mod version;

pub use change::OutgoingTable;
pub use earlier_files::earlier_files;
pub use interface::{SendOptions, SentRows, TargetRecord};
pub use publisher::{Ownership, Publisher};
pub use registry::open;
