//! `elt infer`: writes a first version of the declarations for a file, the tables of a database or the
//! streams of a connector.

mod connector;
mod file;
mod quoting;
mod tables;

pub use file::infer_file;
pub use tables::infer_tables;
