//! Fills merged cells. A sheet stores the value only in the top left cell, and shows it over the whole range.

use std::collections::{BTreeMap, HashMap};

use calamine::Dimensions;

use crate::connect::format::tree::{NodeId, ParsedKind, Tree};

/// A range may span all 16,384 columns. It is filled up to the last column that has had a value, and at least this far.
const MIN_FILLED_COLUMNS: usize = 256;

/// Where a cell's value comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merged {
    /// The cell has its own value.
    No,
    /// The cell is in the first column of a range, below the top left cell.
    Down,
    /// The cell is in a later column of a range.
    Across,
}

impl Merged {
    /// A cell has no name, so the name of its node is used to store this enum.
    pub(super) fn name(self) -> &'static str {
        match self {
            Merged::No => "",
            Merged::Down => "down",
            Merged::Across => "across",
        }
    }

    pub fn of(tree: &Tree, cell: NodeId) -> Merged {
        [Merged::Down, Merged::Across].into_iter().find(|merged| merged.name() == tree.name(cell)).unwrap_or(Merged::No)
    }
}

/// The texts of a row that may be a header or a title. A text that is merged over several columns appears only in the
/// first.
pub fn headings(tree: &Tree, row: NodeId) -> Vec<String> {
    let heading = |cell| if Merged::of(tree, cell) == Merged::Across { "" } else { tree.text(cell) };
    let mut headings = Vec::new();
    for (column, cell) in tree.cells(row) {
        headings.resize(column, String::new());
        headings.push(heading(cell).to_owned());
    }
    headings
}

/// The cells of a row that are not empty, by their columns from 0.
pub(super) type SheetRow = BTreeMap<usize, SheetCell>;

#[derive(Clone)]
pub(super) struct SheetCell {
    pub(super) kind: ParsedKind,
    pub(super) text: String,
    pub(super) merged: Merged,
}

impl SheetCell {
    pub(super) const EMPTY: SheetCell = SheetCell { kind: ParsedKind::Null, text: String::new(), merged: Merged::No };
}

/// Tracks a sheet's merged ranges while its rows are read. Rows and columns count from 0.
pub(super) struct Merges {
    /// The ranges that have not started yet, by their top left cells.
    ranges: HashMap<(u32, u32), Dimensions>,
    /// The ranges whose value has been read, by their first column.
    open: BTreeMap<u32, (Dimensions, SheetCell)>,
    width: usize,
}

impl Merges {
    pub(super) fn new(ranges: Vec<Dimensions>) -> Merges {
        let ranges = ranges.into_iter().map(|range| (range.start, range)).collect();
        Merges { ranges, open: BTreeMap::new(), width: MIN_FILLED_COLUMNS }
    }

    /// Must be called before `visit` for its top left cell.
    pub(super) fn add(&mut self, range: Dimensions) {
        self.ranges.insert(range.start, range);
    }

    /// Must be called for each cell that has a value.
    pub(super) fn visit(&mut self, place: (u32, u32), cell: &SheetCell) {
        self.width = self.width.max(place.1 as usize + 1);
        if let Some(range) = self.ranges.remove(&place) {
            self.open.insert(place.1, (range, cell.clone()));
        }
    }

    /// Copies each range's value into the cells that it covers in this row. An `Across` cell gets no text, because it
    /// shares the text of the cell on its left.
    pub(super) fn fill(&mut self, row: u32, cells: &mut SheetRow) {
        self.open.retain(|_, (range, _)| range.end.0 >= row);
        // Ranges overlap only in a damaged sheet.
        let mut free = 0;
        for (range, value) in self.open.values() {
            let (start, end) = (range.start.1 as usize, self.width.min(range.end.1 as usize + 1));
            if start < free || start >= end {
                continue;
            }
            if range.start.0 < row {
                cells.insert(start, SheetCell { merged: Merged::Down, ..value.clone() });
            }
            let across = SheetCell { kind: value.kind, text: String::new(), merged: Merged::Across };
            cells.extend((start + 1..end).map(|column| (column, across.clone())));
            free = end;
        }
    }
}
