//! Lands in the raw zone whatever a source has and raw does not have yet.
//!
//! `files` does that for a source of files, and `feed` for a database or an API. For a feed, `planner` chooses the
//! ranges to read, `windows` cuts them into batches, and `compare` drops the rows that have landed before.
//!
//! `capture` reads a database's log instead, and `deletes` compares a watermark stream's keys with the source's. Both
//! use `keyed` to end the rows that are replaced or deleted. `connector` lands what a Singer or an Airbyte connector sends.
//!
//! `erasure` takes records out of the files that have landed, and `erased` keeps them out of later ones.

mod capture;
mod checkpoint;
mod compare;
mod connector;
mod deletes;
mod erased;
mod erasure;
mod feed;
mod field_watch;
mod files;
mod keyed;
mod margin;
mod pass;
mod planner;
mod reader;
mod recount;
mod windows;
mod writer;

pub use capture::{CaptureOptions, CapturedBatch, SourceCapture, StreamOutcome, capture, release, retired_slots};
pub use connector::{ConnectorLanding, ConnectorRead, LandedRecords, read_connector};
pub use deletes::DeleteCheck;
pub use erasure::{RawErasure, RawMatches};
pub use feed::FeedLanding;
pub use field_watch::FieldWatch;
pub use files::{FileLanding, HashCache, LogWatcher};
pub use pass::ReadPass;
pub use planner::PassPlan;
pub use windows::WindowRanges;
pub use writer::DeliveryWriter;
