//! `elt check`.

use super::project::Project;
use super::{Failure, Outcome, print, print_json};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum CheckFormat {
    Human,
    Json,
}

pub(super) fn check(project: &Project, format: CheckFormat) -> Outcome {
    match format {
        CheckFormat::Human => {
            let nodes = project.plan()?.pipeline().nodes.len();
            print(&format!("No errors in {nodes} {}.\n", if nodes == 1 { "node" } else { "nodes" }))
        }
        CheckFormat::Json => {
            let compilation = elt::compile(&project.files()?);
            let plan = compilation.plan.map(|plan| project.bind(plan)).transpose()?;
            print_json(&serde_json::json!({ "diagnostics": compilation.diagnostics }))?;
            plan.map(drop).ok_or(Failure::Reported)
        }
    }
}
