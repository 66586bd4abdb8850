//! Parses a block of whole records into a tree, and converts it to rows.

use elt_plan::PathStep;

use super::error::{JsonError, JsonSyntaxError, missing_step, not_an_array, path_text};
use super::lines::parse_lines;
use super::position::TextPosition;
use super::uniform::UniformLines;
use crate::connect::format::encoding::as_text;
use crate::connect::format::error::ReadError;
use crate::connect::format::interface::{Chunk, PieceOptions};
use crate::connect::format::json_parser::parse_json;
use crate::connect::format::names::is_same_name;
use crate::connect::format::tree::{NodeId, ParsedKind, ParsedRecord, Tree};
use crate::connect::format::typing::{RowTyper, check_depth, check_records, check_spelling, finds_nothing};

pub(super) enum JsonBlock {
    /// The text of JSON Lines, and the line on which it starts.
    Lines(Vec<u8>, u64),
    Records {
        bytes: Vec<u8>,
        /// For each record, the offset of its end in `bytes`, and the position of its start in the file.
        records: Vec<(usize, TextPosition)>,
        /// Whether the path in `records` led to one object, and not to an array.
        is_single_object: bool,
    },
}

impl JsonBlock {
    /// A file's first block is also checked for declared fields that its records have at another path or under a
    /// similar name.
    pub(super) fn into_chunk(
        self,
        is_first: bool,
        path: &[PathStep],
        typer: &RowTyper,
        wanted: PieceOptions,
    ) -> Result<Chunk, ReadError> {
        if let (JsonBlock::Lines(bytes, line), [], false) = (&self, path, is_first)
            && let Some(lines) = UniformLines::find(as_text(bytes, *line)?, *line, typer)
        {
            return lines.into_chunk(wanted);
        }
        let is_single_object = matches!(self, JsonBlock::Records { is_single_object: true, .. });
        let is_lines = matches!(self, JsonBlock::Lines(..));
        let tree = self.into_tree(path)?;
        if is_single_object {
            check_depth(&typer.columns, &tree, Some(&path_text(path)))?;
            check_spelling(typer, &tree)?;
        } else if is_first {
            // In JSON Lines, the advice may be to extend `records`, unless the records come from an array.
            let can_extend_path = is_lines && !tree.records.first().is_some_and(|record| is_in_array(&tree, record));
            check_records(typer, &tree, can_extend_path.then(|| path_text(path)).as_deref())?;
        }
        // Without this check, a forgotten `records` option or an API's error object would become one row of nulls.
        if let ([record], true) = (tree.records.as_slice(), is_single_object)
            && finds_nothing(&typer.columns, &tree, record.node)
        {
            let keys = tree.children(record.node).map(|member| tree.name(member).to_owned()).collect();
            return Err(ReadError::new(record.line, JsonError::UnrelatedObject { path: path.to_vec(), keys }));
        }
        typer.type_records(&tree, wanted)
    }

    pub(super) fn into_tree(self, path: &[PathStep]) -> Result<Tree, ReadError> {
        let mut tree = Tree::default();
        tree.text = match self {
            JsonBlock::Lines(bytes, line) => {
                tree.nodes.reserve(bytes.len() / 16);
                let text = as_text(&bytes, line)?;
                parse_lines(&mut tree, text, line)?;
                text.to_owned()
            }
            JsonBlock::Records { bytes, records, .. } => {
                let starts = || [0].into_iter().chain(records.iter().map(|&(end, _)| end)).zip(&records);
                let text = as_text(&bytes, 0).or_else(|error| {
                    starts().try_for_each(|(start, &(end, position))| {
                        as_text(&bytes[start..end], position.line).map(drop)
                    })?;
                    Err(error)
                })?;
                for (start, &(end, position)) in starts() {
                    let node = parse_json(&mut tree, &text[..end], start)
                        .map_err(|error| JsonSyntaxError::new(position, text, start, &error))?;
                    tree.records.push(ParsedRecord { node, line: position.line, text: (start..end).into() });
                }
                tree.text = text.to_owned();
                return Ok(tree);
            }
        };
        if !path.is_empty() {
            for record in std::mem::take(&mut tree.records) {
                let nodes = records_at(&tree, &record, path)?;
                let text = |node| if node == record.node { record.text } else { tree.nodes[node as usize].text };
                let records: Vec<ParsedRecord> =
                    nodes.into_iter().map(|node| ParsedRecord { node, text: text(node), ..record }).collect();
                tree.records.extend(records);
            }
        }
        Ok(tree)
    }
}

fn is_in_array(tree: &Tree, record: &ParsedRecord) -> bool {
    (0..record.node).any(|node| tree.kind(node) == ParsedKind::Array && tree.nodes[node as usize].end > record.node)
}

/// The records at `path` in one line of JSON Lines.
fn records_at(tree: &Tree, line: &ParsedRecord, path: &[PathStep]) -> Result<Vec<NodeId>, ReadError> {
    let mut node = line.node;
    for (depth, step) in path.iter().enumerate() {
        let found = match (tree.kind(node), step) {
            (ParsedKind::Null | ParsedKind::Invalid, _) => break,
            (ParsedKind::Object, PathStep::Name(name)) => {
                tree.children(node).find(|&member| is_same_name(tree.name(member), name))
            }
            (ParsedKind::Array, PathStep::Position(position)) => tree.children(node).nth(position - 1),
            _ => None,
        };
        let members = || tree.children(node).filter(|_| tree.kind(node) == ParsedKind::Object);
        let keys = || members().map(|member| tree.name(member).to_owned()).collect::<Vec<_>>();
        node = found.ok_or_else(|| missing_step(line.line, path, depth, &keys()))?;
    }
    match tree.kind(node) {
        ParsedKind::Null => Ok(Vec::new()),
        ParsedKind::Array => Ok(tree.children(node).collect()),
        ParsedKind::Object | ParsedKind::Invalid => Ok(vec![node]),
        _ => Err(not_an_array(line.line, path)),
    }
}
