//! `elt explain`.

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

pub(super) fn explain(project: &Project, selectors: &[String], format: ReportFormat) -> Outcome {
    let nodes = project.plan()?.explain(selectors).map_err(|error| Failure::Usage(error.to_string()))?;
    if format == ReportFormat::Json {
        return print_json(&serde_json::json!({ "nodes": nodes }));
    }
    let describe = |node: &elt::Explanation| {
        format!("{}: {}\n  {}\n", node.name, printable(&node.heading()), printable(&node.reason))
    };
    print(&if nodes.is_empty() { "No rule is selected.\n".to_owned() } else { nodes.iter().map(describe).collect() })
}
