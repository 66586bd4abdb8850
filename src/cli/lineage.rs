//! `elt lineage`.

use std::collections::HashMap;

use elt::Lineage;

use super::arguments::LineageFormat;
use super::{Outcome, print, print_json};

/// A node's name holds only letters, digits, `_`, `-` and `.`, so no format needs to escape one.
pub(super) fn show(lineage: &Lineage, format: LineageFormat) -> Outcome {
    let lines = match format {
        LineageFormat::Json => return print_json(lineage),
        LineageFormat::Text => text(lineage),
        LineageFormat::Dot => dot(lineage),
        LineageFormat::Mermaid => mermaid(lineage),
    };
    print(&lines.into_iter().map(|line| line + "\n").collect::<String>())
}

fn text(lineage: &Lineage) -> Vec<String> {
    let mut inputs: HashMap<&str, Vec<&str>> = HashMap::new();
    lineage.edges.iter().for_each(|edge| inputs.entry(&edge.to).or_default().push(&edge.from));
    let width = lineage.nodes.iter().map(|node| node.name.chars().count()).max().unwrap_or(0);
    let line = |node: &elt::LineageNode| match inputs.get(node.name.as_str()) {
        Some(inputs) => format!("{:8}  {:width$}  <- {}", node.kind, node.name, inputs.join(", ")),
        None => format!("{:8}  {}", node.kind, node.name),
    };
    lineage.nodes.iter().map(line).collect()
}

fn is_table(kind: &str) -> bool {
    matches!(kind, "l1" | "l2")
}

fn dot(lineage: &Lineage) -> Vec<String> {
    let mut lines = vec!["digraph lineage {".to_owned(), "  rankdir = LR".to_owned()];
    let shape = |kind| if is_table(kind) { "box" } else { "cylinder" };
    lines.extend(lineage.nodes.iter().map(|node| format!("  \"{}\" [shape = {}]", node.name, shape(node.kind))));
    lines.extend(lineage.edges.iter().map(|edge| format!("  \"{}\" -> \"{}\"", edge.from, edge.to)));
    lines.push("}".to_owned());
    lines
}

fn mermaid(lineage: &Lineage) -> Vec<String> {
    let numbers: HashMap<&str, usize> = lineage.nodes.iter().map(|node| node.name.as_str()).zip(1..).collect();
    let mut lines = vec!["flowchart LR".to_owned()];
    lines.extend(lineage.nodes.iter().zip(1..).map(|(node, number)| match is_table(node.kind) {
        true => format!("  n{number}[\"{}\"]", node.name),
        false => format!("  n{number}[(\"{}\")]", node.name),
    }));
    lines.extend(
        lineage
            .edges
            .iter()
            .map(|edge| format!("  n{} --> n{}", numbers[edge.from.as_str()], numbers[edge.to.as_str()])),
    );
    lines
}
