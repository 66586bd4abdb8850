//! Avro's object container files. Blocks are decoded with the writer's schema, and the wanted fields become Arrow
//! arrays.
//!
//! `apache-avro` is not used here. It refuses schemas that other writers accept, such as those with a default of the
//! wrong type, and a deeply nested value would exhaust its stack.

mod arrays;
mod container;
mod datum;
mod error;
mod reader;
mod schema;

pub(super) use reader::open;
