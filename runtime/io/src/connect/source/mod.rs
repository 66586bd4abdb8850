//! Where data comes from. A source is either a folder of files, which is listed, or a feed, which is queried.
//! Each kind is one module, and `registry.rs` lists them.

mod connector;
mod database;
mod feed;
mod files;
mod kusto;
mod program;
mod registry;
mod rest;
mod selection;

pub use connector::{CatalogStream, Connector};
pub(crate) use connector::{SpoolFeed, StreamOutput, StreamRequest};
pub(crate) use feed::{Delivery, NextValue};
pub use feed::{Feed, FeedContext};
pub(crate) use files::FileSource;
pub use files::{ListedFile, version};
pub(crate) use registry::selection_hash;
pub use registry::{open_feed, open_files};
