//! Everything that talks to the outside: file formats, sources, sinks, database drivers and HTTP. This layer knows
//! nothing about rules.

pub mod database;
pub mod format;
mod http;
mod kusto;
pub mod landing;
pub mod records;
pub mod sink;
pub mod source;
mod wildcards;
