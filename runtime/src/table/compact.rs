//! Joins small files. No row changes, so nothing that reads the table becomes stale.

use super::parquet::FILE_BYTES;
use super::{DataFile, Rewrite, Table};
use crate::error::Result;
use crate::task::Crew;

/// A run joins files once it finds this many small ones side by side.
const CROWD: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// What keeps a table quick, at a cost that is small beside the runs that made the files.
    Passing,
    Thorough,
}

impl Table {
    /// Gives the number of files that went, and of those that took their place.
    pub(crate) async fn compact(&mut self, crew: Crew<'_>, effort: Effort) -> Result<(usize, usize)> {
        let groups = groups(self.live_files(), effort);
        let Some(current) = self.current.as_ref().filter(|_| !groups.is_empty()) else { return Ok((0, 0)) };
        let join = |group: &Vec<DataFile>| {
            // The new file's name sorts where its first rows were.
            let first = &group[0];
            let time = || format!("{}-", first.name().split(['-', '.']).next().unwrap_or_default());
            Rewrite {
                files: group.iter().map(|file| (file.clone(), Vec::new())).collect(),
                columns: current.columns.clone(),
                partition_by: current.metadata.partition_columns().to_vec(),
                prefix: first.slice().map_or_else(time, str::to_owned),
                ..Rewrite::default()
            }
        };
        let mut added = self.files(Vec::new());
        if let Err(error) = Rewrite::perform_all(groups.iter().map(join).collect(), crew, &mut added).await {
            added.discard().await;
            return Err(error);
        }
        let removed = groups.concat();
        if self.rearrange(&removed, &added.files, FILE_BYTES as u64).await? {
            return Ok((removed.len(), added.files.len()));
        }
        added.discard().await;
        Ok((0, 0))
    }
}

/// Neighbours in one partition and one slice, so that rows keep their order.
fn groups(files: &[DataFile], effort: Effort) -> Vec<Vec<DataFile>> {
    let mut files: Vec<&DataFile> = files.iter().collect();
    files.sort_by_key(|file| &file.partition);
    let is_small = |file: &DataFile| file.size < FILE_BYTES as u64 / if effort == Effort::Thorough { 2 } else { 8 };
    let go_together = |one: &&DataFile, other: &&DataFile| {
        is_small(one) && is_small(other) && (&one.partition, one.slice()) == (&other.partition, other.slice())
    };
    let mut groups = Vec::new();
    for mut run in files.chunk_by(go_together).filter(|run| effort == Effort::Thorough || run.len() >= CROWD) {
        // A file waits until as many rows have followed it, so that no row is rewritten often.
        while let ([first, rest @ ..], Effort::Passing) = (run, effort)
            && first.rows > rest.iter().map(|file| file.rows).sum()
        {
            run = rest;
        }
        let mut bytes = u64::MAX;
        for file in run {
            bytes = bytes.saturating_add(file.size);
            if bytes > FILE_BYTES as u64 {
                groups.push(Vec::new());
                bytes = file.size;
            }
            groups.last_mut().into_iter().for_each(|group| group.push(DataFile::clone(file)));
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}
