//! `elt check`.

use super::project::Project;
use super::{Failure, Outcome, annotation, github, print, print_json, sarif};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum CheckFormat {
    Human,
    Json,
    Github,
    Sarif,
}

pub(super) fn check(project: &Project, format: CheckFormat) -> Outcome {
    if format == CheckFormat::Human {
        let nodes = project.plan()?.pipeline().nodes.len();
        return print(&format!("No errors in {nodes} {}.\n", if nodes == 1 { "node" } else { "nodes" }));
    }
    let files = project.files()?;
    let compilation = elt::compile(&files);
    let plan = compilation.plan.map(|plan| project.bind(plan)).transpose()?;
    let annotations = || annotation::locate(&compilation.diagnostics, &files, &project.directory);
    match format {
        CheckFormat::Github => print(&github::commands(&annotations())),
        CheckFormat::Sarif => print_json(&sarif::log(&annotations())),
        CheckFormat::Human | CheckFormat::Json => {
            print_json(&serde_json::json!({ "diagnostics": compilation.diagnostics }))
        }
    }?;
    plan.map(drop).ok_or(Failure::Reported)
}
