//! JSON and JSON Lines. One thread splits the text into blocks of whole records, and any core parses and converts each.

mod block;
mod document;
mod error;
mod lines;
mod position;
mod reader;
mod template;
#[cfg(test)]
mod tests;
mod uniform;
mod window;

pub(super) use reader::{Json, find_records, parse_records};
