//! The numbered rows of a trace, and the links between them.

use std::collections::HashSet;

use datafusion::execution::memory_pool::MemoryReservation;
use elt_compiler::internal::Fate;
use elt_io::base::{Cause, Result};

const NO_LINK: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Backward,
    Forward,
}

/// Where the way of a followed row ends.
#[derive(Clone)]
pub(crate) struct Ending {
    pub(crate) fate: Fate,
    pub(crate) rule: String,
    pub(crate) step: Option<usize>,
}

#[derive(Clone, Copy)]
struct Row {
    /// The newest of the links to the rows that it depends on.
    link: u32,
    /// Its index in `RowGraph::endings`, from 1. Later endings are further along, and 0 is none.
    ending: u32,
    /// Backward, whether a matching row depends on it. Forward, whether it is made from a matching row.
    is_reached: bool,
    has_dependents: bool,
}

struct RowLink {
    row: u32,
    source: u32,
    /// The row's link before this one.
    next: u32,
}

pub(crate) struct RowGraph {
    pub(super) direction: Direction,
    rows: Vec<Row>,
    links: Vec<RowLink>,
    endings: Vec<Ending>,
    reservation: MemoryReservation,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "these rows depend on more rows than fit in memory; match fewer with `--where`, or start from an earlier table"
)]
struct TooManyRows;

impl Cause for TooManyRows {}

impl RowGraph {
    pub(super) fn new(direction: Direction, reservation: MemoryReservation) -> RowGraph {
        RowGraph { direction, rows: Vec::new(), links: Vec::new(), endings: Vec::new(), reservation }
    }

    /// The number that the next row gets.
    pub(super) fn next_number(&self) -> u32 {
        self.rows.len() as u32
    }

    pub(super) fn add_rows(&mut self, count: usize) -> Result<()> {
        self.reserve(count * size_of::<Row>(), self.rows.len() + count)?;
        let row = Row { link: NO_LINK, ending: 0, is_reached: false, has_dependents: false };
        self.rows.resize(self.rows.len() + count, row);
        Ok(())
    }

    /// Each pair is a row, and a row that it depends on. Going forward, a row must get all its links before another is
    /// linked to it.
    pub(super) fn link(&mut self, pairs: &[(u32, u32)]) -> Result<()> {
        self.reserve(pairs.len() * size_of::<RowLink>(), self.links.len() + pairs.len())?;
        for &(row, source) in pairs {
            let is_followed = self.direction == Direction::Forward && self.is_reached(source);
            if self.direction == Direction::Forward && !is_followed {
                continue;
            }
            self.rows[source as usize].has_dependents = true;
            let own = &mut self.rows[row as usize];
            own.is_reached |= is_followed;
            let next = std::mem::replace(&mut own.link, self.links.len() as u32);
            self.links.push(RowLink { row, source, next });
        }
        Ok(())
    }

    fn reserve(&mut self, bytes: usize, items: usize) -> Result<()> {
        match items < NO_LINK as usize && self.reservation.try_grow(bytes).is_ok() {
            true => Ok(()),
            false => Err(TooManyRows.into()),
        }
    }

    pub(crate) fn is_reached(&self, row: u32) -> bool {
        self.rows[row as usize].is_reached
    }

    pub(crate) fn has_sources(&self, row: u32) -> bool {
        self.rows[row as usize].link != NO_LINK
    }

    pub(crate) fn has_dependents(&self, row: u32) -> bool {
        self.rows[row as usize].has_dependents
    }

    fn sources(&self, row: u32) -> impl Iterator<Item = u32> {
        let link = |index: u32| self.links.get(index as usize);
        std::iter::successors(link(self.rows[row as usize].link), move |own| link(own.next)).map(|own| own.source)
    }

    /// Marks these rows as reached, and all that they depend on.
    pub(crate) fn reach(&mut self, mut pending: Vec<u32>) {
        while let Some(row) = pending.pop() {
            self.rows[row as usize].is_reached = true;
            let first = pending.len();
            pending.extend(self.sources(row).filter(|source| !self.is_reached(*source)));
            pending[first..].iter().for_each(|source| self.rows[*source as usize].is_reached = true);
        }
    }

    /// The nearest rows that a row depends on and that are `wanted`, in the order of their numbers.
    pub(crate) fn nearest(&self, row: u32, wanted: impl Fn(u32) -> bool) -> Vec<u32> {
        let (mut pending, mut seen, mut found) = (vec![row], HashSet::new(), Vec::new());
        while let Some(row) = pending.pop() {
            for source in self.sources(row).filter(|source| seen.insert(*source)) {
                if wanted(source) { found.push(source) } else { pending.push(source) }
            }
        }
        found.sort_unstable();
        found
    }

    /// Gives an ending to those of the rows that have gone into no other row, and have no ending yet.
    pub(crate) fn end(&mut self, rows: &[u32], ending: Ending) {
        self.endings.push(ending);
        for row in rows {
            let row = &mut self.rows[*row as usize];
            if !row.has_dependents && row.ending == 0 {
                row.ending = self.endings.len() as u32;
            }
        }
    }

    /// For each of these rows, the ending that is furthest along among those of all the rows that are made from it.
    pub(crate) fn furthest_endings(&self, rows: &[u32]) -> Vec<Option<&Ending>> {
        let mut furthest = Vec::from_iter(self.rows.iter().map(|row| row.ending as usize));
        for RowLink { row, source, .. } in self.links.iter().rev() {
            furthest[*source as usize] = furthest[*source as usize].max(furthest[*row as usize]);
        }
        rows.iter().map(|row| self.endings.get(furthest[*row as usize].checked_sub(1)?)).collect()
    }
}
