//! `elt erase`.

use elt::{EraseAction, EraseOptions, EraseReport, ErasedNode};
use indicatif::HumanCount;

use super::arguments::{EraseArguments, ReportFormat};
use super::grid::Grid;
use super::project::Project;
use super::signals::Signals;
use super::{Failure, Outcome, git, hide_panics, print, print_json, printable, tell_error};

pub(super) fn erase(project: &Project, arguments: EraseArguments) -> Outcome {
    let mut options = EraseOptions::default();
    (options.stream, options.column, options.values) = (arguments.stream, arguments.column, arguments.values);
    (options.is_confirmed, options.discard_history) = (arguments.yes, arguments.discard_history);
    options.git_commit = git::commit(&project.directory, "HEAD").ok();
    if let Some(file) = &arguments.values_from {
        let text = match file.as_os_str() == "-" {
            true => std::io::read_to_string(std::io::stdin()),
            false => std::fs::read_to_string(project.directory.join(file)),
        };
        let text = text.map_err(|error| Failure::Usage(format!("cannot read {}: {error}", file.display())))?;
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        options.values.extend(lines.filter(|line| !line.is_empty()).map(str::to_owned));
    }
    let (plan, mut environment) = (project.compile(false)?, project.environment());
    environment.now = arguments.now;
    hide_panics();
    let signals = Signals::stop(&environment);
    let report = elt::erase(&plan, &environment, &options);
    let report = signals.check().and(report.map_err(Failure::from))?;
    match arguments.format {
        ReportFormat::Json => print_json(&report)?,
        ReportFormat::Human => print(&describe(&report))?,
    }
    for (node, error) in report.nodes.iter().flat_map(|node| node.errors.iter().map(move |error| (node, error))) {
        tell_error(&format!(
            "\nerror: {} {}: {error}",
            name(node),
            if report.dry_run { "cannot be cleared" } else { "is not cleared" }
        ));
    }
    if report.succeeded() { Ok(()) } else { Err(Failure::Reported) }
}

fn name(node: &ErasedNode) -> String {
    printable(&node.branch.as_ref().map_or(node.name.clone(), |branch| format!("{} in the branch {branch}", node.name)))
}

fn action(node: &ErasedNode) -> String {
    match (node.action, node.files.unwrap_or(0)) {
        (EraseAction::Rewrite, 1) => "rewrite 1 file".to_owned(),
        (EraseAction::Rewrite, files) => format!("rewrite {} files", HumanCount(files)),
        (EraseAction::Rebuild, _) => "rebuild".to_owned(),
        (EraseAction::Delete, _) => "delete from its history".to_owned(),
        (EraseAction::DiscardHistory, _) => "discard all its history".to_owned(),
        (EraseAction::Publish, _) => "publish".to_owned(),
        (EraseAction::Remove, _) => "remove".to_owned(),
        _ => "clear".to_owned(),
    }
}

fn describe(report: &EraseReport) -> String {
    let mut rows = vec![["node", "action", "rows", "result"].map(str::to_owned).to_vec()];
    rows.extend(report.nodes.iter().map(|node| {
        let result = match (node.errors.is_empty(), report.dry_run) {
            (true, true) => "planned",
            (true, false) => "done",
            (false, _) => "incomplete",
        };
        let count = node.rows.map_or(String::new(), |count| HumanCount(count).to_string());
        vec![name(node), action(node), count, result.to_owned()]
    }));
    let mut text = Grid::fitting(&rows, vec![false, false, true, false]).with_heading(&rows);
    if !report.related.is_empty() {
        text += "\nThese streams may have rows about the same people. Erase from each of them on its own:\n";
        text.extend(
            report.related.iter().map(|own| printable(&format!("  {} ({})", own.name, own.columns.join(", "))) + "\n"),
        );
    }
    text + match (report.dry_run, report.succeeded()) {
        (true, _) => {
            "\nNothing was changed. Add --yes to erase. That cannot be undone, and the tables lose their earlier versions.\n"
        }
        (false, true) => "\nErased. Rows with these values will not land again.\n",
        (false, false) => "\nThe erasure is not complete. Fix the errors, and run this command again.\n",
    }
}
