//! From syntax trees to a plan. Problems are collected on the way, so that one does not hide another.

mod allow;
mod assertions;
mod columns;
mod compile;
mod connection;
mod contract;
mod dataset;
mod fanout;
mod files;
mod for_each;
mod format;
mod freshness;
mod keys;
mod labels;
mod library;
mod load;
mod names;
mod order;
mod parallel;
mod partial;
mod program;
mod project;
mod publish;
mod request;
mod result;
mod rule;
mod run_settings;
mod slice;
mod strategy;
mod stream_rules;
mod test;
mod typing;

pub use compile::{Compilation, compile};
pub use library::MAX_STEPS;
