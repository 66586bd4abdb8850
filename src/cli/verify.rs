//! `elt verify`.

use super::arguments::ReportFormat;
use super::project::Project;
use super::signals::Signals;
use super::{Failure, Outcome, hide_panics, print, print_json, printable};

pub(super) fn verify(project: &Project, selectors: &[String], format: ReportFormat) -> Outcome {
    let (plan, environment) = (project.compile(false)?, project.environment());
    hide_panics();
    let signals = Signals::stop(&environment);
    let nodes = elt::verify(&plan, &environment, selectors);
    let nodes = signals.check().and(nodes.map_err(Failure::from))?;
    let failed = nodes.iter().filter(|node| !node.damaged.is_empty() || node.error.is_some()).count();
    match format {
        ReportFormat::Json => print_json(&serde_json::json!({ "nodes": nodes }))?,
        ReportFormat::Human => {
            let text: String = nodes.iter().flat_map(findings).map(|line| printable(&line) + "\n").collect();
            print(&format!("{text}{} checked, {failed} with problems\n", nodes.len()))?;
        }
    }
    if failed == 0 { Ok(()) } else { Err(Failure::Reported) }
}

fn findings(node: &elt::Verification) -> Vec<String> {
    let damaged = node.damaged.iter();
    let lines = damaged.flat_map(|file| [format!("{}: {}", node.name, file.problem), format!("  {}", file.remedy)]);
    lines.chain(node.error.iter().map(|error| format!("{} could not be checked: {error}", node.name))).collect()
}
