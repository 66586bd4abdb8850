//! The syntax of `.elt` files: text in, a tree with spans out. It knows no types and no SQL.

mod build;
mod explain;
mod format;
mod node;
mod tree;

/// What the compiler needs. Not a stable interface.
#[doc(hidden)]
pub mod internal {
    pub use crate::build::parse;
    pub use crate::explain::{DECLARATIONS, STATEMENTS};
    pub use crate::format::format;
    pub use crate::tree::*;
}

mod parser {
    #[derive(pest_derive::Parser)]
    #[grammar = "elt.pest"]
    pub(crate) struct Grammar;
}
