//! Infers the declaration of a stream that loads one file. The whole file is read, so that every row fits the types.

mod archive;
mod command;
mod declaration;
mod error;
mod grid;
mod hive;
mod location;
mod nested;
mod sample;
mod scalar;
mod schema;

pub use command::infer_file;
