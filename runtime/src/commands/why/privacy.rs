//! Hides labelled values. A trace shows the rows from which a value was made, so it also hides a value that gets its
//! label, or is redacted, only further downstream.

use std::collections::{BTreeSet, HashMap, HashSet};

use arrow::array::RecordBatch;
use elt_io::base::{Error, Result, Value, values};
use elt_io::connect::format::Reject;
use elt_plan::{EACH, Node, Pipeline, split_column};

use super::report::LocatedRow;

/// A shorter value may be in a file's name by chance, as `2` is in `2.csv`.
const MIN_HIDDEN_CHARACTERS: usize = 3;

pub(super) struct Privacy<'a> {
    pipeline: &'a Pipeline,
    /// The hidden columns of each node that has any.
    hidden: HashMap<&'a str, HashSet<&'a str>>,
}

impl<'a> Privacy<'a> {
    pub(super) fn new(pipeline: &'a Pipeline, shows_labelled: bool) -> Privacy<'a> {
        let mut hidden = HashMap::<&str, HashSet<&str>>::new();
        let nodes: HashMap<&str, &Node> = pipeline.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
        let is_labelled = |(node, column): &(&str, &str)| {
            nodes.get(node).and_then(|node| node.column(column)).is_some_and(|column| !column.labels.is_empty())
        };
        for node in pipeline.nodes.iter().rev().filter(|_| !shows_labelled) {
            let labelled = node.columns.iter().filter(|column| !column.labels.is_empty()).map(|own| own.name.as_str());
            let each = node.for_each().filter(|each| !each.labels.is_empty()).map(|_| EACH);
            let own = hidden.entry(node.name.as_str()).or_default();
            own.extend(labelled.chain(each));
            let Some(rule) = node.rule() else { continue };
            let mut upstream: Vec<(&str, &str)> = Vec::new();
            for (name, origins) in &rule.lineage.direct {
                let origins = Vec::from_iter(origins.iter().filter_map(|origin| split_column(origin)));
                let is_redacted = rule.redactions().any(|(column, _)| column == name.as_str());
                // A label that comes from one of the origins says nothing about the others.
                if (own.contains(name.as_str()) || is_redacted) && !origins.iter().any(is_labelled) {
                    upstream.extend(origins);
                }
            }
            for name in rule.labelled.iter().chain(&rule.withheld) {
                let inputs = rule.inputs.iter().filter_map(|input| nodes.get(input.as_str()));
                let inputs = inputs.filter(|input| input.column(name).is_some());
                upstream.extend(inputs.map(|input| (input.name.as_str(), name.as_str())));
            }
            for (node, column) in upstream {
                hidden.entry(node).or_default().insert(column);
            }
        }
        hidden.retain(|_, columns| !columns.is_empty());
        Privacy { pipeline, hidden }
    }

    pub(super) fn hides(&self, node: &Node, column: &str) -> bool {
        self.hidden.get(node.name.as_str()).is_some_and(|columns| columns.contains(column))
    }

    pub(super) fn hidden_columns(&self, node: &Node) -> Vec<String> {
        self.hidden.get(node.name.as_str()).into_iter().flatten().map(|column| (*column).to_owned()).collect()
    }

    /// For each hidden column and each row, the values that would be noticed in a file's name.
    pub(super) fn hidden_texts(&self, node: &Node, rows: &RecordBatch) -> Result<Vec<Vec<Vec<String>>>> {
        let columns = self.hidden_columns(node).into_iter().filter_map(|name| rows.column_by_name(&name));
        columns.map(|column| Ok(values(column)?.into_iter().map(texts_in).collect())).collect()
    }

    /// Hides folders such as `email=…`, and any hidden value of one of a file's rows that its name repeats. Returns
    /// each name that has changed, with its new form.
    pub(super) fn hide_file_names(&self, rows: &mut [LocatedRow]) -> HashMap<String, String> {
        let mut renamed = HashMap::new();
        let mut in_names = HashMap::<String, BTreeSet<String>>::new();
        for row in rows.iter().filter(|row| !row.hidden_in_name.is_empty()) {
            in_names.entry(row.source.file.clone()).or_default().extend(row.hidden_in_name.iter().cloned());
        }
        for LocatedRow { source, .. } in
            rows.iter_mut().filter(|row| self.hidden.contains_key(row.source.node.as_str()))
        {
            let Some(node) = self.pipeline.node(&source.node) else { continue };
            // In reverse order, a value comes before those that it starts with.
            let texts = in_names.get(&source.file).into_iter().flatten().rev();
            let name = self.pipeline.without_labelled_folders(node, &source.file);
            let name = texts.fold(name, |name, text| name.replace(text.as_str(), "***"));
            if name != source.file {
                renamed.insert(std::mem::replace(&mut source.file, name.clone()), name);
            }
        }
        renamed
    }

    /// In a line that is malformed, any value may be in any field. So no reason quotes one if any column is hidden.
    pub(super) fn reason(&self, node: &Node, reject: &Reject) -> String {
        let column = reject.column().unwrap_or_default();
        match (reject.reason_without_values(), node.column(column)) {
            (Some(reason), _) => reason,
            _ if !self.hidden.contains_key(node.name.as_str()) => format!("`{column}`: {}", reject.reason()),
            (None, Some(own)) => format!("`{column}`: the value does not fit {}", own.data_type),
            (None, None) => format!("`{column}`: the value does not fit its type"),
        }
    }

    /// An error may come from `last`, or from any node upstream of it.
    pub(super) fn error(&self, last: &Node, mut error: Error) -> Error {
        let mut upstream = HashSet::from([last.name.as_str()]);
        for node in self.pipeline.nodes.iter().rev() {
            if upstream.contains(node.name.as_str()) {
                upstream.extend(node.inputs().iter().map(String::as_str));
                if self.hidden.contains_key(node.name.as_str()) {
                    error = error.withholding_values().map(|text| self.pipeline.without_labelled_folders(node, text));
                }
            }
        }
        error
    }
}

fn texts_in(value: Value) -> Vec<String> {
    match value {
        Value::Text(text) | Value::Number(text) | Value::Other(text) => {
            Vec::from_iter((text.chars().count() >= MIN_HIDDEN_CHARACTERS).then_some(text))
        }
        Value::List(items) => items.into_iter().flat_map(texts_in).collect(),
        Value::Struct(fields) => fields.into_iter().flat_map(|(_, value)| texts_in(value)).collect(),
        _ => Vec::new(),
    }
}
