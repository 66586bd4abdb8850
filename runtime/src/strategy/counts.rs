//! What was done to a node, and how many rows that touched.

use serde::Serialize;

/// The way in which a node is brought up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    Skip,
    Land,
    Append,
    Merge,
    Refresh,
    Slices,
    Rebuild,
    Publish,
    /// The table is up to date, and only its assertions are checked.
    Check,
    /// The table is taken over from a branch. It may then catch up with newer input.
    Adopt,
}

/// What became of a rule's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    pub read: u64,
    pub rejected: u64,
    pub filtered: u64,
    pub inserted: u64,
    pub updated: u64,
    /// A rebuild deletes all the rows that the table had.
    pub deleted: u64,
    pub unchanged: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.read += other.read;
        self.rejected += other.rejected;
        self.filtered += other.filtered;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
        self.unchanged += other.unchanged;
    }
}
