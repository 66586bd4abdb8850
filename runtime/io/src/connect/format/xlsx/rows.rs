//! Gathers a sheet's cells into trees. Each record is an array of its cells, with one node for each gap between them.

use std::sync::mpsc::SyncSender;

use calamine::{DataRef, Dimensions};
use elt_plan::FileOptions;

use super::error::WorkbookError;
use super::merges::{Merged, Merges, SheetCell, SheetRow};
use super::values::{LAST_DAY, LAST_DAY_FROM_1904, value};
use crate::connect::format::error::ReadError;
use crate::connect::format::limits::{BLOCK_BYTES, MAX_HEADER_LINES, MAX_RECORD_BYTES};
use crate::connect::format::tree::{NodeId, ParsedKind, ParsedRecord, TextSpan, Tree};

pub(super) const MAX_SHEET_COLUMNS: u32 = 16_384;

/// In the text of a row, which a reject shows, a longer gap is one `…`.
const MAX_SHOWN_GAP: usize = 255;

/// Takes cells in order, and sends trees of whole rows. Rows and columns count from 0.
pub(super) struct RowSender {
    options: FileOptions,
    sender: SyncSender<Result<Tree, ReadError>>,
    is_wanted: bool,
    merges: Merges,
    last_day: f64,
    tree: Tree,
    row: SheetRow,
    row_index: u32,
    row_size: usize,
}

impl RowSender {
    pub(super) fn new(options: FileOptions, sender: SyncSender<Result<Tree, ReadError>>) -> RowSender {
        let (merges, last_day) = (Merges::new(Vec::new()), LAST_DAY);
        let (tree, row, row_index, row_size) = Default::default();
        RowSender { options, sender, is_wanted: true, merges, last_day, tree, row, row_index, row_size }
    }

    pub(super) fn start(&mut self, merges: Vec<Dimensions>, has_1904_epoch: bool) {
        self.merges = Merges::new(merges);
        self.last_day = if has_1904_epoch { LAST_DAY_FROM_1904 } else { LAST_DAY };
    }

    /// For a format that states a range with its top left cell.
    pub(super) fn add_merge(&mut self, range: Dimensions) {
        self.merges.add(range);
    }

    /// False once the receiver has been dropped.
    pub(super) fn is_wanted(&self) -> bool {
        self.is_wanted
    }

    pub(super) fn add(&mut self, place: (u32, u32), content: &DataRef) -> Result<(), WorkbookError> {
        let found = value(content, self.last_day, &self.options);
        found.map_or(Ok(()), |(kind, text)| self.push(place, kind, text))
    }

    pub(super) fn add_invalid(&mut self, place: (u32, u32), reason: &str) -> Result<(), WorkbookError> {
        self.push(place, ParsedKind::Invalid, reason.to_owned())
    }

    /// Sends the last rows, or the error that has ended the sheet.
    pub(super) fn finish(mut self, outcome: Result<(), ReadError>) {
        let last = outcome.map(|()| {
            self.end_row();
            std::mem::take(&mut self.tree)
        });
        if !last.as_ref().is_ok_and(|tree| tree.records.is_empty()) {
            // Sending fails only if the reader has stopped, and then nobody needs it.
            let _ = self.sender.send(last);
        }
    }

    fn push(&mut self, place: (u32, u32), kind: ParsedKind, text: String) -> Result<(), WorkbookError> {
        let (index, column) = place;
        if index != self.row_index {
            self.end_row();
            self.row_index = index;
        }
        if column >= MAX_SHEET_COLUMNS || self.row_size > MAX_RECORD_BYTES {
            return Err(WorkbookError::RowTooLarge);
        }
        self.row_size += text.len();
        let cell = SheetCell { kind, text, merged: Merged::No };
        self.merges.visit(place, &cell);
        self.row.insert(column as usize, cell);
        Ok(())
    }

    fn end_row(&mut self) {
        let line = u64::from(self.row_index) + 1;
        if !self.row.is_empty() && line > self.options.skip && self.is_wanted {
            self.merges.fill(self.row_index, &mut self.row);
            push_row(&mut self.tree, &self.row, line);
        }
        self.row.clear();
        self.row_size = 0;
        let is_full = self.tree.size() >= BLOCK_BYTES && self.tree.records.len() as u64 >= MAX_HEADER_LINES;
        if is_full || self.tree.size() >= MAX_RECORD_BYTES {
            self.is_wanted = self.sender.send(Ok(std::mem::take(&mut self.tree))).is_ok();
        }
    }
}

/// A row with no value of its own is skipped, even if merged cells extend into it. It would only repeat the row above.
pub(super) fn push_row(tree: &mut Tree, row: &SheetRow, line: u64) {
    if row.values().all(|cell| cell.merged != Merged::No || cell.text.trim_start().is_empty()) {
        return;
    }
    let node = push_node(tree, 0, ParsedKind::Array, Default::default());
    let (mut value, mut texts, mut next) = (TextSpan::default(), Vec::with_capacity(row.len()), 0);
    for (&column, cell) in row {
        if column > next {
            value = TextSpan::default();
            push_node(tree, next, ParsedKind::Null, Default::default());
            let (text, count) = if column - next > MAX_SHOWN_GAP { ("…", 1) } else { ("", column - next) };
            texts.extend(std::iter::repeat_n(text, count));
        }
        if cell.merged != Merged::Across {
            value = tree.add_text(&[&cell.text]);
        }
        let name = tree.add_text(&[cell.merged.name()]);
        push_node(tree, column, cell.kind, (name, value));
        texts.push(if matches!(cell.kind, ParsedKind::Invalid | ParsedKind::CellError) { "#" } else { &cell.text });
        next = column + 1;
    }
    let text = tree.add_text(&[&texts.join(",")]);
    tree.close(node, text);
    tree.records.push(ParsedRecord { node, line, text });
}

fn push_node(tree: &mut Tree, column: usize, kind: ParsedKind, (name, text): (TextSpan, TextSpan)) -> NodeId {
    tree.columns.push(u16::try_from(column).unwrap_or(u16::MAX));
    tree.push(kind, name, text)
}
