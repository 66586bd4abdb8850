//! What is stored: the raw zone, Delta tables and rejects. This layer knows no connector and no SQL.

pub mod branch;
pub mod branch_folder;
pub mod branch_name;
mod branch_view;
pub mod catalog;
pub mod current;
mod hash_buckets;
pub mod matching;
pub mod raw;
pub mod rejects;
pub mod sort;
pub mod table;
