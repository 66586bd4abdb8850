//! `elt explain`.

use std::collections::BTreeMap;

use elt::{Explanation, Plan};
use elt_compiler::internal::CODES;

use super::arguments::ReportFormat;
use super::project::Project;
use super::{Failure, Outcome, print, print_json, printable};

/// The manual has a section for each code, whose heading is that code.
const PAGES: [&str; 2] = [include_str!("../../docs/warnings.md"), include_str!("../../docs/errors.md")];

pub(super) fn explain_code(code: &str) -> Outcome {
    let (heading, mut lines) = (format!("## {code}"), PAGES.iter().flat_map(|page| page.lines()));
    let names = || CODES.iter().map(|(name, _)| *name);
    if !names().any(|name| name == code) || !lines.any(|line| line == heading) {
        let help = match elt_plan::nearest(code, names()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if code.contains('.') => "name a rule with `-s`".to_owned(),
            None => format!("the codes are {}", names().collect::<Vec<_>>().join(", ")),
        };
        return Err(Failure::Usage(format!("no error or warning has the code `{}`; {help}", printable(code))));
    }
    let (mut text, mut is_example) = (format!("{code}\n"), false);
    for line in lines.take_while(|line| !line.starts_with('#')) {
        match line.starts_with("```") {
            true => is_example = !is_example,
            false => text += &format!("{}{line}\n", if is_example && !line.is_empty() { "    " } else { "" }),
        }
    }
    print(&format!("{}\n", text.trim_end()))
}

#[derive(serde::Serialize)]
struct Explained<'a> {
    #[serde(flatten)]
    node: &'a Explanation,
    /// Absent without a branch, and null for a table that the branch reads from production.
    #[serde(skip_serializing_if = "Option::is_none")]
    branch_reason: Option<Option<&'a String>>,
}

/// On a branch, why it builds each table that it does not read from production.
#[cfg(feature = "runtime")]
fn branch_reasons(project: &Project, plan: &Plan, nodes: &[Explanation]) -> Outcome<Option<BTreeMap<String, String>>> {
    let names = Vec::from_iter(nodes.iter().map(|node| node.name.as_str()));
    let find = |_| elt_runtime::internal::branch_reasons(plan, &project.environment(), &names);
    Ok(project.branch.as_ref().map(find).transpose()?)
}

#[cfg(not(feature = "runtime"))]
fn branch_reasons(_: &Project, _: &Plan, _: &[Explanation]) -> Outcome<Option<BTreeMap<String, String>>> {
    Ok(None)
}

pub(super) fn explain(project: &Project, selectors: &[String], format: ReportFormat) -> Outcome {
    let plan = project.plan()?;
    let nodes = plan.explain(selectors).map_err(|error| Failure::Usage(error.to_string()))?;
    let reasons = branch_reasons(project, &plan, &nodes)?;
    let reason = |node: &Explanation| Some(reasons.as_ref()?.get(&node.name));
    if format == ReportFormat::Json {
        let nodes = Vec::from_iter(nodes.iter().map(|node| Explained { node, branch_reason: reason(node) }));
        return print_json(&serde_json::json!({ "nodes": nodes }));
    }
    let describe = |node: &Explanation| {
        let place = match reason(node) {
            None => String::new(),
            Some(None) => "  it is read from production\n".to_owned(),
            Some(Some(reason)) => format!("  the branch builds it, since {}\n", printable(reason)),
        };
        format!("{}: {}\n  {}\n{place}", node.name, printable(&node.heading()), printable(&node.reason))
    };
    print(&if nodes.is_empty() { "No rule is selected.\n".to_owned() } else { nodes.iter().map(describe).collect() })
}
