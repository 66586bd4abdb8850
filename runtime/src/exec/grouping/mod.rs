//! Our own first phase of a grouping, in which each partition combines its rows before they are shuffled. DataFusion's
//! final phase merges the results, and can spill. So this one may return a group several times, and does whenever that
//! keeps its hash table small.

mod groups;
mod keys;
mod partial;

pub(super) use partial::group_partially;
