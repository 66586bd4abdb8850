//! Records that have been parsed and not yet converted to columns: JSON values, XML elements, or the rows of a sheet.

use std::fmt::{self, Write};
use std::ops::Range;

pub type NodeId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParsedKind {
    Null,
    Bool,
    /// Its text has the digits as they were written.
    Number,
    /// A JSON string. Its quotes show that the writer meant it as text.
    String,
    /// An XML attribute, or a cell with text.
    Text,
    /// A cell's date or time, in ISO 8601.
    Time,
    /// A value that cannot be used. Its text explains why. If the node is a whole record, that text must not quote the
    /// file, because it is shown even for labelled data.
    Invalid,
    /// A cell that holds a spreadsheet's error. Its text is the code, such as `#DIV/0!`.
    CellError,
    /// The text of an array or an object is its JSON.
    Array,
    Object,
    /// Its children are its attributes and elements, and its text is all the text within it.
    Element,
}

/// A range of `Tree::text`, or of `Tree::added` if the start has the bit `IS_ADDED`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct TextSpan(u32, u32);

const IS_ADDED: u32 = 1 << 31;

impl TextSpan {
    /// Its range in `Tree::text`. For an added text, that starts past the end.
    #[inline]
    pub(super) fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

impl From<Range<usize>> for TextSpan {
    fn from(range: Range<usize>) -> TextSpan {
        TextSpan(range.start as u32, range.end as u32)
    }
}

pub(super) struct ParsedNode {
    pub(super) kind: ParsedKind,
    pub(super) name: TextSpan,
    pub(super) text: TextSpan,
    /// The node after its last descendant.
    pub(super) end: NodeId,
}

pub struct ParsedRecord {
    pub node: NodeId,
    pub line: u64,
    /// The whole record as it is written in the file.
    pub(super) text: TextSpan,
}

/// The nodes are in one list, in document order. Each node is followed by its descendants.
#[derive(Default)]
pub struct Tree {
    pub(super) text: String,
    /// Text that is not a slice of the file, such as a string with its escapes decoded.
    added: String,
    pub(super) nodes: Vec<ParsedNode>,
    pub records: Vec<ParsedRecord>,
    /// For a sheet, the column of each node. One null node stands for all the empty cells up to the next node.
    pub(super) columns: Vec<u16>,
}

impl Tree {
    #[inline]
    pub(super) fn span(&self, TextSpan(start, end): TextSpan) -> &str {
        let text = if start & IS_ADDED == 0 { &self.text } else { &self.added };
        &text[(start & !IS_ADDED) as usize..end as usize]
    }

    /// Stores the concatenation of `parts`, and returns its span.
    pub(super) fn add_text(&mut self, parts: &[&str]) -> TextSpan {
        let start = self.added.len() as u32;
        self.added.extend(parts.iter().copied());
        TextSpan(start | IS_ADDED, self.added.len() as u32)
    }

    pub(super) fn add_formatted(&mut self, text: fmt::Arguments) -> TextSpan {
        let start = self.added.len() as u32;
        // Writing to a string cannot fail.
        let _ = self.added.write_fmt(text);
        TextSpan(start | IS_ADDED, self.added.len() as u32)
    }

    /// The approximate size in bytes.
    pub(super) fn size(&self) -> usize {
        self.text.len() + self.added.len() + self.nodes.len()
    }

    #[inline]
    pub(super) fn push(&mut self, kind: ParsedKind, name: TextSpan, text: TextSpan) -> NodeId {
        let node = self.nodes.len() as NodeId;
        self.nodes.push(ParsedNode { kind, name, text, end: node + 1 });
        node
    }

    /// Makes all the nodes that were pushed after `node` its descendants, and sets its text.
    pub(super) fn close(&mut self, node: NodeId, text: TextSpan) {
        let end = self.nodes.len() as NodeId;
        let node = &mut self.nodes[node as usize];
        (node.end, node.text) = (end, text);
    }

    #[inline]
    pub fn kind(&self, node: NodeId) -> ParsedKind {
        self.nodes[node as usize].kind
    }

    #[inline]
    pub fn name(&self, node: NodeId) -> &str {
        self.span(self.nodes[node as usize].name)
    }

    #[inline]
    pub fn text(&self, node: NodeId) -> &str {
        self.span(self.nodes[node as usize].text)
    }

    #[inline]
    pub fn children(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let (mut next, end) = (node + 1, self.nodes[node as usize].end);
        std::iter::from_fn(move || {
            (next < end).then(|| {
                let child = next;
                next = self.nodes[child as usize].end;
                child
            })
        })
    }

    /// The cells in a row of a sheet, each after its column from 0. Most empty cells are left out.
    pub fn cells(&self, row: NodeId) -> impl Iterator<Item = (usize, NodeId)> {
        self.children(row).map(|cell| (usize::from(self.columns[cell as usize]), cell))
    }

    /// `None` for a column after the row's last cell.
    pub(super) fn cell(&self, row: NodeId, column: usize) -> Option<NodeId> {
        let columns = &self.columns[row as usize + 1..self.nodes[row as usize].end as usize];
        let started = columns.partition_point(|&own| usize::from(own) <= column);
        (column <= usize::from(*columns.last()?)).then_some(row + started as NodeId)
    }

    /// An element's children that are not attributes.
    pub fn elements(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.children(node).filter(|&child| self.kind(child) != ParsedKind::Text)
    }
}
