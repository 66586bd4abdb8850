//! The state of one compilation, and the readers for the pieces of syntax that declarations and steps share.
//!
//! A reader reports what is wrong to the `Checker`, and returns `None`. So a `None` never needs a message of its own.

mod blocks;
mod columns;
mod nodes;
mod shape;
mod state;
mod types;
mod values;

pub(crate) use blocks::{BlockRules, CheckedBlock};
pub(crate) use columns::declared_twice;
pub(crate) use nodes::{CheckedNode, CheckedNodes, Lookups};
pub(crate) use state::Checker;
pub(crate) use types::{reading_option_span, struct_fields};
