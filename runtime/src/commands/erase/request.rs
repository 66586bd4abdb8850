//! What the caller asks to erase, and the checks of that.

use elt_io::base::{Cause, ErrorKind, Result};
use elt_io::lake::raw::canonical_texts;
use elt_plan::{Node, NodeKind, Pipeline, Stream, Type, nearest, read_one};

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct EraseOptions {
    pub stream: String,
    pub column: String,
    /// Each is written as a param of the column's type would be.
    pub values: Vec<String>,
    /// Without this, nothing is written.
    pub is_confirmed: bool,
    /// Lets a table in whose history the rows cannot be found start again with none.
    pub discard_history: bool,
    /// Recorded in the ledger.
    pub git_commit: Option<String>,
}

/// None of these quotes a value.
#[derive(Debug, thiserror::Error)]
enum RequestError {
    #[error("`{node}` is not a stream; erase from the stream that it is built from, which `elt lineage {node}` shows")]
    NotAStream { node: String },
    #[error("`{stream}` declares no column `{column}`; {hint}")]
    NoColumn { stream: String, column: String, hint: String },
    #[error(
        "`{column}` is {data_type}, and rows are erased by a single value; declare the field as a column of its own"
    )]
    Nested { column: String, data_type: Type },
    #[error("there is no value to erase; pass `--value`, or `--values-from` with a file that has one on each line")]
    NoValue,
    #[error("value {number} is empty, so it identifies nobody")]
    Empty { number: usize },
    #[error("value {number} is not {data_type}, as `{column}` is")]
    WrongType { number: usize, column: String, data_type: Type },
}

impl Cause for RequestError {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Usage
    }
}

pub(super) struct Request<'a> {
    pub(super) node: &'a Node,
    pub(super) stream: &'a Stream,
    /// The column's index.
    pub(super) column: usize,
    /// The values, as they are hashed.
    pub(super) texts: Vec<String>,
}

impl<'a> Request<'a> {
    pub(super) fn check(pipeline: &'a Pipeline, options: &EraseOptions) -> Result<Request<'a>> {
        let Some((node, NodeKind::Stream(stream))) = pipeline.node(&options.stream).map(|node| (node, &node.kind))
        else {
            return Err(RequestError::NotAStream { node: options.stream.clone() }.into());
        };
        let (column, names) = (options.column.clone(), || node.columns.iter().map(|own| own.name.as_str()));
        let Some(index) = names().position(|name| name == column) else {
            let hint = match nearest(&column, names()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("it has `{}`", Vec::from_iter(names()).join("`, `")),
            };
            return Err(RequestError::NoColumn { stream: node.name.clone(), column, hint }.into());
        };
        let data_type = node.columns[index].data_type.clone();
        if data_type.is_nested() {
            return Err(RequestError::Nested { column, data_type }.into());
        } else if options.values.is_empty() {
            return Err(RequestError::NoValue.into());
        }
        // A value that is too long for its column is still in the rejected records.
        let read_as = if let Type::String(_) = data_type { Type::String(None) } else { data_type.clone() };
        let mut texts = Vec::new();
        for (number, value) in (1..).zip(&options.values) {
            if value.trim().is_empty() {
                return Err(RequestError::Empty { number }.into());
            }
            let Ok(array) = read_one(value, &read_as) else {
                return Err(RequestError::WrongType { number, column, data_type }.into());
            };
            texts.extend(canonical_texts(&array)?.into_iter().flatten());
        }
        Ok(Request { node, stream, column: index, texts })
    }
}
