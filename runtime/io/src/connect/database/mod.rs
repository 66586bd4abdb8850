//! Database drivers behind one blocking interface, `Connection`. Sources, sinks and the ledger all use it.

mod adbc;
mod catalog;
mod cell;
pub(crate) mod change_log;
mod connection;
mod connector;
mod dialect;
mod endpoint;
mod error;
mod log;
mod masking;
mod mysql;
#[cfg(feature = "odbc")]
mod odbc;
mod postgres;
mod query_column;
mod record_batches;
mod session;
mod sqlite;
mod sqlserver;
mod tls;
mod watch;

pub use cell::Cell;
pub use connection::{Connection, CopyTarget};
pub use connector::Connector;
pub(crate) use connector::resolve_options;
pub use dialect::Dialect;
pub use endpoint::ConnectionMode;
pub(crate) use masking::{QueryLanguage, masked_sql};
pub(crate) use query_column::QueryColumn;
pub(crate) use record_batches::BatchBuilder;
pub(crate) use sqlserver::can_bulk_load;
