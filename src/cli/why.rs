//! `elt why`: where a row comes from, and what became of one.

use elt::{Certainty, Fates, Plan, Provenance, RowFate, SourceFile, SourceRow, TreeBranch, TreeRow, Value, WhyOptions};
use elt_compiler::internal::syntax::{DeclarationKind, parse};

use super::arguments::ReportFormat;
use super::grid::Grid;
use super::project::Project;
use super::{Outcome, hide_panics, print, print_json, printable};

const DEFAULT_SHOWN_ROWS: usize = 50;
const MAX_COLUMNS: usize = 8;
const MAX_VALUE_CHARACTERS: usize = 40;

#[derive(clap::Args)]
pub(super) struct WhyArguments {
    /// A table. With --to, a stream or an external
    node: String,
    /// An SQL condition that picks its rows
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    condition: String,
    /// Say what became of each row on its way to this table
    #[arg(long, value_name = "TABLE")]
    to: Option<String>,
    /// How many source rows to show [default: 50, and all in JSON]
    #[arg(long, value_name = "ROWS")]
    limit: Option<usize>,
    /// Show labelled values too
    #[arg(long)]
    show_labelled: bool,
    #[arg(long, value_enum, default_value = "human")]
    format: ReportFormat,
}

pub(super) fn why(project: &Project, arguments: &WhyArguments) -> Outcome {
    let WhyArguments { node, condition, to, limit, show_labelled, format } = arguments;
    let (is_json, mut options) = (matches!(format, ReportFormat::Json), WhyOptions::default());
    (options.limit, options.show_labelled) = (limit.or((!is_json).then_some(DEFAULT_SHOWN_ROWS)), *show_labelled);
    let (plan, environment) = (project.runnable(false, |_| false)?, project.environment());
    hide_panics();
    let Some(target) = to else {
        let answer = elt::provenance(&plan, &environment, node, condition, &options)?;
        return if is_json { print_json(&answer) } else { print(&tree(&answer)) };
    };
    let mut answer = elt::fates(&plan, &environment, [node, target], condition, &options)?;
    let (files, mut places) = (project.files()?, std::collections::HashMap::new());
    for RowFate { node, step_index, step, .. } in &mut answer.rows {
        let find = || place(&plan, &files, node.as_deref()?, *step_index);
        step.clone_from(places.entry((node.clone(), *step_index)).or_insert_with(find));
    }
    if is_json { print_json(&answer) } else { print(&fates(node, &answer)) }
}

/// Where a step is written, or else its node, such as `marts/sales.elt:12`.
fn place(plan: &Plan, files: &[SourceFile], node: &str, step: Option<usize>) -> Option<String> {
    let written = step.and_then(|step| {
        let (path, offset) = plan.pipeline().node(node)?.rule()?.step_offsets.get(step)?;
        Some((files.iter().find(|file| file.path() == path)?, *offset))
    });
    let declared = |file| {
        let start = parse(SourceFile::text(file), 0).declarations.iter().find_map(|own| match &own.kind {
            DeclarationKind::Rule { name, .. }
            | DeclarationKind::Stream { name, .. }
            | DeclarationKind::External { name, .. } => (name.full() == node).then_some(name.span.start),
            _ => None,
        });
        Some((file, start?))
    };
    let (file, offset) =
        written.or_else(|| files.iter().filter(|file| file.path().ends_with(".elt")).find_map(declared))?;
    Some(format!("{}:{}", file.path(), file.text().get(..offset)?.matches('\n').count() + 1))
}

fn tree(Provenance { tree, total, certainty, .. }: &Provenance) -> String {
    let matched = tree.rows.len() + tree.omitted;
    if matched == 0 {
        return format!("no row of {} matches\n{}", tree.node, notes(certainty));
    }
    let mut text = String::new();
    for (line, inputs) in lines(tree) {
        text += &format!("{line}\n");
        add_branches(&mut text, inputs, "");
    }
    text + &format!("\n{} of {}, from {}\n{}", rows(matched, ""), tree.node, rows(*total, "source "), notes(certainty))
}

fn add_branches(text: &mut String, branches: &[TreeBranch], indent: &str) {
    let mut all = branches.iter().flat_map(lines).peekable();
    while let Some((line, inputs)) = all.next() {
        let (own, below) = if all.peek().is_some() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        *text += &format!("{indent}{own}{line}\n");
        add_branches(text, inputs, &format!("{indent}{below}"));
    }
}

/// Each line of a branch, with the branches below it.
fn lines(branch: &TreeBranch) -> Vec<(String, &[TreeBranch])> {
    let mut lines = Vec::new();
    for TreeRow { values, source, inputs, .. } in &branch.rows {
        let place = source.as_ref().map(|SourceRow { file, line, batch, .. }| {
            format!("{file}:{line}{}  ", batch.map(|batch| format!(" (batch {batch})")).unwrap_or_default())
        });
        let line = format!("{}  {}{}", branch.node, place.unwrap_or_default(), columns(values));
        lines.push((printable(&line), &inputs[..]));
    }
    if branch.omitted > 0 {
        lines.push((format!("{}  {}, past --limit", branch.node, rows(branch.omitted, "more ")), &[][..]));
    }
    lines
}

fn fates(node: &str, answer: &Fates) -> String {
    if answer.total == 0 {
        return format!("no row of {node} matches\n{}", notes(&answer.certainty));
    }
    let mut lines = vec![["row", "batch", "fate", "step", "reason", "values"].map(str::to_owned).to_vec()];
    for RowFate { file, line, batch, fate, step, reason, values, .. } in &answer.rows {
        let cells = [
            format!("{file}:{line}"),
            batch.map(|batch| batch.to_string()).unwrap_or_default(),
            fate.map_or("not read".to_owned(), |fate| format!("{fate:?}").to_lowercase()),
            step.clone().unwrap_or_default(),
            reason.clone(),
            values.as_ref().map(columns).unwrap_or_default(),
        ];
        lines.push(cells.iter().map(|cell| printable(cell)).collect());
    }
    Grid::fitting(&lines, vec![false; 6]).with_heading(&lines) + &notes(&answer.certainty)
}

/// The first columns of a row, as in `id = 7, status = "paid"`.
fn columns(row: &Value) -> String {
    let Value::Struct(columns) = row else { return String::new() };
    let column = |(name, value): &(String, Value)| {
        let text = if let Value::Other(text) = value { text.clone() } else { value.to_json() };
        match text.char_indices().nth(MAX_VALUE_CHARACTERS) {
            Some((end, _)) => format!("{name} = {}…", &text[..end]),
            None => format!("{name} = {text}"),
        }
    };
    let more = (columns.len() > MAX_COLUMNS).then(|| "…".to_owned());
    Vec::from_iter(columns.iter().take(MAX_COLUMNS).map(column).chain(more)).join(", ")
}

fn rows(count: usize, kind: &str) -> String {
    format!("{count} {kind}row{}", if count == 1 { "" } else { "s" })
}

fn notes(certainty: &Certainty) -> String {
    certainty.notes.iter().map(|note| format!("note: {}\n", printable(note))).collect()
}
