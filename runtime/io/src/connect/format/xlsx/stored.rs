//! The form in which `elt erase` stores a workbook again: JSON Lines with the value and the kind of every cell of every
//! sheet. The first line lists the sheets.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};

use elt_plan::FileOptions;
use serde::{Deserialize, Serialize};

use super::error::SheetError;
use super::merges::{Merged, SheetCell};
use super::rows::push_row;
use crate::connect::format::error::ReadError;
use crate::connect::format::limits::{BLOCK_BYTES, MAX_HEADER_LINES};
use crate::connect::format::names::is_same_name;
use crate::connect::format::seekable::Seekable;
use crate::connect::format::tree::{ParsedKind, Tree};
use crate::connect::format::untyped::{OpenSheet, Sheet};
use crate::lake::raw::{ErasedValues, masked_fields};

const START: &[u8] = b"{\"elt_sheets\":";

const KINDS: [(ParsedKind, &str); 7] = [
    (ParsedKind::Text, "text"),
    (ParsedKind::Null, "empty"),
    (ParsedKind::Number, "number"),
    (ParsedKind::Bool, "bool"),
    (ParsedKind::Time, "time"),
    (ParsedKind::CellError, "error"),
    (ParsedKind::Invalid, "invalid"),
];

#[derive(Serialize, Deserialize)]
struct SheetList {
    /// Each sheet's name, and whether it is visible.
    elt_sheets: Vec<(String, bool)>,
}

#[derive(Serialize, Deserialize)]
struct StoredRow {
    /// Its index in the list.
    sheet: usize,
    line: u64,
    /// Each cell's kind, its text, and how it is merged.
    cells: Vec<(String, String, String)>,
}

fn failed(error: impl std::error::Error) -> ReadError {
    ReadError::from_library(None, error)
}

type ErasedLines<'a> = &'a dyn Fn(&str) -> BTreeSet<u64>;

/// Leaves out the `erased_lines` of each sheet. A distinctive value in any other cell is masked, unless that is in a
/// sheet with records of the stream.
pub(in crate::connect::format) fn store_without(
    open_sheet: OpenSheet,
    file: Seekable,
    options: &FileOptions,
    (erased_lines, erased): (ErasedLines, &[ErasedValues]),
    output: &mut impl Write,
) -> Result<(), ReadError> {
    let mut whole = FileOptions { skip: 0, ..options.clone() };
    whole.notation.nulls.clear();
    let Sheet { name, others, visible, .. } = open_sheet(file.clone(), &whole)?;
    let others = others.into_iter().map(|other| (visible.contains(&other), other)).map(|(is, other)| (other, is));
    let list = SheetList { elt_sheets: [(name, true)].into_iter().chain(others).collect() };
    writeln!(output, "{}", serde_json::to_string(&list).map_err(failed)?).map_err(failed)?;
    for (sheet, (name, _)) in list.elt_sheets.iter().enumerate() {
        let lines = erased_lines(name);
        for tree in open_sheet(file.clone(), &FileOptions { sheet: Some(name.clone()), ..whole.clone() })?.rows {
            let tree = tree?;
            let cell = |node| {
                let kind = KINDS.iter().find(|(kind, _)| *kind == tree.kind(node)).unwrap_or(&KINDS[0]).1;
                let text = masked_fields(if lines.is_empty() { erased } else { &[] }, tree.text(node));
                (kind.to_owned(), text, tree.name(node).to_owned())
            };
            for record in tree.records.iter().filter(|record| !lines.contains(&record.line)) {
                let mut row = StoredRow { sheet, line: record.line, cells: Vec::new() };
                for (column, node) in tree.cells(record.node) {
                    row.cells.resize_with(column, || ("empty".to_owned(), String::new(), String::new()));
                    row.cells.push(cell(node));
                }
                writeln!(output, "{}", serde_json::to_string(&row).map_err(failed)?).map_err(failed)?;
            }
        }
    }
    Ok(())
}

pub(super) fn is_stored(file: &Seekable) -> bool {
    file.range(0, START.len() as u64).is_ok_and(|start| start == START)
}

pub(super) fn open_stored(file: Seekable, options: &FileOptions) -> Result<Sheet, ReadError> {
    let mut lines = BufReader::new(file.at(0)).lines();
    let first = lines.next().transpose().map_err(failed)?.unwrap_or_default();
    let mut sheets = serde_json::from_str::<SheetList>(&first).map_err(failed)?.elt_sheets;
    let chosen = sheets.iter().position(|(name, is_visible)| match &options.sheet {
        Some(wanted) => is_same_name(wanted, name),
        None => *is_visible,
    });
    let name = chosen.map(|chosen| sheets.remove(chosen).0);
    let others = Vec::from_iter(sheets.iter().map(|(name, _)| name.clone()));
    let Some(name) = name else {
        return Err(ReadError::new(None, SheetError::NotFound { wanted: options.sheet.clone(), available: others }));
    };
    let visible = sheets.into_iter().filter(|(_, is_visible)| *is_visible).map(|(name, _)| name).collect();
    let (skip, nulls) = (options.skip, options.notation.nulls.clone());
    let cell = move |(kind, text, merged): (String, String, String)| {
        let kind = KINDS.iter().find(|(_, name)| *name == kind).unwrap_or(&KINDS[0]).0;
        let merged = [Merged::Down, Merged::Across].into_iter().find(|own| own.name() == merged).unwrap_or(Merged::No);
        let is_null = kind == ParsedKind::CellError && nulls.contains(&text);
        if is_null { SheetCell::EMPTY } else { SheetCell { kind, text, merged } }
    };
    let mut next_tree = move || {
        let mut tree = Tree::default();
        while tree.size() < BLOCK_BYTES || (tree.records.len() as u64) < MAX_HEADER_LINES {
            let Some(line) = lines.next() else { break };
            let row: StoredRow = serde_json::from_str(&line.map_err(failed)?).map_err(failed)?;
            if Some(row.sheet) == chosen && row.line > skip {
                push_row(&mut tree, &row.cells.into_iter().map(&cell).enumerate().collect(), row.line);
            }
        }
        Ok::<_, ReadError>(Some(tree).filter(|tree| !tree.records.is_empty()))
    };
    Ok(Sheet { name, others, visible, rows: Box::new(std::iter::from_fn(move || next_tree().transpose())) })
}
