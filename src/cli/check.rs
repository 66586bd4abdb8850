//! `elt check`.

use elt::Severity;

use super::project::Project;
use super::{Failure, Outcome, annotation, diagnostics, github, print, print_json, sarif};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum CheckFormat {
    Human,
    Json,
    Github,
    Sarif,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Denied {
    Warnings,
}

pub(super) fn check(project: &Project, deny: Option<Denied>, format: CheckFormat) -> Outcome {
    let files = project.files()?;
    let (found, nodes) = project.check(&files);
    if format == CheckFormat::Human {
        diagnostics::show(&found, &files);
    }
    let nodes = nodes.transpose()?;
    let annotations = || annotation::locate(&found, &files, &project.directory);
    match format {
        CheckFormat::Human => {}
        CheckFormat::Json => print_json(&serde_json::json!({ "diagnostics": found }))?,
        CheckFormat::Github => print(&github::commands(&annotations()))?,
        CheckFormat::Sarif => print_json(&sarif::log(&annotations()))?,
    }
    let nodes = nodes.ok_or(Failure::Reported)?;
    let warnings: Vec<_> = found.iter().filter(|own| own.severity == Severity::Warning).collect();
    if let (Some(Denied::Warnings), Some(first)) = (deny, warnings.first()) {
        let (count, code) = (warnings.len(), first.code);
        return Err(Failure::Pipeline(format!(
            "found {count} {}; `elt explain {code}` shows a fix, and `allow {code}` in a rule silences it there",
            if count == 1 { "warning" } else { "warnings" }
        )));
    }
    match format {
        CheckFormat::Human => print(&format!("No errors in {nodes} {}.\n", if nodes == 1 { "node" } else { "nodes" })),
        _ => Ok(()),
    }
}
